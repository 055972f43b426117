//! Runs steps as Kubernetes Jobs. Internal to testrig, with no stable interface.
