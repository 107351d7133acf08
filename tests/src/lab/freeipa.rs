//! A stand-in for a FreeIPA server, of which Debian has none. `tests/lab/freeipa-stand-in.py` says how far it goes.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use super::directory::{self, JOINER};
use super::{Lab, script};

const NAME: &str = "ipa";
const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 4);
const HOSTS: &str = "ipa-hosts.json";

/// `hosts` are those that it has already, by full name.
pub fn start(lab: &Lab, hosts: &Value) -> Result<()> {
    let (certificate, key) = directory::add_server(lab, NAME, ADDRESS)?;
    fs::write(lab.path(HOSTS), hosts.to_string())?;
    let mut server = Command::new("/usr/bin/python3");
    server.arg(script("freeipa-stand-in.py")).arg(ADDRESS.to_string()).args([certificate, key]);
    server.args([JOINER.name, JOINER.password]).arg(lab.path(HOSTS));
    lab.daemons().start(NAME, &server)?;
    lab.daemons().wait_until(NAME, "the stand-in listens", || lab.network().listens_on(443))
}

/// `reason` goes in the header `X-IPA-Rejection-Reason`, and `said` on the page.
pub fn refuse_next_login(lab: &Lab, reason: &str, said: &str) -> Result<()> {
    Ok(fs::write(lab.path(format!("{HOSTS}.refusal")), format!("{reason}\n{said}"))?)
}

pub fn hosts(lab: &Lab) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(lab.path(HOSTS))?)?)
}

/// One line for each request.
pub fn log(lab: &Lab) -> Result<String> {
    Ok(fs::read_to_string(lab.daemons().log(NAME))?)
}
