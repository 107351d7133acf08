//! The controller's side of TLS, with a certificate that it renews as it goes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use muster_proto::lock;
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs::default_provider,
    server::{NoServerSessionStorage, WebPkiClientVerifier},
};

use crate::{clock, identity::Root};

pub struct Tls {
    lifetime: Duration,
    /// With the time at which it was made.
    current: Mutex<Option<(i64, Arc<ServerConfig>)>>,
}

impl Tls {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, current: Mutex::default() }
    }

    /// Renews the certificate once half of its life has passed.
    pub(super) fn config(&self, root: &Root) -> Result<Arc<ServerConfig>> {
        let now = clock::now();
        let mut current = lock(&self.current);
        if let Some((_, config)) = current.as_ref().filter(|(made, _)| now <= clock::after(*made, self.lifetime / 2)) {
            return Ok(config.clone());
        }
        let mut roots = RootCertStore::empty();
        roots.add(root.certificate().into())?;
        let provider = Arc::new(default_provider());
        // Enrolment and the agent's download come with no certificate. Every other call asks for one itself.
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .allow_unauthenticated()
            .build()?;
        let (certificate, key) = root.certify_controller(now, self.lifetime)?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![certificate], key.into())?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // A resumed session would skip the check of the client's certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(current.insert((now, config.into())).1.clone())
    }
}
