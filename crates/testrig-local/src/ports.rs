//! The ports of this machine's services.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, ensure};
use testrig_step::service;
use testrig_step::step::StepId;

/// Where services are reached. Containers are on the host's network.
pub(crate) const HOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Those that were picked in this run, whose servers may not be listening yet.
#[derive(Default)]
pub(crate) struct Ports(Mutex<BTreeSet<u16>>);

impl Ports {
    pub fn take(&self, id: &StepId, fixed: Option<u16>) -> anyhow::Result<u16> {
        if let Some(port) = fixed {
            ensure!(
                is_free(port),
                "Port {port} is held by something else, which tests must not reach in its place; \
                 stop that, or drop `service.port` and listen on TESTRIG_PORT"
            );
            return Ok(port);
        }
        let mut picked = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let found = service::ports(id).into_iter().find(|&it| is_free(it) && picked.insert(it));
        found.context("No free port was found; set `service.port`")
    }
}

/// A port that this user may not bind, as root in a container may, is asked instead.
fn is_free(port: u16) -> bool {
    let hosts = [HOST, Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::LOCALHOST.into()];
    hosts.into_iter().all(|host| match TcpListener::bind((host, port)).map_err(|it| it.kind()) {
        Err(ErrorKind::AddrInUse) => false,
        Err(ErrorKind::PermissionDenied) => std::net::TcpStream::connect((host, port)).is_err(),
        _ => true,
    })
}
