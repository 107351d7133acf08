//! `disks`, `exports` and `mounts`.

mod disks;
mod exports;
mod mounts;
#[cfg(test)]
mod tests;
mod tree;

pub use disks::{DISK, read_disk};
pub use exports::{EXPORT, read_export};
pub use mounts::{MOUNT, read_mount};
pub use tree::check_tree;
