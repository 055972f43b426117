//! The agent library's examples, the shell helpers and the built-in agents.

mod api_server;
mod aws;
mod kind;
mod library;
mod moto;
mod opentofu;
mod qemu;
mod shell;
mod sonobuoy;
mod stand_ins;
mod steps;
mod usage;
mod vsphere;
