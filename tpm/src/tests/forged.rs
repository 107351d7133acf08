//! Claims and quotes that are signed in software, so that any field can be wrong under a good signature.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use tpm2_protocol::data::{
    TpmAlgId, TpmSt, TpmaObject, TpmlPcrSelection, TpmsAttest, TpmsCertifyInfo, TpmsEccPoint, TpmsPcrSelection,
    TpmsQuoteInfo, TpmtPublic, TpmuAttest, TpmuPublicId,
};

use super::swtpm::Swtpm;
use super::{NONCE, SECRET, assert_refused};
use crate::public::{self, Usage};
use crate::quote::{pcr_7, replay, secure_boot_event};
use crate::wire::{decode, encode, sha256};
use crate::{Claim, Invalid, Quote, StoredKeys, endorsement};

/// Plays both the attestation key and the node's key.
struct Forger(EcdsaKeyPair);

impl Forger {
    fn new() -> Self {
        Self(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).unwrap())
    }

    fn point(&self) -> [u8; 65] {
        self.0.public_key().as_ref().try_into().unwrap()
    }

    fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.0.sign(&SystemRandom::new(), message).unwrap().as_ref().to_vec()
    }

    fn area(&self, usage: Usage) -> Vec<u8> {
        let [x, y] = [1..33, 33..65].map(|range| self.point()[range].try_into().unwrap());
        encode(&TpmtPublic { unique: TpmuPublicId::Ecc(TpmsEccPoint { x, y }), ..public::p256_template(usage) })
            .unwrap()
    }

    fn claim(&self) -> Claim {
        let unique = TpmuPublicId::Rsa([0xc5; 256][..].try_into().unwrap());
        let node_key = self.area(Usage::Sign);
        let name = public::name(&node_key)[..].try_into().unwrap();
        let certification =
            statement(TpmSt::AttestCertify, TpmuAttest::Certify(TpmsCertifyInfo { name, qualified_name: name }));
        Claim {
            endorsement_key: encode(&TpmtPublic { unique, ..endorsement::default_template().unwrap() }).unwrap(),
            attestation_key: self.area(Usage::Attest),
            node_key,
            signature: self.sign(&certification),
            certification,
        }
    }

    fn claim_with(&self, certification: &[u8]) -> Claim {
        Claim { certification: certification.to_vec(), signature: self.sign(certification), ..self.claim() }
    }

    fn judge(&self, attestation: &[u8], digests: Vec<Vec<u8>>) -> Result<bool, Invalid> {
        Quote { attestation: attestation.to_vec(), signature: self.sign(attestation), digests }
            .secure_boot(&self.point(), NONCE)
    }
}

fn statement(attest_type: TpmSt, attested: TpmuAttest) -> Vec<u8> {
    encode(&TpmsAttest {
        attest_type,
        qualified_signer: Default::default(),
        extra_data: NONCE.try_into().unwrap(),
        clock_info: Default::default(),
        firmware_version: Default::default(),
        attested,
    })
    .unwrap()
}

fn secure_boot() -> [[u8; 32]; 2] {
    [sha256(&secure_boot_event(&[1])), sha256(&[0; 4])]
}

fn log() -> Vec<Vec<u8>> {
    secure_boot().map(Vec::from).into()
}

fn quote_of(pcr_select: TpmlPcrSelection) -> Vec<u8> {
    let pcr_digest = sha256(&replay(&secure_boot()))[..].try_into().unwrap();
    statement(TpmSt::AttestQuote, TpmuAttest::Quote(TpmsQuoteInfo { pcr_select, pcr_digest }))
}

