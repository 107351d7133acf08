//! The rest of the node, and change across a running cluster, on containers. Each test has a lab of its own.

mod change;
mod firewall;
mod images;
mod own_boot;
mod packages;
mod programs;
mod site;
mod slurm;
mod ssh;
mod system;
mod units;
mod watch;
