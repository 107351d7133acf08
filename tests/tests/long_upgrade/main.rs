//! Upgrades from the real programs of 0.1.0, which are built from git.

mod locked_out;
mod running;

const RELEASE: &str = "cc6046d";
