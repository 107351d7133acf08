//! How a cluster is reached: over TLS on the network, over a stream that is already trusted, and by monitoring.

mod complaints;
mod connection;
mod download;
mod gate;
mod listener;
mod lobby;
mod login;
mod monitoring;
mod node;
mod operator;
mod peer;
mod tls;

pub use gate::{MAX_OPERATOR_BYTES, SSH_USER_HEADER, USER_HEADER, serve_local_operator};
pub use listener::serve_network;
pub use monitoring::{serve_http, serve_monitoring};
pub use tls::Tls;