fn edit(area: &mut Vec<u8>, change: impl FnOnce(&mut TpmtPublic)) {
    let mut key = decode(area).unwrap();
    change(&mut key);
    *area = encode(&key).unwrap();
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_software_key_that_lies_about_its_attributes_cannot_answer_the_challenge() {
    let (swtpm, keys) = Swtpm::with_keys();
    let endorsement_key = swtpm.open().claim(&keys).unwrap().endorsement_key;
    let challenge = Claim { endorsement_key, ..Forger::new().claim() }.check().unwrap().challenge(&SECRET).unwrap();
    let fault = swtpm.open().activate(&keys, &challenge).unwrap_err();
    assert!(fault.to_string().contains("TPM_RC_INTEGRITY"), "{fault}");
}

#[test]
fn each_attribute_of_each_key_is_checked() {
    let good = Forger::new().claim();
    assert!(good.check().is_ok());
    for attribute in [
        TpmaObject::FIXED_TPM,
        TpmaObject::FIXED_PARENT,
        TpmaObject::SENSITIVE_DATA_ORIGIN,
        TpmaObject::RESTRICTED,
        TpmaObject::SIGN_ENCRYPT,
        TpmaObject::DECRYPT,
    ] {
        for (index, name) in ["endorsement", "attestation", "node's"].into_iter().enumerate() {
            let mut claim = good.clone();
            let areas = [&mut claim.endorsement_key, &mut claim.attestation_key, &mut claim.node_key];
            edit(areas[index], |key| key.object_attributes ^= attribute);
            assert_refused(claim.check(), &format!("the {name} key is not"));
        }
    }
}

#[test]
fn a_weak_endorsement_key_is_refused() {
    let changes: [fn(&mut TpmtPublic); 4] = [
        |key| key.name_alg = TpmAlgId::Sha1,
        |key| key.parameters = public::rsa_parameters(3),
        |key| key.unique = TpmuPublicId::Rsa([0xc5; 128][..].try_into().unwrap()),
        |key| key.unique = TpmuPublicId::Rsa([1; 256][..].try_into().unwrap()),
    ];
    for change in changes {
        let mut claim = Forger::new().claim();
        edit(&mut claim.endorsement_key, change);
        assert_refused(claim.check(), "the endorsement key is not");
    }
}

#[test]
fn a_certification_must_be_a_tpms_own_and_of_the_nodes_key() {
    let (forger, other) = (Forger::new(), Forger::new().claim());
    assert_refused(Claim { node_key: other.node_key, ..forger.claim() }.check(), "of another key");
    assert_refused(Claim { signature: other.signature, ..forger.claim() }.check(), "did not make the signature");
    assert_refused(forger.claim_with(&quote_of(pcr_7().unwrap())).check(), "not a certification");
    let mut without_magic = forger.claim().certification;
    without_magic[0] = 0;
    assert_refused(forger.claim_with(&without_magic).check(), "not made by a TPM");
}

#[test]
fn a_quote_must_be_a_tpms_own_and_of_pcr_7() {
    let (forger, good) = (Forger::new(), quote_of(pcr_7().unwrap()));
    assert_eq!(forger.judge(&good, log()), Ok(true));
    assert_refused(forger.judge(&[&[0], &good[1..]].concat(), log()), "not made by a TPM");
    assert_refused(forger.judge(&forger.claim().certification, log()), "not a quote");
    assert_refused(forger.judge(&good, vec![log().concat()]), "not SHA-256");
    assert_refused(forger.judge(&good, vec![vec![0; 32]; 2000]), "too long");
    // Root can reset PCR 16, and give it any history.
    for (hash, pcrs) in [(TpmAlgId::Sha256, [0, 0, 1]), (TpmAlgId::Sha1, [1 << 7, 0, 0])] {
        let mut selection = TpmlPcrSelection::new();
        selection.try_push(TpmsPcrSelection { hash, pcr_select: pcrs[..].try_into().unwrap() }).unwrap();
        assert_refused(forger.judge(&quote_of(selection), log()), "not of PCR 7");
    }
}

#[test]
fn fuzz_public_areas() {
    let good = Forger::new().claim();
    muster_fuzz::bytes(&[&good.endorsement_key, &good.attestation_key, &good.node_key], |area| {
        assert_eq!(Claim { node_key: area.to_vec(), ..good.clone() }.check().is_ok(), area == good.node_key);
        if let Ok(claimed) = (Claim { endorsement_key: area.to_vec(), ..good.clone() }).check()
            && let Ok(challenge) = claimed.challenge(&SECRET)
        {
            assert_eq!((challenge.credential.len(), challenge.secret.len()), (68, 256));
        }
    });
}

#[test]
fn fuzz_signed_statements() {
    let forger = std::panic::AssertUnwindSafe(Forger::new());
    let (good, quote) = (forger.claim(), quote_of(pcr_7().unwrap()));
    muster_fuzz::bytes(&[&good.certification, &quote], |statement| {
        let forger = &forger;
        assert!(forger.claim_with(statement).check().is_err() || statement.starts_with(&good.certification[..6]));
        assert!(forger.judge(statement, log()).is_err() || statement.ends_with(&quote[quote.len() - 44..]));
    });
}

#[test]
fn fuzz_stored_keys() {
    let key = crate::stored_keys::WrappedKey { public: Forger::new().area(Usage::Sign), private: vec![1; 20] };
    let sample = serde_json::to_string(&StoredKeys::new(key.clone(), key).unwrap()).unwrap();
    muster_fuzz::text(&[&sample], |text| {
        let Ok(keys) = serde_json::from_str::<StoredKeys>(text) else { return };
        assert_eq!(Some(keys.public_key()), public::p256_point(&keys.node.public, Usage::Sign));
    });
}
