//! The cluster's X.509 root, and the certificates that it signs.

use std::time::Duration;

use anyhow::Result;
use muster_proto::{CONTROLLER_NAME, NodeName};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SanType, SerialNumber,
};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use time::OffsetDateTime;
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use super::{NodeKey, operators::OperatorName, random_bytes};

/// RFC 5280's date for a certificate that does not expire.
pub(super) const NEVER: i64 = 253_402_300_799;
/// A machine with no clock battery boots in 1970, and must still trust its controller.
pub(super) const ALWAYS: i64 = 0;
/// Only controllers judge a client's certificate, and their clocks differ little.
const CLIENT_BACKDATING_SECONDS: i64 = 300;

const NODE_URI: &str = "muster://node/";
const OPERATOR_URI: &str = "muster://operator/";
const CONTROLLER_URI: &str = "muster://controller";

pub struct Root {
    issuer: Issuer<'static, KeyPair>,
    certificate: Vec<u8>,
}

/// What a client's certificate says, once TLS has verified it.
#[derive(Debug, Clone)]
pub enum Holder {
    Node(NodeCertificate),
    Operator(OperatorCertificate),
}

#[derive(Debug, Clone)]
pub struct OperatorCertificate {
    pub name: OperatorName,
    pub key: NodeKey,
}

#[derive(Debug, Clone)]
pub struct NodeCertificate {
    pub name: NodeName,
    pub key: NodeKey,
    pub issued_at: i64,
    pub expires_at: i64,
}

impl Root {
    pub fn generate(cluster: &NodeName) -> Result<Self> {
        let key = new_key()?;
        let params = authority_params(cluster, BasicConstraints::Constrained(0))?;
        Self::load(key.serialized_der(), params.self_signed(&key)?.der().to_vec())
    }

    /// A certificate for the root that replaces this one. A root allows no CA beneath it, but RFC 5280 does not count
    /// one that has its own name.
    pub(super) fn vouch_for(&self, next: &Self, cluster: &NodeName) -> Result<Vec<u8>> {
        let mut params = authority_params(cluster, BasicConstraints::Unconstrained)?;
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(next.issuer.key(), &self.issuer)?.der().to_vec())
    }

    pub fn load(key: &[u8], certificate: Vec<u8>) -> Result<Self> {
        let issuer = Issuer::from_ca_cert_der(&CertificateDer::from(certificate.as_slice()), KeyPair::try_from(key)?)?;
        Ok(Self { issuer, certificate })
    }

    pub fn certificate(&self) -> &[u8] {
        &self.certificate
    }

    pub(super) fn key(&self) -> Vec<u8> {
        self.issuer.key().serialize_der()
    }

    pub fn certify_node(&self, name: &NodeName, key: &NodeKey, now: i64, lifetime: Duration) -> Result<Vec<u8>> {
        self.certify_client(NODE_URI, name.as_str(), key, (now, crate::clock::after(now, lifetime)))
    }

    pub fn certify_operator(&self, name: &OperatorName, key: &NodeKey, now: i64, expires_at: i64) -> Result<Vec<u8>> {
        self.certify_client(OPERATOR_URI, name.as_str(), key, (now, expires_at))
    }

    fn certify_client(&self, kind: &str, name: &str, key: &NodeKey, (from, to): (i64, i64)) -> Result<Vec<u8>> {
        let mut params = params(name, from - CLIENT_BACKDATING_SECONDS, to)?;
        params.subject_alt_names = vec![SanType::URI(format!("{kind}{name}").try_into()?)];
        Ok(self.sign(params, key, ExtendedKeyUsagePurpose::ClientAuth)?.to_vec())
    }

    /// A new key with its certificate. The key is never stored.
    pub fn certify_controller(
        &self,
        now: i64,
        lifetime: Duration,
    ) -> Result<(CertificateDer<'static>, PrivatePkcs8KeyDer<'static>)> {
        let key = new_key()?;
        let mut params = params(CONTROLLER_NAME, ALWAYS, crate::clock::after(now, lifetime))?;
        params.subject_alt_names =
            vec![SanType::DnsName(CONTROLLER_NAME.try_into()?), SanType::URI(CONTROLLER_URI.try_into()?)];
        Ok((self.sign(params, &key, ExtendedKeyUsagePurpose::ServerAuth)?, key.serialize_der().into()))
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        key: &impl PublicKeyData,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<CertificateDer<'static>> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?.der().clone())
    }
}

