//! Zstandard, in one frame. Given an earlier version of the same bytes, the frame holds only what has changed.

use zstd_safe::{CCtx, CParameter, DCtx};

const LEVEL: i32 = 3;
/// Far above what an inventory can give. It keeps a damaged frame from claiming all memory.
const MAX_BYTES: usize = 1 << 30;
/// Up to this size, the ordinary search remembers all of an earlier version.
const SHORT_BYTES: usize = 32 << 10;

#[derive(Debug, thiserror::Error)]
#[error("Zstandard: {0}")]
pub struct Error(&'static str);

fn error(code: usize) -> Error {
    Error(zstd_safe::get_error_name(code))
}

/// `earlier` may be empty.
pub fn compress(bytes: &[u8], earlier: &[u8]) -> Result<Vec<u8>, Error> {
    let mut context = CCtx::create();
    context.set_parameter(CParameter::CompressionLevel(LEVEL)).map_err(error)?;
    if earlier.len() > SHORT_BYTES {
        let window = (earlier.len() + bytes.len()).next_power_of_two().ilog2();
        context.set_parameter(CParameter::WindowLog(window)).map_err(error)?;
        context.set_parameter(CParameter::EnableLongDistanceMatching(true)).map_err(error)?;
    }
    context.ref_prefix(earlier).map_err(error)?;
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
    context.compress2(&mut frame, bytes).map_err(error)?;
    frame.shrink_to_fit();
    Ok(frame)
}

/// `earlier` is what `compress` was given.
pub fn decompress(frame: &[u8], earlier: &[u8]) -> Result<Vec<u8>, Error> {
    decompress_up_to(MAX_BYTES, frame, earlier)
}

pub fn decompress_up_to(limit: usize, frame: &[u8], earlier: &[u8]) -> Result<Vec<u8>, Error> {
    let size = zstd_safe::get_frame_content_size(frame).ok().flatten().filter(|size| *size <= limit as u64);
    let mut bytes = Vec::with_capacity(size.ok_or(Error("the frame is damaged or too large"))? as usize);
    let mut context = DCtx::create();
    context.ref_prefix(earlier).map_err(error)?;
    context.decompress(&mut bytes, frame).map_err(error)?;
    Ok(bytes)
}
