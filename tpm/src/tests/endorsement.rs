//! The endorsement key is the one that other tools find.

use std::fs;

use tpm2_protocol::data::TpmaObject;

use super::swtpm::Swtpm;
use crate::{endorsement, wire};

const CREATE_EK: &str = "tpm2_createek -G rsa -f pem -u ek.pem -c ek";

/// Of the key that the command writes to `ek.pem`.
fn hash_by_tools(swtpm: &Swtpm, command: &str) -> String {
    swtpm.shell(command);
    swtpm.shell("openssl pkey -pubin -in ek.pem -outform DER | sha256sum")[..64].to_owned()
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn the_hash_is_that_of_the_key_from_tpm2_createek_and_survives_a_clear() {
    let swtpm = Swtpm::start();
    let expected = hash_by_tools(&swtpm, CREATE_EK);
    swtpm.shell("tpm2_clear");
    assert_eq!(hex::encode(swtpm.open().endorsement_hash().unwrap()), expected);
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_vendors_template_and_nonce_are_honoured_and_a_persistent_key_comes_first() {
    let (swtpm, keys) = Swtpm::with_keys();
    let mut template = endorsement::default_template().unwrap();
    template.object_attributes |= TpmaObject::NO_DA;
    swtpm.define_index("0x01c00004", "ownerread", &wire::encode(&template).unwrap());
    swtpm.define_index("0x01c00003", "ownerread|authread|no_da", b"a vendor's nonce");
    // `tpm2_createek --template` 5.4 reads the nonce, but sends other bytes in its place.
    let mut unique = b"\x00\x01a vendor's nonce".to_vec();
    unique.resize(2 + 256, 0);
    fs::write(swtpm.path("unique"), unique).unwrap();
    fs::write(swtpm.path("policy"), &template.auth_policy[..]).unwrap();
    let attributes = template.object_attributes.bits();
    let create = format!("tpm2_createprimary -C e -G rsa2048:aes128cfb -a {attributes:#x} -L policy -u unique");
    let vendors = hash_by_tools(&swtpm, &format!("{create} -f pem -o ek.pem"));
    assert_eq!(hex::encode(swtpm.enrol(&keys).unwrap()), vendors);

    let persistent = hash_by_tools(&swtpm, CREATE_EK);
    swtpm.shell("tpm2_evictcontrol -c ek 0x81010001");
    assert_ne!(persistent, vendors);
    assert_eq!(hex::encode(swtpm.enrol(&keys).unwrap()), persistent);
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn an_owners_key_at_the_persistent_handle_is_passed_over() {
    let swtpm = Swtpm::start();
    fs::write(swtpm.path("policy"), &endorsement::default_template().unwrap().auth_policy[..]).unwrap();
    swtpm.shell("tpm2_createprimary -C o -G rsa2048:aes128cfb -L policy -c key; tpm2_evictcontrol -c key 0x81010001");
    let hash = swtpm.open().endorsement_hash().unwrap();
    assert_eq!(hex::encode(hash), hash_by_tools(&swtpm, CREATE_EK));
}
