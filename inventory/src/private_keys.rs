//! Finds private keys, which a generation would store unencrypted.

use crate::problem::Position;

pub const ADVICE: &str = "a private key, which would be stored unencrypted; declare it under `secrets`, give it to \
                          `muster secret set NAME`, and write `secret: NAME`";

/// No armour is longer between its first line and its key.
const HEADER_BYTES: usize = 512;
/// No line of a key is shorter, but for its last.
const LINE_BYTES: usize = 40;

/// Where each starts. A script that only names the armour, or a template that puts a secret in it, holds none.
pub fn find(text: &str) -> impl Iterator<Item = Position> {
    let armoured = text.match_indices("-----BEGIN ").filter(|(start, begin)| {
        let rest = &text.as_bytes()[start + begin.len()..];
        let head = String::from_utf8_lossy(&rest[..rest.len().min(HEADER_BYTES)]);
        let mut parts = head.split("-----");
        parts.next().is_some_and(|label| label.contains("PRIVATE KEY")) && parts.next().is_some_and(has_base64_line)
    });
    let putty = text.match_indices("Private-Lines: ").filter(|(start, _)| starts_with_key(&text[*start..]));
    let age = text.match_indices("AGE-SECRET-KEY-1").filter(|(start, _)| starts_with_key(&text[*start..]));
    // Each position takes a pass over the text.
    armoured.chain(putty).chain(age).take(20).map(|(start, _)| Position::after(&text[..start]))
}

/// A program may carry a sample key, and could not be made a secret.
pub fn in_file(text: &str) -> Option<Position> {
    if text.contains('\0') { None } else { find(text).next() }
}

fn starts_with_key(text: &str) -> bool {
    has_base64_line(&text.chars().take(2 * LINE_BYTES).collect::<String>())
}

fn has_base64_line(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c)).any(|run| run.len() >= LINE_BYTES)
}
