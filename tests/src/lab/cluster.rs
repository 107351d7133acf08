//! The cluster of `tests/lab/inventory.yaml`, and what its operator does before any VM exists.

use std::fs;
use std::net::Ipv4Addr;

use anyhow::Result;

use super::{Flavour, Guest, Lab, Machine, directory, ssh};

pub const ADMIN: &str = "labadmin";

// The sizes differ, so that one node's facts cannot pass for the other's.
pub static SERVER: Machine = Machine { name: "files1", address: Ipv4Addr::new(10, 77, 0, 11), memory_mib: 640 };
pub static CLIENT: Machine = Machine { name: "login1", address: Ipv4Addr::new(10, 77, 0, 12), memory_mib: 896 };
pub static MACHINES: [&Machine; 2] = [&SERVER, &CLIENT];

pub fn inventory(lab: &Lab) -> Result<String> {
    Ok(include_str!("../../lab/inventory.yaml").replace("ADMIN_KEY", &ssh::admin_public_key(lab)?))
}

pub fn define(lab: &Lab) -> Result<()> {
    let controller = lab.controller();
    fs::copy(directory::ca_certificate(lab), lab.path("ca.pem"))?;
    controller.apply(&inventory(lab)?)?;
    controller.set_secret("join_password", directory::JOINER.password)?;
    controller.trust_hosts()
}

pub fn guest(machine: &Machine) -> Result<Guest> {
    Guest::prepare_as(if machine.name == SERVER.name { Flavour::UbuntuLike } else { Flavour::RhelLike })
}

/// Starts the machine from nothing but what `muster user-data` prints.
pub fn launch(lab: &Lab, machine: &'static Machine, clock_error_days: i32) -> Result<()> {
    let user_data = lab.controller().text(&["user-data", machine.name])?;
    lab.vm(machine).launch(&guest(machine)?, &user_data, clock_error_days, &[])
}
