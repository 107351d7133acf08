//! Each fault, and the command that its message says will lift it.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::{fs, thread};

use super::NONCE;
use super::swtpm::Swtpm;
use crate::{Fault, Lock, Tpm};

fn lift(swtpm: &Swtpm, lock: Lock) {
    swtpm.shell(Fault::Locked(lock).to_string().split('`').nth(1).unwrap());
}

/// Opens a stand-in that gives these responses, in hex, and then hangs up.
fn open_with_responses(responses: &[&str]) -> Result<(), Fault> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("tpm");
    let listener = UnixListener::bind(&path).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut client = listener.accept().unwrap().0;
            for response in responses {
                assert_ne!(client.read(&mut [0; 4096]).unwrap(), 0);
                client.write_all(&hex::decode(response.replace(' ', "")).unwrap()).unwrap();
            }
        });
        Tpm::open(&path).map(drop)
    })
}

#[test]
fn no_device_a_plain_file_and_a_tpm_1_2_are_missing() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("file"), "").unwrap();
    for path in ["nothing", "file"].map(|name| dir.path().join(name)) {
        assert_eq!(Tpm::open(&path).err(), Some(Fault::Missing(path)));
    }
    assert!(matches!(open_with_responses(&["00c4 0000000a 0000000a"]), Err(Fault::Missing(_))));
}

#[test]
fn a_busy_tpm_is_asked_again() {
    let no_handles = "8001 00000013 00000000 00 00000001 00000000";
    let [retry, yielded, testing] = ["8001 0000000a 00000922", "8001 0000000a 00000908", "8001 0000000a 0000090a"];
    assert_eq!(open_with_responses(&[retry, yielded, testing, no_handles, no_handles]), Ok(()));
}

#[test]
fn a_tpm_that_fails_or_hangs_up_is_reported() {
    for (response, cause) in [("8001 0000000a 00000101", "TPM_RC_FAILURE"), ("8001 0000000a", "does not answer")] {
        let fault = open_with_responses(&[response]).unwrap_err();
        assert!(matches!(&fault, Fault::Other(message) if message.contains(cause)), "{fault}");
    }
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_clear_makes_the_keys_foreign() {
    let (swtpm, keys) = Swtpm::with_keys();
    swtpm.shell("tpm2_clear");
    assert_eq!(swtpm.open().sign(&keys, b"hello"), Err(Fault::Foreign));
    assert_eq!(swtpm.open().quote(&keys, NONCE, &[]), Err(Fault::Foreign));
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_locked_owner_hierarchy_stops_signing_until_it_is_lifted() {
    let (swtpm, keys) = Swtpm::with_keys();
    for (command, lock) in [
        ("tpm2_changeauth -c owner PASSWORD", Lock::OwnerPassword),
        ("tpm2_hierarchycontrol -C p shEnable clear", Lock::OwnerDisabled),
    ] {
        swtpm.shell(command);
        assert_eq!(swtpm.open().create_keys(), Err(Fault::Locked(lock)));
        assert_eq!(swtpm.open().sign(&keys, b"hello"), Err(Fault::Locked(lock)));
        lift(&swtpm, lock);
        assert!(swtpm.open().sign(&keys, b"hello").is_ok());
    }
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_locked_endorsement_hierarchy_stops_only_enrolment() {
    let (swtpm, keys) = Swtpm::with_keys();
    swtpm.shell("tpm2_createek -G rsa -c 0x81010001");
    for (command, lock) in [
        ("tpm2_changeauth -c endorsement PASSWORD", Lock::EndorsementPassword),
        ("tpm2_hierarchycontrol -C p ehEnable clear", Lock::EndorsementDisabled),
    ] {
        swtpm.shell(command);
        assert_eq!(swtpm.enrol(&keys), Err(Fault::Locked(lock)));
        assert!(swtpm.open().sign(&keys, b"hello").is_ok());
        assert!(swtpm.open().quote(&keys, NONCE, &[]).is_ok());
        lift(&swtpm, lock);
        assert!(swtpm.enrol(&keys).is_ok());
    }
}

#[test]
#[ignore = "needs swtpm: run make test as root"]
fn a_lockout_stops_nothing_but_reading_an_index_that_it_protects() {
    let swtpm = Swtpm::start();
    swtpm.define_index("1", "authread", b"x");
    swtpm.shell("tpm2_dictionarylockout --setup-parameters --max-tries 1 --recovery-time 1000 -l 1000");
    assert!(!swtpm.try_shell("tpm2_nvread 1 -P wrong").status.success());
    swtpm.shell("tpm2_getcap properties-variable | grep 'inLockout: *1'");

    let keys = swtpm.open().create_keys().unwrap();
    assert!(swtpm.enrol(&keys).is_ok());
    assert!(swtpm.open().sign(&keys, b"hello").is_ok());
    assert!(swtpm.open().quote(&keys, NONCE, &[]).is_ok());

    swtpm.define_index("0x01c00003", "authread", b"nonce");
    assert_eq!(swtpm.open().endorsement_hash(), Err(Fault::Locked(Lock::Lockout)));
    lift(&swtpm, Lock::Lockout);
    assert!(swtpm.open().endorsement_hash().is_ok());
}
