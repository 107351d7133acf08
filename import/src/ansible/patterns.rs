//! Host patterns: `web[01:20:2].example.org:2222`, `db-[a:f]`, `[2001:db8::1]:22`.

use crate::limits::{MAX_HOSTS, too_many_hosts};

const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
const LONGEST: usize = 255;

/// The names, and the port.
pub fn expand(pattern: &str) -> Result<(Vec<String>, Option<u32>), String> {
    if pattern.is_empty() || pattern.len() > LONGEST {
        return Err(format!("a host's name needs 1 to {LONGEST} characters"));
    }
    let (mut rest, port) = split_port(pattern);
    let (mut parts, mut count) = (Vec::new(), 1_usize);
    while let Some((literal, after)) = rest.split_once('[') {
        let (range, after) = after.split_once(']').ok_or("a `[` has no `]`")?;
        let items = expand_range(range)?;
        count = count.saturating_mul(items.len());
        if count > MAX_HOSTS {
            return Err(too_many_hosts());
        }
        parts.push((literal, items));
        rest = after;
    }
    let mut names = vec![String::new()];
    for (literal, items) in parts {
        names = names.iter().flat_map(|name| items.iter().map(move |item| format!("{name}{literal}{item}"))).collect();
    }
    names.iter_mut().for_each(|name| name.push_str(rest));
    // A name in quotes may hold anything for Ansible, but this is what a file of another kind looks like.
    if names[0].contains(|c: char| !c.is_alphanumeric() && !"-_.:@%/+".contains(c)) {
        return Err("this is not a host's name, which has letters, digits, `-`, `_` and `.`".into());
    }
    Ok((names, port))
}

fn split_port(pattern: &str) -> (&str, Option<u32>) {
    let split = pattern.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
    let Some((host, Ok(port))) = split.map(|(host, port)| (host, port.parse::<u32>())) else { return (pattern, None) };
    let port = (port != 0).then_some(port);
    if let Some(bracketed) = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        return (bracketed, port);
    }
    let is_ipv6 = host.split('[').any(|part| part.rsplit(']').next().is_some_and(|outside| outside.contains(':')));
    if is_ipv6 { (pattern, None) } else { (host, port) }
}

fn expand_range(range: &str) -> Result<Vec<String>, String> {
    let wrong = |why: &str| format!("the range `[{range}]` {why}");
    let (first, last, step) = match range.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, "1"),
        [first, last, step] => (first, last, step),
        _ => return Err(wrong("must read `[FIRST:LAST]` or `[FIRST:LAST:STEP]`")),
    };
    let step = step.parse::<usize>().ok().filter(|step| *step > 0).ok_or_else(|| wrong("needs a step of 1 or more"))?;
    let letter = |text: &str| LETTERS.find(text).filter(|_| text.len() == 1);
    let number = |text: &str| text.parse::<u64>().map_err(|_| wrong("must be of numbers or of single letters"));
    let items: Vec<_> = if let Some((from, to)) = letter(first).zip(letter(last)) {
        (from..=to).step_by(step).map(|index| LETTERS[index..=index].to_owned()).collect()
    } else {
        let (from, to) = (if first.is_empty() { 0 } else { number(first)? }, number(last)?);
        let width = if first.len() > 1 && first.starts_with('0') { first.len() } else { 0 };
        if width > 0 && width != last.len() {
            return Err(wrong("has ends that are padded differently"));
        }
        if to.saturating_sub(from) / step as u64 >= MAX_HOSTS as u64 {
            return Err(too_many_hosts());
        }
        (from..=to).step_by(step).map(|number| format!("{number:0width$}")).collect()
    };
    if items.is_empty() { Err(wrong("runs backwards")) } else { Ok(items) }
}
