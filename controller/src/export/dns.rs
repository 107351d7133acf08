//! Lines for `/etc/hosts`, and SSHFP records for a zone file.

use std::fmt::Write;

use anyhow::Result;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use indexmap::IndexSet;
use ssh_key::Algorithm;

use super::Listing;

pub fn hosts(listing: &Listing<'_>) -> Result<String> {
    let mut text = String::new();
    for (host, address) in listing.hosts.iter().filter_map(|host| Some((host, host.inner_address()?))) {
        writeln!(text, "{address} {} {}", host.fqdn, host.name())?;
    }
    Ok(text)
}

/// The numbers are those of RFC 4255, 6594 and 7479. Nodes that share keys and a further name share its records.
pub fn sshfp(listing: &Listing<'_>) -> Result<String> {
    let mut records = IndexSet::new();
    for host in &listing.hosts {
        for name in [host.fqdn.as_str()].into_iter().chain(host.key_policy.names.iter().map(|name| name.as_str())) {
            for key in &host.keys {
                let algorithm = match key.algorithm() {
                    Algorithm::Rsa { .. } => 1,
                    Algorithm::Ed25519 => 4,
                    _ => 3,
                };
                for (kind, hash) in [(1, &SHA1_FOR_LEGACY_USE_ONLY), (2, &SHA256)] {
                    records.insert(format!(
                        "{name}. IN SSHFP {algorithm} {kind} {}\n",
                        hex::encode(digest(hash, &key.to_bytes()?))
                    ));
                }
            }
        }
    }
    Ok(records.into_iter().collect())
}
