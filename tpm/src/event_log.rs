//! Reads the firmware's event log, in the crypto-agile format of the TCG's PC Client Platform Firmware Profile.

use tpm2_protocol::data::TpmAlgId;

/// An event that is logged, but not measured.
const EV_NO_ACTION: u32 = 3;

/// Stops at what it cannot read, such as padding or a log with only SHA-1. The controller notices a missing digest.
pub fn pcr_7_digests(log: &[u8]) -> Vec<Vec<u8>> {
    let mut log = Reader(log);
    let Some(algorithms) = log.header() else { return Vec::new() };
    std::iter::from_fn(|| log.event(&algorithms))
        .filter(|event| event.pcr == 7 && event.kind != EV_NO_ACTION)
        .filter_map(|event| event.sha256.map(<[u8]>::to_vec))
        .collect()
}

struct Algorithm {
    id: u16,
    digest_size: u16,
}

struct Event<'a> {
    pcr: u32,
    kind: u32,
    sha256: Option<&'a [u8]>,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// The first event is in the old format, and lists the algorithms of the others.
    fn header(&mut self) -> Option<Vec<Algorithm>> {
        let _pcr_kind_and_sha1 = self.take(4 + 4 + 20)?;
        let mut header = Reader(self.data()?.strip_prefix(b"Spec ID Event03\0")?);
        let _class_and_version = header.take(4 + 4)?;
        (0..header.u32()?).map(|_| Some(Algorithm { id: header.u16()?, digest_size: header.u16()? })).collect()
    }

    fn event(&mut self, algorithms: &[Algorithm]) -> Option<Event<'a>> {
        let mut event = Event { pcr: self.u32()?, kind: self.u32()?, sha256: None };
        for _ in 0..self.u32()? {
            let id = self.u16()?;
            let digest = self.take(algorithms.iter().find(|algorithm| algorithm.id == id)?.digest_size.into())?;
            if id == TpmAlgId::Sha256 as u16 && digest.len() == 32 {
                event.sha256 = Some(digest);
            }
        }
        self.data()?;
        Some(event)
    }

    fn data(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()?;
        self.take(length.try_into().ok()?)
    }

    fn u16(&mut self) -> Option<u16> {
        Some(u16::from_le_bytes(self.take(2)?.try_into().ok()?))
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.take(4)?.try_into().ok()?))
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }
}
