//! Lines of `authorized_keys`, as sshd(8) reads them. It skips a line that it cannot read, which locks its owner out.

use muster_proto::Line;
use ssh_key::PublicKey;

use crate::{edition::Edition, reader::Read, spelling, yaml::Yaml};

/// Each may also have `no-` before it.
const SWITCHES: [&str; 7] =
    ["agent-forwarding", "port-forwarding", "pty", "touch-required", "user-rc", "verify-required", "x11-forwarding"];
const FLAGS: [&str; 2] = ["cert-authority", "restrict"];
const WITH_VALUE: [&str; 8] =
    ["command", "environment", "expiry-time", "from", "permitlisten", "permitopen", "principals", "tunnel"];

pub fn read_key(r: &impl Read, yaml: &Yaml) -> Option<Line> {
    let text = r.text(yaml)?;
    if text.contains("PRIVATE KEY") {
        return r.fail(yaml.at, "this is a private key; give the line from its `.pub` file");
    }
    if text.ends_with(".pub") && !text.contains(' ') {
        return r.fail(yaml.at, "give the key itself: the line that this file holds");
    }
    let line: Line = r.parse_text(yaml.at, text.replace('\t', " ").trim())?;
    match check_authorized_key(line.as_str()) {
        Ok(()) => Some(line),
        // A stored line has passed the check of its day.
        Err(_) if r.edition() < Edition::Second => Some(line),
        Err(error) => r.fail(yaml.at, format!("this is not an SSH public key as `authorized_keys` holds it: {error}")),
    }
}

pub fn check_authorized_key(line: &str) -> Result<(), String> {
    let Err(as_bare_key) = check_key(line) else { return Ok(()) };
    let (options, rest) = split_options(line.trim_start())?;
    let is_key_type = |word: &&str| ["ssh-", "ecdsa-", "sk-"].iter().any(|start| word.starts_with(start));
    if options.first().is_some_and(is_key_type) {
        return Err(as_bare_key);
    }
    check_key(rest)?;
    options.into_iter().filter(|option| !option.is_empty()).try_for_each(check_option)
}

fn check_key(text: &str) -> Result<(), String> {
    let type_and_key: Vec<_> = text.split_ascii_whitespace().take(2).collect();
    PublicKey::from_openssh(&type_and_key.join(" ")).map(drop).map_err(|error| error.to_string())
}

/// The options end at the first blank outside double quotes.
fn split_options(line: &str) -> Result<(Vec<&str>, &str), String> {
    let (mut options, mut start, mut is_quoted) = (Vec::new(), 0, false);
    for (index, c) in line.char_indices() {
        match c {
            '"' if !line[..index].ends_with('\\') => is_quoted = !is_quoted,
            ',' | ' ' | '\t' if !is_quoted => {
                options.push(&line[start..index]);
                start = index + 1;
                if c != ',' {
                    return Ok((options, &line[start..]));
                }
            }
            _ => {}
        }
    }
    Err(if is_quoted { "a `\"` is never closed" } else { "it needs a type, a space and the key" }.into())
}

fn check_option(option: &str) -> Result<(), String> {
    let (name, value) = option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
    let name = name.to_ascii_lowercase();
    let is_flag = FLAGS.contains(&&*name) || SWITCHES.contains(&name.strip_prefix("no-").unwrap_or(&name));
    let is_one_string = |value: &str| {
        let inner = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        inner.is_some_and(|inner| !inner.replace("\\\"", "").contains('"'))
    };
    if WITH_VALUE.contains(&&*name) {
        if !value.is_some_and(is_one_string) {
            return Err(format!("write `{name}=\"…\"`, with double quotes"));
        }
    } else if !is_flag {
        let negated = SWITCHES.map(|switch| format!("no-{switch}"));
        let known = SWITCHES.into_iter().chain(FLAGS).chain(WITH_VALUE).chain(negated.iter().map(String::as_str));
        return Err(format!("sshd has no option `{name}`{}", spelling::hint(&name, known)));
    } else if value.is_some() {
        return Err(format!("`{name}` takes no value"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::check_authorized_key;
    use crate::tests::KEY;

    #[test]
    fn fuzz_authorized_keys() {
        muster_fuzz::text(&[&format!(r#"no-pty,command="echo \"a, b\"" {KEY} é"#)], |line| {
            assert!(check_authorized_key(line).is_err() || line.contains(" AAAA") || line.contains(char::is_control));
        });
    }
}