fn authority_params(cluster: &NodeName, constraints: BasicConstraints) -> Result<CertificateParams> {
    let mut params = params(cluster.as_str(), ALWAYS, NEVER)?;
    params.distinguished_name.push(DnType::OrganizationName, "Muster");
    params.is_ca = IsCa::Ca(constraints);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

/// Whether the root itself has signed the certificate. Both are in DER.
pub fn is_issuer(root: &[u8], certificate: &[u8]) -> bool {
    let (Ok((_, root)), Ok((_, certificate))) = (parse_x509_certificate(root), parse_x509_certificate(certificate))
    else {
        return false;
    };
    certificate.verify_signature(Some(root.public_key())).is_ok()
}

/// The library's default curve is another, and FIPS images are known to verify this one.
pub(super) fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

pub(super) fn params(common_name: &str, not_before: i64, not_after: i64) -> Result<CertificateParams> {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::from_unix_timestamp(not_before)?;
    params.not_after = OffsetDateTime::from_unix_timestamp(not_after)?;
    params.serial_number = Some(SerialNumber::from(random_bytes(16)?));
    Ok(params)
}

impl Holder {
    /// `None` for a certificate that names anything else.
    pub fn parse(der: &[u8]) -> Option<Self> {
        let (_, certificate) = parse_x509_certificate(der).ok()?;
        let [GeneralName::URI(uri)] = certificate.subject_alternative_name().ok()??.value.general_names[..] else {
            return None;
        };
        let key = NodeKey::from_bytes(&certificate.public_key().subject_public_key.data)?;
        if let Some(name) = uri.strip_prefix(OPERATOR_URI) {
            return Some(Self::Operator(OperatorCertificate { name: name.parse().ok()?, key }));
        }
        Some(Self::Node(NodeCertificate {
            name: uri.strip_prefix(NODE_URI)?.parse().ok()?,
            key,
            issued_at: certificate.validity().not_before.timestamp() + CLIENT_BACKDATING_SECONDS,
            expires_at: certificate.validity().not_after.timestamp(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_root_and_the_controller_use_p256() {
        let root = Root::generate(&"c".parse().unwrap()).unwrap();
        for der in [root.certificate(), &root.certify_controller(0, Duration::ZERO).unwrap().0] {
            let (_, certificate) = parse_x509_certificate(der).unwrap();
            let curve = certificate.public_key().algorithm.parameters().unwrap().as_oid().unwrap();
            assert_eq!(curve, x509_parser::oid_registry::OID_EC_P256);
        }
    }

    #[test]
    fn a_certificate_names_one_kind_of_holder() {
        let name: NodeName = "gpu01".parse().unwrap();
        let root = Root::generate(&name).unwrap();
        let key = NodeKey::from_bytes(new_key().unwrap().der_bytes()).unwrap();
        let hour = Duration::from_secs(3600);
        let operators = root.certify_operator(&"gpu01".parse().unwrap(), &key, 1_000_000, 2_000_000).unwrap();
        assert!(matches!(Holder::parse(&operators), Some(Holder::Operator(parsed)) if parsed.name.as_str() == "gpu01"));
        let Some(Holder::Node(parsed)) = Holder::parse(&root.certify_node(&name, &key, 1_000_000, hour).unwrap())
        else {
            panic!("it names no node");
        };
        assert_eq!((parsed.name, parsed.key, parsed.issued_at, parsed.expires_at), (name, key, 1_000_000, 1_003_600));
        assert!(Holder::parse(&root.certify_controller(1_000_000, hour).unwrap().0).is_none());
        assert!(Holder::parse(root.certificate()).is_none());
    }

    #[test]
    fn fuzz_certificates() {
        let (name, key) = ("n1".parse().unwrap(), NodeKey::from_bytes(&[4; 65]).unwrap());
        let certificate = Root::generate(&name).unwrap().certify_node(&name, &key, 0, Duration::from_secs(9)).unwrap();
        muster_fuzz::bytes(&[&certificate], |der| {
            let names_an_operator = der.windows(18).any(|part| part == b"muster://operator/");
            assert!(names_an_operator || !matches!(Holder::parse(der), Some(Holder::Operator(_))));
        });
    }
}
