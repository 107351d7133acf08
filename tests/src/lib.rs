//! What the end-to-end tests and the VM lab share.

pub mod command;
mod firmware_log;
pub mod lab;
pub mod manual;
pub mod programs;
pub mod sandbox;
pub mod swarm;
pub mod swtpm;
