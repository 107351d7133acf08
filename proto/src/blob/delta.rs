//! The difference between two versions of a part.

use crate::{
    compression::{Error, compress, decompress},
    v1::Delta,
};

impl Delta {
    /// Most changes are in one place. Zstandard alone would spend a kilobyte before it found the rest unchanged.
    pub(super) fn between(earlier: &[u8], later: &[u8]) -> Result<Self, Error> {
        let start = earlier.iter().zip(later).take_while(|(old, new)| old == new).count();
        let (earlier, later) = (&earlier[start..], &later[start..]);
        let end = earlier.iter().rev().zip(later.iter().rev()).take_while(|(old, new)| old == new).count();
        let frame = compress(&later[..later.len() - end], &earlier[..earlier.len() - end])?;
        Ok(Self { kept_start: start as u64, kept_end: end as u64, frame })
    }

    pub(crate) fn apply(&self, earlier: &[u8]) -> Option<Vec<u8>> {
        let (start, rest) = earlier.split_at_checked(self.kept_start.try_into().ok()?)?;
        let (middle, end) = rest.split_at(rest.len().checked_sub(self.kept_end.try_into().ok()?)?);
        Some([start, &decompress(&self.frame, middle).ok()?, end].concat())
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn one_more_line_costs_little_wherever_it_stands_and_however_long_the_text() {
        let named = |number: u32| format!("NodeName=cpu{number} CPUs=96 RealMemory=380000\n");
        let placed = |number: u32| format!("\"10.{}/32\",", fastrand::Rng::with_seed(number.into()).u32(..));
        for line in [&named as &dyn Fn(u32) -> String, &placed] {
            for count in [10, 50_000] {
                for new in [0, count / 3, count - 1] {
                    let earlier: String = (0..count).filter(|number| *number != new).map(line).collect();
                    let later: String = (0..count).map(line).collect();
                    let delta = Delta::between(earlier.as_bytes(), later.as_bytes()).unwrap();
                    assert!(delta.encoded_len() < 100, "line {new} of {count} takes {} bytes", delta.encoded_len());
                    assert_eq!(delta.apply(earlier.as_bytes()).unwrap(), later.as_bytes());
                }
            }
        }
    }

    #[test]
    fn edits_at_both_ends_of_a_long_text_do_not_resend_what_lies_between() {
        let lines = |from: u64| (from..from + 50_000).map(|n| format!("{}\n", fastrand::Rng::with_seed(n).u32(..)));
        let (earlier, later): (String, String) = (lines(0).collect(), lines(1).collect());
        let delta = Delta::between(earlier.as_bytes(), later.as_bytes()).unwrap();
        assert!(delta.encoded_len() < 2000, "{} bytes", delta.encoded_len());
        assert_eq!(delta.apply(earlier.as_bytes()).unwrap(), later.as_bytes());
        assert_eq!(Delta { kept_start: u64::MAX, ..delta }.apply(earlier.as_bytes()), None);
    }
}
