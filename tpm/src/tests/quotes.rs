//! Quotes from a real TPM, and what their events show.

use super::swtpm::Swtpm;
use super::{NONCE, assert_refused};
use crate::public::{self, Usage};
use crate::quote::{secure_boot_event, shows_secure_boot};
use crate::wire::sha256;
use crate::{Quote, StoredKeys};

const SEPARATOR: &[u8] = &[0; 4];

fn digests(events: &[&[u8]]) -> Vec<[u8; 32]> {
    events.iter().map(|event| sha256(event)).collect()
}

fn extend(swtpm: &Swtpm, digests: &[[u8; 32]]) {
    let arguments = String::from_iter(digests.iter().map(|digest| format!(" 7:sha256={}", hex::encode(digest))));
    swtpm.shell(&format!("tpm2_pcrextend{arguments}"));
}

fn quote(swtpm: &Swtpm, keys: &StoredKeys, digests: &[[u8; 32]]) -> Quote {
    Quote { digests: digests.iter().map(Vec::from).collect(), ..swtpm.open().quote(keys, NONCE, &[]).unwrap() }
}

fn attestation_key(keys: &StoredKeys) -> [u8; 65] {
    public::p256_point(&keys.attestation.public, Usage::Attest).unwrap()
}

#[test]
fn only_the_firmwares_own_measurement_shows_secure_boot() {
    let [on, off, odd, absent] = [&[1][..], &[0], &[2], &[]].map(secure_boot_event);
    let cases: [(&[&[u8]], bool); 12] = [
        (&[&on, b"db", SEPARATOR, b"authority"], true),
        (&[b"db", &on, SEPARATOR, &on], true),
        (&[], false),
        (&[&on], false),
        (&[&off, SEPARATOR], false),
        (&[&off, &on, SEPARATOR], false),
        (&[&odd, &on, SEPARATOR], false),
        (&[&absent, &on, SEPARATOR], false),
        (&[&on, SEPARATOR, &off], false),
        (&[SEPARATOR, &on, SEPARATOR], false),
        (&[&[0xff; 4], &on, SEPARATOR], false),
        (&[&[1, 0, 0, 0], &on, SEPARATOR], false),
    ];
    for (events, expected) in cases {
        assert_eq!(shows_secure_boot(&digests(events)), expected, "{events:?}");
    }
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_quote_counts_only_for_its_own_nonce_and_key() {
    let (swtpm, keys) = Swtpm::with_keys();
    let booted = digests(&[&secure_boot_event(&[1]), SEPARATOR]);
    extend(&swtpm, &booted);
    let quote = quote(&swtpm, &keys, &booted);
    assert_eq!(quote.secure_boot(&attestation_key(&keys), NONCE), Ok(true));
    assert_refused(quote.secure_boot(&attestation_key(&keys), &[1; 32]), "another nonce");
    let other_keys = swtpm.open().create_keys().unwrap();
    assert_refused(quote.secure_boot(&attestation_key(&other_keys), NONCE), "did not make the signature");
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn root_cannot_turn_secure_boot_on_by_extending_pcr_7_or_by_editing_the_log() {
    let (swtpm, keys) = Swtpm::with_keys();
    let judge = |digests: &[[u8; 32]]| quote(&swtpm, &keys, digests).secure_boot(&attestation_key(&keys), NONCE);
    let [booted, wished] = [0, 1].map(|value| digests(&[&secure_boot_event(&[value]), SEPARATOR]));
    extend(&swtpm, &booted);
    assert_eq!(judge(&booted), Ok(false));
    assert_refused(judge(&wished), "does not match");
    assert_refused(judge(&[]), "does not match");

    extend(&swtpm, &wished);
    assert_eq!(judge(&[&booted[..], &wished].concat()), Ok(false));
    assert_refused(judge(&wished), "does not match");
}
