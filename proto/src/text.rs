//! Makes text from a node or a program safe to print.

/// One line of at most `limit` characters. What could move a terminal's cursor or reorder text is spelled out.
pub fn plain_text(text: &str, limit: usize) -> String {
    let mut spelled = text.trim().chars().flat_map(|c| {
        spelled_out(if matches!(c, '\n' | '\r' | '\t' | '\u{2028}' | '\u{2029}') { ' ' } else { c }, &[])
    });
    let mut plain: String = spelled.by_ref().take(limit).collect();
    if spelled.next().is_some() {
        plain.pop();
        plain.push('…');
    }
    plain
}

/// The same for a program's whole output, whose lines and tabs stay.
pub fn plain_lines(text: &str) -> String {
    text.replace("\r\n", "\n").chars().flat_map(|c| spelled_out(c, &['\n', '\t'])).collect()
}

fn spelled_out(c: char, allowed: &[char]) -> impl Iterator<Item = char> + use<> {
    let is_hidden = c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_hidden = is_hidden && !allowed.contains(&c);
    is_hidden.then(|| c.escape_unicode()).into_iter().flatten().chain((!is_hidden).then_some(c))
}

/// Puts each secret's name in place of its value, and of each long line of a value.
pub fn without_secrets<'a>(text: &str, secrets: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> String {
    const TELLING_LINE: usize = 8;
    let mut pieces = Vec::new();
    for (name, value) in secrets {
        let value = String::from_utf8_lossy(value);
        let lines = value.lines().map(str::trim).filter(|line| line.len() >= TELLING_LINE);
        let all = lines.chain([value.trim()]).filter(|piece| !piece.is_empty());
        pieces.extend(all.map(|piece| (piece.to_owned(), name)));
    }
    pieces.sort_by_key(|(piece, _)| std::cmp::Reverse(piece.len()));
    pieces.iter().fold(text.to_owned(), |text, (piece, name)| text.replace(piece, &format!("<secret {name}>")))
}

#[cfg(test)]
mod tests {
    use super::plain_text;

    #[test]
    fn escapes_become_text_and_length_is_bounded() {
        assert_eq!(plain_text("a\x1b[2J\nb\u{202e}é\n", 80), "a\\u{1b}[2J b\\u{202e}é");
        assert_eq!(plain_text("abcde", 5), "abcde");
        assert_eq!(plain_text("abcdef", 5), "abcd…");
    }
}
