//! A TLS connection to a controller's port, for an operator's commands and for `doctor`.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair},
};
use muster_proto::{CONTROLLER_NAME, Endpoint, KEY_PROOF_BYTES, KEY_PROOF_LABEL, v1::KeyProof};
use rustls::{ClientConfig, RootCertStore, crypto::aws_lc_rs::default_provider, pki_types::PrivatePkcs8KeyDer};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Trusts `root` alone. `identity` is a certificate and its key, in DER.
pub async fn dial(endpoint: &Endpoint, root: &[u8], identity: Option<(&[u8], &[u8])>) -> Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add(root.into()).context("the root certificate is malformed")?;
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots);
    let mut config = match identity {
        Some((certificate, key)) => builder
            .with_client_auth_cert(vec![certificate.to_vec().into()], PrivatePkcs8KeyDer::from(key.to_vec()).into())?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];

    let socket = timeout(CONNECT_TIMEOUT, TcpStream::connect(endpoint.to_string())).await;
    let socket = socket.map_err(|_| anyhow!("no answer")).and_then(|socket| Ok(socket?));
    let socket = socket.with_context(|| format!("connect to {endpoint}"))?;
    socket.set_nodelay(true)?;
    let handshake = TlsConnector::from(Arc::new(config)).connect(CONTROLLER_NAME.try_into()?, socket);
    let stream =
        timeout(HANDSHAKE_TIMEOUT, handshake).await.with_context(|| format!("{endpoint} does not speak TLS"))?;
    stream.map_err(|error| match error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) {
        true => anyhow!("{endpoint} is not this cluster's controller: {error}"),
        false => anyhow!("{endpoint} hung up; this address may be outside `controller.allow_from`"),
    })
}

/// Shows on this connection alone that the caller has `key`, which is in PKCS #8.
pub fn prove(stream: &TlsStream<TcpStream>, key: &[u8]) -> Result<KeyProof> {
    let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, key)?;
    let challenge = stream.get_ref().1.export_keying_material([0; KEY_PROOF_BYTES], KEY_PROOF_LABEL, None)?;
    let signature = pair.sign(&SystemRandom::new(), &challenge)?.as_ref().into();
    Ok(KeyProof { public_key: pair.public_key().as_ref().into(), signature })
}
