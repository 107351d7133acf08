//! Judges the database's certificate. With roots from a file it also takes what libpq does and browsers do not, since
//! PostgreSQL's manual makes such certificates: one that is its own root, one of version 1, and a name in the CN alone.

use std::sync::LazyLock;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use x509_parser::prelude::{ASN1Time, GeneralName, X509Certificate, X509Version};

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| store(&rustls_native_certs::load_native_certs().certs));

#[derive(Debug)]
pub enum Trust {
    Anyone,
    /// The name is always checked, since anyone can get a certificate under a public root.
    System,
    File {
        roots: Vec<CertificateDer<'static>>,
        checks_name: bool,
    },
}

#[derive(Debug)]
pub struct Verifier {
    pub trust: Trust,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let check_chain = |roots: &RootCertStore| {
            verify_server_cert_signed_by_trust_anchor(&leaf.try_into()?, roots, intermediates, now, self.algorithms.all)
        };
        match &self.trust {
            Trust::Anyone => {}
            Trust::System => {
                check_chain(&SYSTEM_ROOTS)?;
                verify_server_name(&leaf.try_into()?, name)?;
            }
            Trust::File { roots, checks_name } => {
                let parsed = parse(leaf)?;
                if roots.contains(leaf) {
                    check_dates(&parsed, now)?;
                } else if parsed.version() == X509Version::V1 {
                    check_issuer(&parsed, roots)?;
                    check_dates(&parsed, now)?;
                } else {
                    check_chain(&store(roots))?;
                }
                // Name constraints are checked only against alternative names.
                let is_unconstrained = || roots.iter().chain(intermediates).all(has_no_name_constraints);
                if *checks_name && !(is_named_by_subject(&parsed, name) && is_unconstrained()) {
                    verify_server_name(&leaf.try_into().map_err(|_| CertificateError::NotValidForName)?, name)?;
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &parse(leaf)?.public_key().raw.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn store(roots: &[CertificateDer<'_>]) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().cloned());
    store
}

fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, CertificateError> {
    Ok(x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?.1)
}

fn check_dates(leaf: &X509Certificate<'_>, now: UnixTime) -> Result<(), CertificateError> {
    match ASN1Time::from_timestamp(now.as_secs().cast_signed()) {
        Ok(now) if now < leaf.validity().not_before => Err(CertificateError::NotValidYet),
        Ok(now) if now <= leaf.validity().not_after => Ok(()),
        _ => Err(CertificateError::Expired),
    }
}

/// One of the roots must have signed it directly.
fn check_issuer(leaf: &X509Certificate<'_>, roots: &[CertificateDer<'_>]) -> Result<(), CertificateError> {
    let mut roots = roots.iter().filter_map(|root| parse(root).ok());
    let is_issuer = |root: X509Certificate<'_>| {
        (root.is_ca() || root.version() == X509Version::V1)
            && root.subject() == leaf.issuer()
            && leaf.verify_signature(Some(root.public_key())).is_ok()
    };
    if roots.any(is_issuer) { Ok(()) } else { Err(CertificateError::UnknownIssuer) }
}

fn has_no_name_constraints(certificate: &CertificateDer<'_>) -> bool {
    parse(certificate).is_ok_and(|parsed| matches!(parsed.name_constraints(), Ok(None)))
}

/// The CN counts only where there is no alternative name of the host's kind. Its `*` stands for one label.
fn is_named_by_subject(leaf: &X509Certificate<'_>, name: &ServerName<'_>) -> bool {
    let Ok(alternatives) = leaf.subject_alternative_name() else { return false };
    let is_address = matches!(name, ServerName::IpAddress(_));
    let mut alternatives = alternatives.iter().flat_map(|extension| &extension.value.general_names);
    if alternatives.any(|alternative| match alternative {
        GeneralName::DNSName(_) => !is_address,
        GeneralName::IPAddress(_) => is_address,
        _ => false,
    }) {
        return false;
    }
    let Some(Ok(common)) = leaf.subject().iter_common_name().next().map(|name| name.as_str()) else { return false };
    let host = name.to_str();
    match (common.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, of_host))) if !is_address => domain.eq_ignore_ascii_case(of_host),
        _ => common.eq_ignore_ascii_case(&host),
    }
}
