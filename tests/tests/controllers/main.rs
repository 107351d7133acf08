//! Several controllers on a real PostgreSQL, the move there, and boot storms in which something breaks.

mod failover;
mod migration;
mod news;
mod rotation;
mod setup;
mod storms;
mod tls;
