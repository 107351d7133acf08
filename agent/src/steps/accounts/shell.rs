//! Whether a user's login shell is there yet.

use std::os::unix::fs::PermissionsExt;

use muster_proto::AbsolutePath;

use crate::plan::Context;

/// Whether a package has yet to bring it. What lies under `files`, or on a disk or a mount, comes later still.
pub fn is_missing(context: &Context, shell: &AbsolutePath) -> bool {
    let spec = &context.desired.spec;
    let mut later = spec.files.keys().chain(spec.disks.keys()).chain(spec.mounts.keys());
    let is_program = |found: std::fs::Metadata| found.is_file() && found.permissions().mode() & 0o111 != 0;
    !later.any(|path| shell.is_within(path)) && !context.host.rooted(shell.as_str()).metadata().is_ok_and(is_program)
}
