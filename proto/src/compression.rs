//! Zstandard, in one frame. Given an earlier version of the same bytes, the frame holds only what has changed.

use zstd_safe::{CCtx, CParameter, DCtx};

const LEVEL: i32 = 3;
/// Far above what an inventory can give. It keeps a damaged frame from claiming all memory.
const MAX_BYTES: u64 = 1 << 30;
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
    let size = zstd_safe::get_frame_content_size(frame).ok().flatten().filter(|size| *size <= MAX_BYTES);
    let mut bytes = Vec::with_capacity(size.ok_or(Error("the frame's header is damaged"))? as usize);
    let mut context = DCtx::create();
    context.ref_prefix(earlier).map_err(error)?;
    context.decompress(&mut bytes, frame).map_err(error)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_more_line_costs_little_wherever_it_stands_and_however_long_the_text() {
        let named = |number: u32| format!("NodeName=cpu{number} CPUs=96 RealMemory=380000\n");
        let placed = |number: u32| format!("\"10.{}/32\",", fastrand::Rng::with_seed(number.into()).u32(..));
        for line in [&named as &dyn Fn(u32) -> String, &placed] {
            for count in [10, 500, 1500, 5000, 50_000] {
                for new in [0, count / 3, count - 1] {
                    let earlier: String = (0..count).filter(|number| *number != new).map(line).collect();
                    let later: String = (0..count).map(line).collect();
                    let frame = compress(later.as_bytes(), earlier.as_bytes()).unwrap();
                    assert!(frame.len() < 500, "line {new} of {count} takes {} bytes", frame.len());
                    assert_eq!(decompress(&frame, earlier.as_bytes()).unwrap(), later.as_bytes());
                }
            }
        }
    }
}
