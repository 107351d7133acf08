//! Muster's exports, its schema and its Terraform module, each judged by the program that is to read it.

mod ansible;
mod bastion;
mod exports;
mod names;
mod nodesets;
mod opentofu;
mod recovery;
mod remote;
mod schema;
mod slurm;
mod templates;
mod terraform;

use std::path::{Path, PathBuf};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

const INSTALL_TERRAFORM: &str = "tests/lab/opentofu.sh";
const ADMIN: &str =
    "{user: ops, ssh_keys: ['ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIoTnpO+M9VGz3lqBiaSAdacLTrzCRHRlNnge0Ul823b']}";
