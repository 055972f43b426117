//! What both executors share. Internal to testrig, with no stable interface.
