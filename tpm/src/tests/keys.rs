//! A node's keys in a real TPM.

use std::{fs, thread};

use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1, UnparsedPublicKey};

use super::swtpm::Swtpm;
use super::{NONCE, SECRET, assert_refused};
use crate::{Claim, Fault, StoredKeys};

const LIST_HANDLES: &str =
    "for kind in transient persistent loaded-session saved-session nv-index; do tpm2_getcap handles-$kind; done";

fn signs(swtpm: &Swtpm, keys: &StoredKeys) -> bool {
    let signature = swtpm.open().sign(keys, b"hello").unwrap();
    UnparsedPublicKey::new(&ECDSA_P256_SHA256_ASN1, keys.public_key()).verify(b"hello", &signature).is_ok()
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_node_proves_that_its_key_is_in_its_tpm_and_leaves_nothing_there() {
    let (swtpm, created) = Swtpm::with_keys();
    let keys: StoredKeys = serde_json::from_str(&serde_json::to_string(&created).unwrap()).unwrap();
    assert_eq!(keys, created);
    assert!(signs(&swtpm, &keys));

    let mut tpm = swtpm.open();
    let claimed = tpm.claim(&keys).unwrap().check().unwrap();
    assert_eq!(claimed.node_key, keys.public_key());
    assert_eq!(tpm.activate(&keys, &claimed.challenge(&SECRET).unwrap()).unwrap(), SECRET);
    assert_eq!(tpm.quote(&keys, NONCE, &[]).unwrap().secure_boot(&claimed.attestation_key, NONCE), Ok(false));
    drop(tpm);
    assert_eq!(swtpm.shell(LIST_HANDLES), "");
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn another_tpm_can_neither_load_the_keys_nor_answer_for_them() {
    let ((ours, our_keys), (theirs, their_keys)) = (Swtpm::with_keys(), Swtpm::with_keys());
    assert_eq!(theirs.open().sign(&our_keys, b"hello"), Err(Fault::Foreign));
    assert_eq!(theirs.open().claim(&our_keys), Err(Fault::Foreign));

    let endorsement_key = ours.open().claim(&our_keys).unwrap().endorsement_key;
    let borrowed = Claim { endorsement_key, ..theirs.open().claim(&their_keys).unwrap() };
    let challenge = borrowed.check().unwrap().challenge(&SECRET).unwrap();
    for (swtpm, keys) in [(&theirs, &their_keys), (&ours, &our_keys)] {
        let fault = swtpm.open().activate(keys, &challenge).unwrap_err();
        assert!(fault.to_string().contains("ActivateCredential"), "{fault}");
        assert_eq!(swtpm.shell(LIST_HANDLES), "");
        assert!(signs(swtpm, keys));
    }
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_key_that_was_imported_into_the_tpm_is_refused() {
    let (swtpm, keys) = Swtpm::with_keys();
    swtpm.shell(
        "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key.pem
         tpm2_createprimary -G ecc -c parent
         tpm2_import -C parent -G ecc:ecdsa-sha256 -a 'sign|userwithauth' -i key.pem -u public -r private",
    );
    let node_key = fs::read(swtpm.path("public")).unwrap()[2..].to_vec();
    assert_refused(Claim { node_key, ..swtpm.open().claim(&keys).unwrap() }.check(), "the node's key is not");
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_certification_by_an_unrestricted_key_is_refused() {
    let (swtpm, mut keys) = Swtpm::with_keys();
    keys.attestation = swtpm.open().create_keys().unwrap().node;
    assert_refused(swtpm.open().claim(&keys).unwrap().check(), "the attestation key is not");
}

/// A change to the parent's template would make every node's stored keys foreign.
#[test]
#[ignore = "needs swtpm: run make test as root"]
fn the_keys_parent_is_the_standard_ecc_storage_key() {
    let (swtpm, keys) = Swtpm::with_keys();
    for (file, bytes) in [("public", &keys.node.public), ("private", &keys.node.private)] {
        fs::write(swtpm.path(file), [&(bytes.len() as u16).to_be_bytes()[..], bytes].concat()).unwrap();
    }
    let attributes = "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda|restricted|decrypt";
    swtpm.shell(&format!("tpm2_createprimary -G ecc256:aes128cfb -a '{attributes}' -c parent"));
    let loaded = swtpm.shell("tpm2_load -C parent -u public -r private -c key");
    assert_eq!(loaded.trim(), format!("name: {}", hex::encode(crate::public::name(&keys.node.public))));
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn what_a_killed_client_left_loaded_is_flushed() {
    let (swtpm, keys) = Swtpm::with_keys();
    swtpm.shell("tpm2_createprimary -G ecc; tpm2_createprimary -G ecc");
    let device = crate::device::Device::open(&swtpm.path("tpm")).unwrap();
    let key = crate::endorsement::EndorsementKey::find(&device).unwrap();
    for _ in 0..3 {
        std::mem::forget(key.session(&device).unwrap());
    }
    std::mem::forget(key);
    drop(device);
    assert_eq!(swtpm.shell(LIST_HANDLES).lines().count(), 6);
    assert!(swtpm.enrol(&keys).is_ok());
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn several_clients_sign_at_once() {
    let (swtpm, keys) = Swtpm::with_keys();
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| assert!((0..10).all(|_| signs(&swtpm, &keys))));
        }
    });
}
