//! What runs beside a step's process. Internal to testrig, with no stable interface.
//!
//! [`supervise`] writes what the process prints to a [`workspace`], and [`collect`] reads that back
//! as [`frame`]s. [`pod`] puts them together in a pod, where [`freight`] also brings the step's
//! files. The whole program has all this too; built alone it is small enough to send to every pod.

pub mod attend;
pub mod collect;
pub mod commands;
pub mod exit;
pub mod frame;
pub mod freight;
pub mod launch;
pub mod pod;
pub mod probe;
pub mod processes;
pub mod supervise;
pub mod workspace;
