//! What the daemon does under systemd. Built without libsystemd, it is a plain service.

use std::net::TcpListener;

use anyhow::Result;

/// The unit's `Type=`.
pub const SERVICE_TYPE: &str = if cfg!(feature = "systemd") { "notify" } else { "exec" };

/// The socket that systemd has opened for the daemon, if any. It keeps callers queued across a restart.
pub fn inherited_listener() -> Result<Option<TcpListener>> {
    #[cfg(feature = "systemd")]
    if let Some(descriptor) = systemd::daemon::listen_fds()?.iter().next() {
        return Ok(Some(systemd::daemon::tcp_listener(descriptor)?));
    }
    Ok(None)
}

pub fn announce_ready() {
    #[cfg(feature = "systemd")]
    if let Err(error) = systemd::daemon::notify([(systemd::daemon::STATE_READY, "1")].iter()) {
        tracing::warn!("tell systemd that the controller is ready: {error}");
    }
}
