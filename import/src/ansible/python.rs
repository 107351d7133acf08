//! The two pieces of Python that shape an INI inventory's values: `shlex.split` and `ast.literal_eval`.

use serde_json::{Map, Value};

use crate::limits::MAX_DEPTH;

/// Unlike a shell, and the crates that copy one, Python starts a comment at a `#` within a word.
pub fn split_words(line: &str) -> Result<Vec<String>, String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, '#') => break,
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, '"' | '\'') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (Some(open), _) if c == open => quote = None,
            (None | Some('"'), '\\') => {
                let escaped = chars.next().ok_or("the line ends with a `\\`")?;
                let stays = quote.is_some() && !matches!(escaped, '"' | '\\');
                word.get_or_insert_default().extend(stays.then_some('\\').into_iter().chain([escaped]));
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    if quote.is_some() {
        return Err("a quote is not closed".into());
    }
    words.extend(word);
    Ok(words)
}

/// What Python would not take for a literal is text, and so is what JSON cannot hold, such as a set.
pub fn literal_or_text(text: &str) -> Result<Value, String> {
    let mut parser = Parser { rest: text, depth: 0 };
    let value = parser.tuple(None);
    if parser.depth > MAX_DEPTH {
        return Err(format!("this is nested more than {MAX_DEPTH} deep"));
    }
    Ok(value.unwrap_or_else(|| text.into()))
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl Parser<'_> {
    /// With `None`, the end of the text or a comment.
    fn eat(&mut self, wanted: Option<char>) -> bool {
        self.rest = self.rest.trim_start_matches([' ', '\t']);
        let Some(wanted) = wanted else { return self.rest.is_empty() || self.rest.starts_with('#') };
        self.rest.strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }

    /// Also says whether a comma came last.
    fn sequence<T>(&mut self, end: Option<char>, item: fn(&mut Self) -> Option<T>) -> Option<(Vec<T>, bool)> {
        let (mut items, mut has_comma) = (Vec::new(), true);
        while !self.eat(end) {
            has_comma.then_some(())?;
            items.push(item(self)?);
            has_comma = self.eat(Some(','));
        }
        Some((items, has_comma))
    }

    fn tuple(&mut self, end: Option<char>) -> Option<Value> {
        match self.sequence(end, Self::value)? {
            (items, _) if items.is_empty() && end.is_none() => None,
            (mut items, false) if items.len() == 1 => items.pop(),
            (items, _) => Some(items.into()),
        }
    }

    fn value(&mut self) -> Option<Value> {
        self.depth += 1;
        let value = if self.depth > MAX_DEPTH {
            return None;
        } else if self.eat(Some('[')) {
            self.sequence(Some(']'), Self::value)?.0.into()
        } else if self.eat(Some('(')) {
            self.tuple(Some(')'))?
        } else if self.eat(Some('{')) {
            Map::from_iter(self.sequence(Some('}'), Self::entry)?.0).into()
        } else if self.string_prefix().is_some() {
            let mut text = String::new();
            while let Some(prefix) = self.string_prefix() {
                text += &self.string(prefix)?;
            }
            text.into()
        } else {
            self.word()?
        };
        self.depth -= 1;
        Some(value)
    }

    fn entry(&mut self) -> Option<(String, Value)> {
        let key = match self.value()? {
            Value::String(key) => key,
            Value::Array(_) | Value::Object(_) => return None,
            other => other.to_string(),
        };
        self.eat(Some(':')).then(|| Some((key, self.value()?)))?
    }

    fn string_prefix(&mut self) -> Option<&'static str> {
        self.eat(None);
        let opens = |prefix: &&str| self.rest.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(['"', '\'']));
        ["", "r", "R", "u", "U", "b", "B"].into_iter().find(opens)
    }

    fn string(&mut self, prefix: &str) -> Option<String> {
        let opened = &self.rest[prefix.len()..];
        let quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| opened.starts_with(quote))?;
        let (mut chars, mut text) = (opened[quote.len()..].chars(), String::new());
        while !chars.as_str().starts_with(quote) {
            match chars.next()? {
                '\\' if prefix.eq_ignore_ascii_case("r") => text.extend(['\\', chars.next()?]),
                '\\' => text.push(unescape(&mut chars)?),
                c => text.push(c),
            }
        }
        self.rest = &chars.as_str()[quote.len()..];
        Some(text)
    }

    fn word(&mut self) -> Option<Value> {
        let sign = if self.eat(Some('-')) {
            "-"
        } else if self.eat(Some('+')) {
            "+"
        } else {
            ""
        };
        self.eat(None);
        let length = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"._+-".contains(c));
        let (word, rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
        self.rest = rest;
        match (sign, word) {
            ("", "True") => Some(true.into()),
            ("", "False") => Some(false.into()),
            ("", "None") => Some(Value::Null),
            _ => number(sign, &word.to_ascii_lowercase()),
        }
    }
}

fn unescape(chars: &mut std::str::Chars<'_>) -> Option<char> {
    let rest = chars.as_str();
    let octal = rest.bytes().take(3).take_while(|byte| (b'0'..=b'7').contains(byte)).count();
    let (digits, radix) = match rest.chars().next()? {
        'x' => (1..3, 16),
        'u' => (1..5, 16),
        'U' => (1..9, 16),
        _ if octal > 0 => (0..octal, 8),
        c => {
            // Before any other character, the backslash stays.
            let Some(index) = "\\'\"abfnrtv".find(c) else { return Some('\\') };
            chars.next();
            return "\\'\"\x07\x08\x0c\n\r\t\x0b".chars().nth(index);
        }
    };
    *chars = rest.get(digits.end..)?.chars();
    char::from_u32(u32::from_str_radix(rest.get(digits)?, radix).ok()?)
}

fn number(sign: &str, word: &str) -> Option<Value> {
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|(prefix, _)| word.starts_with(prefix));
    let (digits, radix) =
        prefixed.map_or((word, 10), |(_, radix)| (word[2..].strip_prefix('_').unwrap_or(&word[2..]), radix));
    let is_digit = |c: char| c.is_digit(radix);
    let mut around_underscores = digits.match_indices('_').map(|(at, _)| (&digits[..at], &digits[at + 1..]));
    if !around_underscores.all(|(before, after)| before.ends_with(is_digit) && after.starts_with(is_digit)) {
        return None;
    }
    let digits = digits.replace('_', "");
    if digits.chars().all(is_digit) {
        let number = i64::from_str_radix(&format!("{sign}{digits}"), radix).ok()?;
        return (radix != 10 || number == 0 || !digits.starts_with('0')).then(|| number.into());
    }
    let is_decimal = radix == 10 && digits.starts_with(|c: char| c.is_ascii_digit() || c == '.');
    format!("{sign}{digits}").parse::<f64>().ok().filter(|number| is_decimal && number.is_finite()).map(Value::from)
}
