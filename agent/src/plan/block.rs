//! Muster's lines in a file that is someone else's. The rest of the file is kept byte for byte.

use crate::host::Entry;

const BEGIN: &[u8] = b"# BEGIN muster: muster-agent undoes edits between here and END";
const END: &[u8] = b"# END muster";
/// Starts each of the file's own lines that a block has commented out.
pub const DISPLACED: &str = "#muster# ";

#[derive(Clone, Copy)]
pub enum Position {
    Top,
    Bottom,
}

pub struct Block<'a> {
    /// Whole lines.
    pub text: &'a str,
    /// Where it goes in a file that does not have it yet.
    pub position: Position,
    /// Picks, by their words, the file's own lines that are commented out while the block is there.
    pub displaces: &'a dyn Fn(&[&str]) -> bool,
}

/// The file's own lines, and how many of them stand before the first block.
fn split(content: &[u8]) -> (Vec<&[u8]>, Option<usize>) {
    let mut lines: Vec<_> = content.split_inclusive(|byte| *byte == b'\n').collect();
    let mut begin = None;
    // From the last block to the first. A marker whose partner was deleted must not take the file's own lines with it.
    let mut limit = lines.len();
    while let Some(start) = lines[..limit].iter().rposition(|line| line.trim_ascii_end() == BEGIN) {
        if let Some(length) = lines[start..limit].iter().position(|line| line.trim_ascii_end() == END) {
            lines.drain(start..=start + length);
            begin = Some(start);
        }
        limit = start;
    }
    let lines: Vec<_> = lines.into_iter().map(restored).collect();
    let is_marker = |line: &&[u8]| [BEGIN, END].contains(&line.trim_ascii_end());
    let place = begin.map(|begin| lines[..begin].iter().filter(|line| !is_marker(line)).count());
    (lines.into_iter().filter(|line| !is_marker(line)).collect(), place)
}

/// Every prefix goes at once, or each run would change the file again.
fn restored(mut line: &[u8]) -> &[u8] {
    while let Some(rest) = line.strip_prefix(DISPLACED.as_bytes()) {
        line = rest;
    }
    line
}

pub(super) fn with_block(mut content: Vec<u8>, text: &str) -> Vec<u8> {
    if content.last().is_some_and(|byte| *byte != b'\n') {
        content.push(b'\n');
    }
    [&content, BEGIN, b"\n", text.as_bytes(), END, b"\n"].concat()
}

impl Block<'_> {
    /// What a file would say without Muster.
    pub fn own_text(content: &[u8]) -> String {
        String::from_utf8_lossy(&split(content).0.concat()).into_owned()
    }

    pub(super) fn put_in(&self, content: &[u8]) -> Vec<u8> {
        let (lines, place) = split(content);
        let (above, below) = lines.split_at(place.unwrap_or(match self.position {
            Position::Top => 0,
            Position::Bottom => lines.len(),
        }));
        [with_block(self.displace(above), self.text), self.displace(below)].concat()
    }

    fn displace(&self, lines: &[&[u8]]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for line in lines {
            if (self.displaces)(&String::from_utf8_lossy(line).split_whitespace().collect::<Vec<_>>()) {
                bytes.extend(DISPLACED.as_bytes());
            }
            bytes.extend(*line);
        }
        bytes
    }
}

/// Nothing, if the block was all that the file held.
pub(super) fn removed_from(entry: Entry) -> Option<Entry> {
    let Entry::File { content, access } = entry else { return Some(entry) };
    let content = split(&content).0.concat();
    (!content.is_empty()).then_some(Entry::File { content, access })
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: Block =
        Block { text: "server new\n", position: Position::Bottom, displaces: &|words| words.first() == Some(&"pool") };

    #[test]
    fn a_block_goes_in_once_and_comes_out_without_a_trace() {
        let original = b"# caf\xe9\r\npool old\nrtcsync\n";
        let mut edited = BLOCK.put_in(original);
        assert!(String::from_utf8_lossy(&edited).contains("\n#muster# pool old\nrtcsync\n# BEGIN muster"));
        edited.extend(b"added later");
        assert_eq!(BLOCK.put_in(&edited), edited);
        assert_eq!(split(&edited).0.concat(), [original.as_slice(), b"added later"].concat());
    }

    #[test]
    fn a_second_block_comes_out_too() {
        let edited = with_block(Block { position: Position::Top, ..BLOCK }.put_in(b"one\ntwo\n"), "last\n");
        assert_eq!(split(&edited), (vec![&b"one\n"[..], b"two\n"], Some(0)));
    }

    #[test]
    fn a_lone_marker_costs_no_lines() {
        for marker in [BEGIN, END] {
            let edited = BLOCK.put_in(&[b"one\n", marker, b"\ntwo\n"].concat());
            assert_eq!(split(&edited).0.concat(), b"one\ntwo\n");
        }
    }

    #[test]
    fn fuzz_blocks() {
        let sample = [b"a\n#muster# b c\n".as_slice(), BEGIN, b"\nold\n", END, b"\r\nb\nlast"].concat();
        let displaced_marker = [DISPLACED.as_bytes(), BEGIN, b"\na\n"].concat();
        muster_fuzz::bytes(&[&sample, &displaced_marker, b"#muster# #muster# a\n"], |content| {
            let block =
                Block { text: "new\n", position: Position::Bottom, displaces: &|words| words.first() == Some(&"b") };
            let once = block.put_in(content);
            assert_eq!(block.put_in(&once).escape_ascii().to_string(), once.escape_ascii().to_string());
        });
    }
}
