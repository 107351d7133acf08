//! Judges from a quote of PCR 7 whether a machine booted with secure boot.

use tpm2_protocol::TpmResult;
use tpm2_protocol::data::{TpmAlgId, TpmlPcrSelection, TpmsPcrSelection, TpmuAttest};

use crate::error::require;
use crate::wire::sha256;
use crate::{Invalid, attestation};

/// Firmware makes about ten.
const MOST_DIGESTS: usize = 1024;
/// EFI_GLOBAL_VARIABLE, 8be4df61-93ca-11d2-aa0d-00e098032b8c.
const GLOBAL_VARIABLE: [u8; 16] =
    [0x61, 0xdf, 0xe4, 0x8b, 0xca, 0x93, 0xd2, 0x11, 0xaa, 0x0d, 0x00, 0xe0, 0x98, 0x03, 0x2b, 0x8c];
/// What firmware measures once it has measured its settings. UEFI uses the first, and SeaBIOS the second.
const SEPARATORS: [[u8; 4]; 2] = [[0; 4], [0xff; 4]];
/// What it measures instead after an error: 1, in either byte order.
const ERROR_SEPARATORS: [[u8; 4]; 2] = [[1, 0, 0, 0], [0, 0, 0, 1]];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quote {
    /// A TPMS_ATTEST.
    pub attestation: Vec<u8>,
    /// In ASN.1.
    pub signature: Vec<u8>,
    /// The SHA-256 digests of PCR 7's events, in order.
    pub digests: Vec<Vec<u8>>,
}

impl Quote {
    /// Trusts the firmware to have closed PCR 7 with a separator. If it measured nothing, root can measure anything.
    pub fn secure_boot(&self, attestation_key: &[u8; 65], nonce: &[u8]) -> Result<bool, Invalid> {
        let statement = attestation::verify(attestation_key, &self.attestation, &self.signature)?;
        let TpmuAttest::Quote(quoted) = statement.attested else {
            return Err(Invalid("the signed statement is not a quote"));
        };
        require(statement.extra_data[..] == *nonce, "the quote was made for another nonce")?;
        require(pcr_7() == Ok(quoted.pcr_select), "the quote is not of PCR 7 in the SHA-256 bank")?;

        require(self.digests.len() <= MOST_DIGESTS, "the event log is too long")?;
        let digests = self.digests.iter().map(|digest| digest[..].try_into()).collect::<Result<Vec<[u8; 32]>, _>>();
        let digests = digests.map_err(|_| Invalid("the event log has a digest that is not SHA-256"))?;
        require(quoted.pcr_digest[..] == sha256(&replay(&digests)), "the event log does not match the quoted PCR 7")?;
        Ok(shows_secure_boot(&digests))
    }
}

pub fn pcr_7() -> TpmResult<TpmlPcrSelection> {
    let mut selection = TpmlPcrSelection::new();
    selection.try_push(TpmsPcrSelection { hash: TpmAlgId::Sha256, pcr_select: [1 << 7, 0, 0][..].try_into()? })?;
    Ok(selection)
}

pub fn replay(digests: &[[u8; 32]]) -> [u8; 32] {
    digests.iter().fold([0; 32], |pcr, digest| sha256(&[pcr, *digest].concat()))
}

/// An event's type is not measured, so only digests count. Root can add any digest, but only after the firmware's.
pub fn shows_secure_boot(digests: &[[u8; 32]]) -> bool {
    let separators = SEPARATORS.map(|value| sha256(&value));
    let Some(first_separator) = digests.iter().position(|digest| separators.contains(digest)) else { return false };
    let settings = &digests[..first_separator];
    let failed = ERROR_SEPARATORS.iter().any(|value| settings.contains(&sha256(value)));

    // The variable is one byte. Where it does not exist, it is measured as empty.
    let other_values = (0..=u8::MAX).filter(|&value| value != 1).map(|value| vec![value]).chain([vec![]]);
    let contradicted =
        other_values.map(|value| sha256(&secure_boot_event(&value))).any(|other| digests.contains(&other));
    settings.contains(&sha256(&secure_boot_event(&[1]))) && !failed && !contradicted
}

/// The UEFI_VARIABLE_DATA of the TCG's PC Client Platform Firmware Profile.
pub fn secure_boot_event(value: &[u8]) -> Vec<u8> {
    const NAME: &str = "SecureBoot";
    let lengths = [NAME.len(), value.len()].map(|length| (length as u64).to_le_bytes());
    let name = Vec::from_iter(NAME.encode_utf16().flat_map(u16::to_le_bytes));
    [&GLOBAL_VARIABLE, lengths.as_flattened(), &name, value].concat()
}
