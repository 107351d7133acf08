//! HashiCorp's Terraform runs the module, and the cloud examples with their real providers.

mod examples;
#[path = "../tools/opentofu.rs"]
mod opentofu;
#[path = "../tools/remote.rs"]
mod remote;
#[path = "../tools/terraform.rs"]
mod terraform;

use std::path::{Path, PathBuf};

const INSTALL_TERRAFORM: &str = "tests/lab/terraform.sh";

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}
