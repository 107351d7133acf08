//! Sets of names as HPC sites write them: `gpu[01-16]`, `r[1-2]n[1,3,5-8]`, `login1,cpu[1-9/2]`, `n[1-9]!n4`.

use std::{
    cmp::Ordering,
    collections::{HashMap, HashSet},
    fmt::Write,
};

pub const MAX_NAMES: usize = 1_000_000;
const MAX_PATTERN_BYTES: usize = 255;
const MAX_DIGITS: usize = 19;

/// Without, in both, and in just one, as ClusterShell has them.
const OPERATORS: [char; 3] = ['!', '&', '^'];
/// Each takes a pass over the names so far.
const MAX_OPERATORS: usize = 100;

/// Each pattern, with the comma or operator before it.
fn terms(text: &str) -> impl Iterator<Item = (char, &str)> {
    let is_separator = |c: char| c == ',' || OPERATORS.contains(&c);
    let mut inside = false;
    let patterns = text.split(move |c| {
        inside = c == '[' || inside && c != ']';
        is_separator(c) && !inside
    });
    patterns.scan(0, |start, pattern| {
        let before = text[..*start].chars().next_back().unwrap_or(',');
        *start += pattern.len() + 1;
        Some((before, pattern.trim()))
    })
}

/// Splits a set into sets whose union it is. An operator acts on all that stands before it, so such a set stays whole.
pub fn split(text: &str) -> impl Iterator<Item = &str> {
    let parts =
        if text.contains(OPERATORS) { vec![text.trim()] } else { terms(text).map(|(_, pattern)| pattern).collect() };
    parts.into_iter()
}

/// Every name, in the order written, with the last range turning fastest.
pub fn expand(text: &str) -> Result<Vec<String>, String> {
    combine(text).map_err(|why| format!("{text:?} is not a nodeset: {why}"))
}

fn combine(text: &str) -> Result<Vec<String>, String> {
    let operators = text.matches(OPERATORS).count();
    if operators > MAX_OPERATORS {
        return Err(format!("it has more than {MAX_OPERATORS} operators"));
    }
    let (mut names, mut room) = (Vec::new(), MAX_NAMES);
    for (operator, pattern) in terms(text) {
        if operators > 0 && pattern.is_empty() {
            return Err("an operator needs names on both sides".into());
        }
        let mut given = expand_pattern(pattern, room)?;
        room -= given.len();
        if operator != ',' {
            let right: HashSet<_> = given.iter().cloned().collect();
            let shared: HashSet<_> = names.iter().filter(|name| right.contains(*name)).cloned().collect();
            names.retain(|name| shared.contains(name) == (operator == '&'));
            given.retain(|name| operator == '^' && !shared.contains(name));
        }
        names.extend(given);
    }
    if names.is_empty() { Err("it leaves no name".into()) } else { Ok(names) }
}

fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<String>, String> {
    let mut names = vec![String::new()];
    let mut rest = pattern;
    loop {
        let (literal, bracketed) = rest.split_once('[').map_or((rest, None), |(before, after)| (before, Some(after)));
        if literal.contains(']') {
            return Err("a `]` has no `[`".into());
        }
        if names[0].len() + literal.len() > MAX_PATTERN_BYTES {
            return Err("its names are too long".into());
        }
        names.iter_mut().for_each(|name| name.push_str(literal));
        let Some(bracketed) = bracketed else { break };
        let (ranges, after) = bracketed.split_once(']').ok_or("a `[` has no `]`")?;
        let numbers = expand_ranges(ranges, room / names.len())?;
        names = names.iter().flat_map(|name| numbers.iter().map(move |number| format!("{name}{number}"))).collect();
        rest = after;
    }
    if names.len() > room { Err(too_many()) } else { Ok(names) }
}

fn too_many() -> String {
    format!("it has more than {MAX_NAMES} names")
}

fn expand_ranges(ranges: &str, room: usize) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (span, step) = range.split_once('/').filter(|(span, _)| span.contains('-')).unwrap_or((range, "1"));
        let (first, last) = span.split_once('-').map_or((span, span), |(a, b)| (a.trim(), b.trim()));
        let number = |digits: &str| {
            let parsed = digits.parse::<u64>().ok().filter(|_| digits.len() <= MAX_DIGITS && !digits.starts_with('+'));
            parsed.ok_or_else(|| format!("`{range}` is not a number or a range such as `1-16` or `1-16/2`"))
        };
        let (from, to, width) = (number(first)?, number(last)?, first.len());
        let step = number(step.trim())?;
        if step == 0 {
            return Err(format!("`{range}` has a step of 0"));
        }
        if to < from {
            return Err(format!("`{range}` runs backwards"));
        }
        if format!("{to:0width$}") != last {
            return Err(format!("the ends of `{range}` are padded differently"));
        }
        if (to - from) / step >= (room - numbers.len()) as u64 {
            return Err(too_many());
        }
        numbers.extend((0..=(to - from) / step).map(|count| format!("{:0width$}", from + count * step)));
    }
    Ok(numbers)
}

