//! A hosted directory's passwords and certificates. All derive from the cluster key, so a backup has them.
//!
//! A serial chooses among the cluster keys that rotations have left.

use anyhow::{Context, Result};
use aws_lc_rs::signature::Ed25519KeyPair;
use muster_proto::{DnsName, LocalName};
use rcgen::{BasicConstraints, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, SanType};

use super::{
    ClusterKeys,
    root::{ALWAYS, NEVER, new_key, params},
};

/// Without those that are taken for one another on paper.
const CONSONANTS: &[u8] = b"bcdfghjkmnpqrstvwxz";
const DIGITS: &[u8] = b"23456789";

/// All in PEM.
pub struct ServerCertificate {
    pub certificate: String,
    pub private_key: String,
}

impl ClusterKeys {
    /// Such as `bcdf2-ghjk3-mnpq4`, which is 60 bits. It spells no word, and meets Active Directory's rule on complexity.
    pub fn first_password(&self, user: &LocalName, serial: i64) -> Result<String> {
        let bytes = self.derive_at(serial, "first password", user.as_str(), &serial.to_be_bytes())?;
        let mut number = u128::from_be_bytes(bytes.as_chunks().0[0]);
        let mut pick = |choices: &[u8]| {
            let choice = choices[(number % choices.len() as u128) as usize];
            number /= choices.len() as u128;
            char::from(choice)
        };
        let group =
            |_| [CONSONANTS, CONSONANTS, CONSONANTS, CONSONANTS, DIGITS].map(&mut pick).iter().collect::<String>();
        Ok([(); 3].map(group).join("-"))
    }

    /// A domain that is made anew has another, which a lost server does not know.
    pub fn directory_admin_password(&self, domain: &DnsName, founding: &str, serial: i64) -> Result<String> {
        let bytes = self.derive_at(serial, "directory admin", domain.as_str(), founding.as_bytes())?;
        Ok(format!("Aa1-{}", hex::encode(bytes)))
    }

    pub fn directory_identity(&self, domain: &DnsName) -> Result<[u8; 32]> {
        self.derive_at(0, "directory identity", domain.as_str(), &[])
    }

    /// Apart from the cluster's root, so that no server's certificate can pass for the controller's.
    fn directory_authority(&self, domain: &DnsName, serial: i64) -> Result<(String, Issuer<'static, KeyPair>)> {
        let seed = self.derive_at(serial, "directory ca", domain.as_str(), &[])?;
        let key = Ed25519KeyPair::from_seed_unchecked(&seed).ok().and_then(|key| key.to_pkcs8v1().ok());
        let key = KeyPair::try_from(key.context("derive the directory's CA")?.as_ref())?;
        let mut params = params("Muster directory CA", ALWAYS, NEVER)?;
        params.serial_number = Some(1.into());
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok((params.self_signed(&key)?.pem(), Issuer::new(params, key)))
    }

    /// In PEM.
    pub fn directory_ca(&self, domain: &DnsName, serial: i64) -> Result<String> {
        Ok(self.directory_authority(domain, serial)?.0)
    }

    pub fn certify_directory_server(&self, domain: &DnsName, server: &DnsName) -> Result<ServerCertificate> {
        let (key, mut params) = (new_key()?, params("Muster directory server", ALWAYS, NEVER)?);
        params.subject_alt_names = vec![SanType::DnsName(server.as_str().try_into()?)];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &self.directory_authority(domain, self.key_serial())?.1)?.pem();
        Ok(ServerCertificate { certificate, private_key: key.serialize_pem() })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_restored_state_gives_the_same_and_nothing_else_does() -> Result<()> {
        let (keys, other) = (ClusterKeys::generate(&"c".parse()?)?, ClusterKeys::generate(&"c".parse()?)?);
        let (restored, domain) = (ClusterKeys::from_bytes(&keys.to_bytes())?, "d.org".parse()?);
        let password =
            |keys: &ClusterKeys, user: &str, serial| keys.first_password(&user.parse().unwrap(), serial).unwrap();
        let first = password(&keys, "ann", 0);
        assert!(first.split('-').map(str::len).eq([5; 3]) && first.ends_with(char::is_numeric), "{first}");
        assert_eq!(
            (&first, keys.directory_ca(&domain, 0)?),
            (&password(&restored, "ann", 0), restored.directory_ca(&domain, 0)?)
        );
        let all = [first, password(&keys, "ann", 1), password(&keys, "bo", 0), password(&other, "ann", 0)];
        assert_eq!(BTreeSet::from(all).len(), 4);
        assert_ne!(keys.directory_admin_password(&domain, "a", 0)?, keys.directory_admin_password(&domain, "b", 0)?);
        Ok(())
    }
}
