//! Reaching a directory server, with errors that tell DNS, reachability and TLS apart.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail};
use muster_proto::DnsName;
use rustls::{
    CertificateError::UnknownIssuer,
    ClientConfig,
    Error::InvalidCertificate,
    RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn connect(server: &impl std::fmt::Display, port: u16) -> Result<TcpStream> {
    let Ok(Ok(addresses)) = timeout(CALL_TIMEOUT, lookup_host((server.to_string(), port))).await else {
        bail!("DNS: the controller cannot resolve {server}");
    };
    let mut cause = "it has no address".to_owned();
    for address in addresses {
        cause = match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => error.kind().to_string(),
            Err(_) => "no answer".to_owned(),
        };
    }
    bail!("reachability: the controller cannot reach {server} on port {port} ({cause})")
}

/// Trusts these PEM certificates, or without any, the machine's own roots.
pub fn tls(ca: Option<&str>) -> Result<Arc<ClientConfig>> {
    let certificates = match ca {
        Some(pem) => CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    let builder =
        ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

pub fn handshake_error(server: &DnsName, error: io::Error) -> anyhow::Error {
    if error.get_ref().and_then(|inner| inner.downcast_ref()) == Some(&InvalidCertificate(UnknownIssuer)) {
        anyhow!("TLS: the certificate of {server} is from an unknown CA; give that CA in `directory.ca_file`")
    } else {
        anyhow!("TLS: the handshake with {server} failed ({error})")
    }
}
