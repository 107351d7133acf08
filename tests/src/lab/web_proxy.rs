//! A real web proxy, tinyproxy. It knows a name for the host that the guests cannot resolve.

use std::{fs, process::Command};

use anyhow::Result;

use super::{Lab, network::HOST_ADDRESS};

const NAME: &str = "web-proxy";
const PORT: u16 = 3128;
/// Only the proxy can reach the host under this name.
pub const OUTSIDE: &str = "outside";

/// Returns its URL.
pub fn start(lab: &Lab) -> Result<String> {
    lab.network().add_name(OUTSIDE, HOST_ADDRESS)?;
    let settings = lab.path("tinyproxy.conf");
    fs::write(&settings, format!("Listen {HOST_ADDRESS}\nPort {PORT}\nLogLevel Connect\nTimeout 600\n"))?;
    lab.daemons().start(NAME, Command::new("tinyproxy").args(["-d", "-c"]).arg(settings))?;
    lab.daemons().wait_until(NAME, "the proxy listens", || lab.network().listens_on(PORT))?;
    Ok(format!("http://{HOST_ADDRESS}:{PORT}"))
}

/// It has a line for each request.
pub fn log(lab: &Lab) -> Result<String> {
    Ok(fs::read_to_string(lab.daemons().log(NAME))?)
}
