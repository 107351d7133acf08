//! TPM structures as bytes, and the hash that all of them use here.

use aws_lc_rs::digest::{self, SHA256};
use tpm2_protocol::constant::TPM_MAX_COMMAND_SIZE;
use tpm2_protocol::{TpmMarshal, TpmResult, TpmUnmarshal, TpmWriter};

pub fn encode(value: &impl TpmMarshal) -> TpmResult<Vec<u8>> {
    written(|writer| value.marshal(writer))
}

pub fn written(write: impl FnOnce(&mut TpmWriter) -> TpmResult<()>) -> TpmResult<Vec<u8>> {
    let mut buffer = [0; TPM_MAX_COMMAND_SIZE];
    let mut writer = TpmWriter::new(&mut buffer);
    write(&mut writer)?;
    let length = writer.len();
    Ok(buffer[..length].to_vec())
}

/// None if bytes are left over.
pub fn decode<T: TpmUnmarshal>(bytes: &[u8]) -> Option<T> {
    match T::unmarshal(bytes) {
        Ok((value, [])) => Some(value),
        _ => None,
    }
}

pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest::digest(&SHA256, bytes).as_ref());
    hash
}
