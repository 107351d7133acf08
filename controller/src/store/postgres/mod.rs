//! A database that several controllers share.

mod address;
mod connection;
mod feed;
mod lease;
mod server;
mod session;
mod tls;
mod verifier;

pub use address::DatabaseUrl;
pub use connection::Connection;
pub use feed::{Feed, MEMBERS, NOTIFY, in_parts};
pub use lease::{AdvisoryLock, Lease, WRITE_LOCK};
pub use server::Server;