/// Orders names as people count: `n2` before `n10`.
pub fn natural_order(a: &str, b: &str) -> Ordering {
    fn chunks(name: &str) -> impl Iterator<Item = (usize, &[u8])> {
        name.as_bytes().chunk_by(|x, y| x.is_ascii_digit() == y.is_ascii_digit()).map(|chunk| {
            if !chunk[0].is_ascii_digit() {
                return (usize::MAX, chunk);
            }
            let digits = &chunk[chunk.iter().take_while(|digit| **digit == b'0').count()..];
            (digits.len(), digits)
        })
    }
    chunks(a).cmp(chunks(b)).then_with(|| a.cmp(b))
}

/// The names as one nodeset, folded on each name's last number.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names: Vec<_> = names.into_iter().collect();
    names.sort_by(|a, b| natural_order(a, b));
    names.dedup();
    let mut groups: Vec<((&str, &str), Vec<&str>)> = Vec::new();
    let mut places = HashMap::new();
    for name in names {
        let (stem, suffix) = name.split_at(name.trim_end_matches(|c: char| !c.is_ascii_digit()).len());
        let (prefix, digits) =
            Some(crate::split_number(stem)).filter(|it| it.1.len() <= MAX_DIGITS).unwrap_or((stem, ""));
        let place = *places.entry((prefix, suffix, digits.is_empty())).or_insert_with(|| {
            groups.push(((prefix, suffix), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(digits);
    }
    let pattern = |((prefix, suffix), numbers): &((&str, &str), Vec<&str>)| match numbers.as_slice() {
        [only] => format!("{prefix}{only}{suffix}"),
        _ => format!("{prefix}[{}]{suffix}", fold_numbers(numbers)),
    };
    groups.iter().map(pattern).collect::<Vec<_>>().join(",")
}

fn fold_numbers(numbers: &[&str]) -> String {
    let mut ranges: Vec<(&str, &str)> = Vec::new();
    for digits in numbers {
        let continues = |first: &str, last: &str| {
            let next = last.parse::<u64>().ok().and_then(|number| number.checked_add(1));
            next.is_some_and(|next| format!("{next:0width$}", width = first.len()) == *digits)
        };
        match ranges.last_mut() {
            Some((first, last)) if continues(first, last) => *last = digits,
            _ => ranges.push((digits, digits)),
        }
    }
    let mut text = String::new();
    for (first, last) in ranges {
        let _ = if first == last { write!(text, "{first},") } else { write!(text, "{first}-{last},") };
    }
    text.pop();
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_in_the_order_written() {
        assert_eq!(expand("r[1-2]n[1,5-6]").unwrap(), ["r1n1", "r1n5", "r1n6", "r2n1", "r2n5", "r2n6"]);
        assert_eq!(expand("a, gpu[09-10]-ib").unwrap(), ["a", "gpu09-ib", "gpu10-ib"]);
        assert_eq!(expand("n[9-10]").unwrap(), ["n9", "n10"]);
        assert_eq!(expand("n[01-10/4,12]").unwrap(), ["n01", "n05", "n09", "n12"]);
        assert_eq!(expand("a,n[1-3]!n2,b!a").unwrap(), ["n1", "n3", "b"]);
        assert_eq!([split("a,n[1,2]").count(), split("a,b!a").count()], [2, 1]);
    }

    #[test]
    fn says_what_is_wrong() {
        for (text, why) in [
            ("n[1-", "has no `]`"),
            ("n1]", "has no `[`"),
            ("n[]", "not a number"),
            ("n[1:4]", "not a number"),
            ("n[1/2]", "not a number"),
            ("n[1-4/0]", "a step of 0"),
            ("n1!", "both sides"),
            ("n1&n2", "leaves no name"),
            ("n[4-1]", "backwards"),
            ("n[1-010]", "padded differently"),
            ("n[0-9999999999999999999]", "more than"),
            ("a[1-2000]b[1-2000]", "more than"),
        ] {
            assert!(expand(text).unwrap_err().contains(why), "{text}");
        }
    }

    #[test]
    fn folds_what_it_expands() {
        for text in [
            "cpu[001-100,102],login1,nfs",
            "n[8-12]-ib",
            "r1n[1-2],r2n[1-2]",
            "n,n[01,1-2]",
            "[007-008]",
            "n1,n10000000000000000000",
        ] {
            let names = expand(text).unwrap();
            assert_eq!(fold(names.iter().rev().map(String::as_str)), text);
        }
    }
}
