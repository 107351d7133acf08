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

use crate::{clock, identity::ClusterKeys};

pub struct Tls {
    lifetime: Duration,
    current: Mutex<Option<Made>>,
}

struct Made {
    at: i64,
    root_mark: u32,
    config: Arc<ServerConfig>,
}

impl Tls {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, current: Mutex::default() }
    }

    /// Renews the certificate once half of its life has passed, and at each stage of the root's rotation.
    pub(super) fn config(&self, keys: &ClusterKeys) -> Result<Arc<ServerConfig>> {
        let now = clock::now();
        let mut current = lock(&self.current);
        let is_fresh =
            |made: &&Made| now <= clock::after(made.at, self.lifetime / 2) && made.root_mark == keys.root_mark();
        if let Some(made) = current.as_ref().filter(is_fresh) {
            return Ok(made.config.clone());
        }
        let mut roots = RootCertStore::empty();
        keys.trusted_roots().try_for_each(|root| roots.add(root.into()))?;
        let provider = Arc::new(default_provider());
        // Enrolment and the agent's download come with no certificate. Every other call asks for one itself.
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .allow_unauthenticated()
            .build()?;
        let (certificate, key) = keys.root.certify_controller(now, self.lifetime)?;
        let chain = [certificate].into_iter().chain(keys.bridges().iter().cloned().map(Into::into));
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.collect(), key.into())?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // A resumed session would skip the check of the client's certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(current.insert(Made { at: now, root_mark: keys.root_mark(), config: config.into() }).config.clone())
    }
}
