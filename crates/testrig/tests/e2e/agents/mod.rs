//! The agent library's examples, the shell helpers and the built-in agents.

mod anywhere;
mod api_server;
mod aws;
mod front;
mod helm;
mod karpenter;
mod kills;
mod kind;
mod library;
mod migration;
mod moto;
mod opentofu;
mod qemu;
mod server;
mod shell;
mod sonobuoy;
mod stand_ins;
mod steps;
mod usage;
mod vsphere;
mod workloads;
