//! What UEFI firmware measures into PCR 7, and its log of that, for a machine that has no firmware.

use aws_lc_rs::digest::{Digest, SHA256, digest};

const EV_NO_ACTION: u32 = 3;
const EV_SEPARATOR: u32 = 4;
const EV_EFI_VARIABLE_DRIVER_CONFIG: u32 = 0x8000_0001;
const SHA256_ID: [u8; 2] = [0x0b, 0];
const GLOBAL_VARIABLE: &[u8; 16] = b"\x61\xdf\xe4\x8b\xca\x93\xd2\x11\xaa\x0d\x00\xe0\x98\x03\x2b\x8c";
const IMAGE_SECURITY_DATABASE: &[u8; 16] = b"\xcb\xb2\x19\xd7\x3a\x3d\x96\x45\xa3\xbc\xda\xd0\x0e\x67\x65\x6f";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecureBoot {
    Off,
    On,
}

pub struct Event {
    kind: u32,
    data: Vec<u8>,
}

impl Event {
    pub fn digest(&self) -> Digest {
        digest(&SHA256, &self.data)
    }
}

/// The lists of keys are empty.
pub fn pcr_7_events(secure_boot: SecureBoot) -> [Event; 6] {
    [
        variable(GLOBAL_VARIABLE, "SecureBoot", &[u8::from(secure_boot == SecureBoot::On)]),
        variable(GLOBAL_VARIABLE, "PK", &[]),
        variable(GLOBAL_VARIABLE, "KEK", &[]),
        variable(IMAGE_SECURITY_DATABASE, "db", &[]),
        variable(IMAGE_SECURITY_DATABASE, "dbx", &[]),
        Event { kind: EV_SEPARATOR, data: vec![0; 4] },
    ]
}

fn variable(vendor: &[u8; 16], name: &str, value: &[u8]) -> Event {
    let lengths = [name.len(), value.len()].map(|length| (length as u64).to_le_bytes());
    let name = Vec::from_iter(name.encode_utf16().flat_map(u16::to_le_bytes));
    Event { kind: EV_EFI_VARIABLE_DRIVER_CONFIG, data: [vendor, lengths.as_flattened(), &name, value].concat() }
}

/// In the TCG's crypto-agile format, with only SHA-256.
pub fn encode(events: &[Event]) -> Vec<u8> {
    let (class_and_version, one, digest_size, no_vendor_data) = ([0, 0, 0, 0, 0, 2, 0, 2], [1, 0, 0, 0], [32, 0], [0]);
    let header = [&b"Spec ID Event03\0"[..], &class_and_version, &one, &SHA256_ID, &digest_size, &no_vendor_data];
    let mut log = record(0, EV_NO_ACTION, &[0; 20], &header.concat());
    for event in events {
        log.extend(record(7, event.kind, &[&one[..], &SHA256_ID, event.digest().as_ref()].concat(), &event.data));
    }
    log
}

fn record(pcr: u32, kind: u32, digests: &[u8], data: &[u8]) -> Vec<u8> {
    [&pcr.to_le_bytes(), &kind.to_le_bytes(), digests, &(data.len() as u32).to_le_bytes(), data].concat()
}
