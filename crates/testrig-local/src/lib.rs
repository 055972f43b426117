//! Runs steps as processes and containers. Internal to testrig, with no stable interface.
