//! Report readers and writers. Internal to testrig, with no stable interface.
