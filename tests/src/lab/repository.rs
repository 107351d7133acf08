//! Serves the small apt repository that stands in for the guests' mirror, and those of a site's own.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::network::HOST_ADDRESS;
use super::{Flavour, Guest, Lab, script};
use crate::command::Run;

/// The guests' recipes write these in their sources.list.
const MIRROR_PORT: u16 = 8080;
const CLOUD_MIRROR_PORT: u16 = 8082;
const OWN_PORT: u16 = 8081;

pub(super) fn start(lab: &Lab, guest: &Guest) -> Result<()> {
    serve(lab, &guest.repository(), MIRROR_PORT)
}

/// For the guests that stand for cloud images, which are of a later Debian.
pub fn start_for_cloud_guests(lab: &Lab) -> Result<()> {
    serve(lab, &Guest::prepare_as(Flavour::UbuntuLike)?.repository(), CLOUD_MIRROR_PORT)
}

/// Builds and serves the site's own signed repositories. Returns their URL; the key is `key.asc` in the lab.
pub fn start_signed(lab: &Lab) -> Result<String> {
    Command::new(script("build-repositories.sh")).arg(lab.path("")).run()?;
    serve(lab, &lab.path("site"), OWN_PORT)?;
    Ok(format!("http://{HOST_ADDRESS}:{OWN_PORT}"))
}

fn serve(lab: &Lab, directory: &Path, port: u16) -> Result<()> {
    let (name, mut server) = (format!("repository-{port}"), Command::new("/usr/bin/python3"));
    server.args(["-m", "http.server", "--bind", &HOST_ADDRESS.to_string(), &port.to_string()]);
    lab.daemons().start(&name, server.arg("--directory").arg(directory))?;
    lab.daemons().wait_until(&name, "the repository listens", || lab.network().listens_on(port))
}
