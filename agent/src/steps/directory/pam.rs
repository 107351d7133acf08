//! Reads PAM's stacks and `nsswitch.conf`, and adds sssd to them without changing what they hold.
//!
//! The same functions take authselect's templates, whose lines may end in a condition in braces.

use anyhow::{Result, bail, ensure};

use crate::host::Host;

pub const SSS: &str = "pam_sss.so";
/// Marks the call of pam_sss that only asks whether the user is sssd's, and that refuses nobody.
pub const ASKS_ONLY: &str = "[user_unknown=1 default=ignore]";
const MKHOMEDIR: [&str; 2] = ["pam_oddjob_mkhomedir.so", "pam_mkhomedir.so"];
const ADDED: &str = "# Added by muster-agent, for the directory's users:\n";
/// As in PAM itself.
const MAX_DEPTH: usize = 16;

#[derive(Debug)]
pub struct Rule {
    /// `auth`, `account`, `password` or `session`.
    pub kind: String,
    pub control: String,
    pub module: String,
    pub arguments: String,
}

impl Rule {
    fn parse(line: &str) -> Option<Self> {
        let (kind, rest) = line.split('#').next()?.trim().split_once(char::is_whitespace)?;
        let rest = rest.trim_start();
        let end = if rest.starts_with('[') { rest.find(']')? + 1 } else { rest.find(char::is_whitespace)? };
        let (control, mut words) = (rest[..end].to_owned(), rest[end..].split_whitespace());
        let module = words.next()?;
        let module = if module.ends_with(".so") { module.rsplit('/').next()? } else { module }.to_owned();
        let kind = kind.trim_start_matches('-').to_ascii_lowercase();
        Some(Self { kind, control, module, arguments: words.collect::<Vec<_>>().join(" ") })
    }

    /// Whether sssd's answer counts here.
    pub fn is_sssd(&self, kind: &str) -> bool {
        self.kind == kind && self.module == SSS && self.control != ASKS_ONLY
    }

    pub fn makes_homes(&self) -> bool {
        MKHOMEDIR.contains(&self.module.as_str())
    }

    /// The most rules that it may skip.
    fn jump(&self) -> usize {
        let actions = self.control.trim_matches(['[', ']']).split_whitespace();
        actions.filter_map(|action| action.split_once('=')?.1.parse().ok()).max().unwrap_or(0)
    }
}

pub fn rules(text: &str) -> impl Iterator<Item = Rule> {
    text.lines().filter_map(Rule::parse)
}

/// A service's rules, with those of the files that it includes. Empty if it has no file.
pub fn stack(host: &Host, service: &str) -> Result<Vec<Rule>> {
    expand(host, service, 0)
}

fn expand(host: &Host, name: &str, depth: usize) -> Result<Vec<Rule>> {
    ensure!(depth < MAX_DEPTH, "/etc/pam.d/{name} includes itself");
    let path = if name.starts_with('/') { name.to_owned() } else { format!("/etc/pam.d/{name}") };
    let path = if host.exists(&host.resolve(&path)?) { path } else { format!("/usr/lib/pam.d/{name}") };
    let mut stack = Vec::new();
    for line in host.read_text(&path)?.lines() {
        if let ["@include", name, ..] = line.split_whitespace().collect::<Vec<_>>()[..] {
            stack.extend(expand(host, name, depth + 1)?);
        } else if let Some(rule) = Rule::parse(line) {
            if matches!(rule.control.as_str(), "include" | "substack") {
                stack.extend(expand(host, &rule.module, depth + 1)?.into_iter().filter(|own| own.kind == rule.kind));
            } else {
                stack.push(rule);
            }
        }
    }
    Ok(stack)
}

/// Adds what `system-auth` or `password-auth` lacks. The site's rules, such as faillock, apply to sssd's users too.
pub fn with_sssd(text: &str) -> Result<String> {
    let lacks = |kind| !rules(text).any(|rule| rule.is_sssd(kind));
    let mut lines: Vec<String> = text.lines().map(|line| format!("{line}\n")).collect();
    let mut add_after_unix = |kind: &str, option: &str| {
        let index = place_of_unix(text, kind)?;
        lines[index] += &format!("{ADDED}{kind} sufficient {SSS} {option}\n");
        Some(())
    };
    if lacks("auth") && add_after_unix("auth", "forward_pass").is_none() {
        bail!("Muster finds no safe place for {SSS} among its `auth` rules: add it there");
    }
    if lacks("password") {
        // Without this rule users still log in, and change their passwords elsewhere.
        add_after_unix("password", "use_authtok");
    }
    // No rule can jump over the first of its kind.
    let mut first = String::new();
    if lacks("account") {
        first += "account [success=1 default=ignore] pam_localuser.so\n";
        first += &format!("account [default=bad success=ok user_unknown=ignore] {SSS}\n");
    }
    if !rules(text).any(|rule| rule.makes_homes()) {
        first += &format!("session optional {}\n", MKHOMEDIR[0]);
    }
    if !first.is_empty() {
        let index = text.lines().position(|line| Rule::parse(line).is_some_and(|rule| rule.kind == "auth"));
        lines.insert(index.unwrap_or(lines.len()), format!("{ADDED}{first}"));
    }
    let edited = lines.concat();
    Ok(if edited.lines().count() == text.lines().count() { text.to_owned() } else { edited })
}

/// The line of pam_unix, if its failure leads to the next rule and no earlier rule jumps beyond that.
fn place_of_unix(text: &str, kind: &str) -> Option<usize> {
    let mut reach = 0_usize;
    for (index, line) in text.lines().enumerate() {
        let Some(rule) = Rule::parse(line).filter(|rule| rule.kind == kind) else { continue };
        if rule.module == "pam_unix.so" {
            return (rule.control == "sufficient" && reach <= 1 && !is_conditional(line)).then_some(index);
        }
        reach = reach.saturating_sub(usize::from(!is_conditional(line))).max(rule.jump());
    }
    None
}

fn is_conditional(line: &str) -> bool {
    condition_at(line).is_some()
}

fn condition_at(line: &str) -> Option<usize> {
    ["{include if", "{exclude if"].iter().filter_map(|start| line.find(start)).min()
}

/// Adds sssd as the last source of users and groups in `nsswitch.conf`, and of sudo's rules if asked.
pub fn with_sssd_names(text: &str, sudo: bool) -> String {
    let is_of = |line: &str, name: &str| line.trim_start().split_once(':').is_some_and(|(own, _)| own.trim() == name);
    let required = ["passwd", "group"].into_iter().chain(sudo.then_some("sudoers"));
    let mut edited = String::new();
    for line in text.split_inclusive('\n') {
        let end = line.find('#').into_iter().chain(condition_at(line)).min().unwrap_or(line.len());
        let sources = line[..end].trim_end();
        let has_sssd = sources.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word == "sss");
        if !has_sssd && required.clone().chain(["initgroups"]).any(|name| is_of(sources, name)) {
            edited += &format!("{sources} sss{}", &line[sources.len()..]);
        } else {
            edited += line;
        }
    }
    for name in required.filter(|name| !text.lines().any(|line| is_of(line, name))) {
        edited += &format!("\n{name}: files sss\n");
    }
    edited
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sandbox;

    const HARDENED: &str = "\
auth required pam_faillock.so preauth deny=3
auth sufficient pam_unix.so
auth [default=die] pam_faillock.so authfail deny=3
account required pam_unix.so
password requisite pam_pwhistory.so remember=9
password sufficient /usr/lib64/security/pam_unix.so use_authtok
";

    fn modules(text: &str, kind: &str) -> Vec<String> {
        rules(text).filter(|rule| rule.kind == kind).map(|rule| rule.module).collect()
    }

    #[test]
    fn sssd_goes_between_faillocks_rules_and_every_line_stays() {
        let edited = with_sssd(HARDENED).unwrap();
        assert_eq!(modules(&edited, "auth"), ["pam_faillock.so", "pam_unix.so", SSS, "pam_faillock.so"]);
        assert_eq!(modules(&edited, "account"), ["pam_localuser.so", SSS, "pam_unix.so"]);
        assert_eq!(modules(&edited, "password"), ["pam_pwhistory.so", "pam_unix.so", SSS]);
        assert!(HARDENED.lines().all(|line| edited.lines().any(|own| own == line)));
        assert_eq!(with_sssd(&edited).unwrap(), edited);
    }

    #[test]
    fn a_stack_whose_meaning_would_change_is_refused() {
        assert!(with_sssd("auth [default=1] pam_localuser.so\nauth sufficient pam_unix.so\n").is_ok());
        for text in [
            "auth [success=1 default=bad] pam_unix.so\nauth [default=die] pam_faillock.so authfail\n",
            "auth [success=2] pam_a.so\nauth sufficient pam_unix.so\nauth requisite pam_deny.so\n",
            "auth [success=2] pam_a.so\nauth required pam_b.so {include if \"b\"}\nauth sufficient pam_unix.so\n",
            "",
        ] {
            assert!(with_sssd(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sssd_becomes_the_last_source_of_names() {
        let text = "passwd: files # sss\ngroup: files {exclude if \"x\"}\ninitgroups: files\nhosts: dns\n";
        let edited = with_sssd_names(text, true);
        let wanted =
            "passwd: files sss # sss\ngroup: files sss {exclude if \"x\"}\ninitgroups: files sss\nhosts: dns\n";
        assert_eq!(edited, format!("{wanted}\nsudoers: files sss\n"));
        assert_eq!(with_sssd_names(&edited, true), edited);
    }

    #[test]
    fn a_stack_has_what_it_includes_and_no_comments() {
        let sandbox = Sandbox::new();
        sandbox.put("/etc/pam.d/sshd", "@include one\naccount substack two\n# auth required pam_sss.so\n");
        sandbox.put("/etc/pam.d/one", "-session optional pam_a.so\n");
        sandbox.put("/etc/pam.d/two", "auth required pam_b.so\naccount [success=ok default=bad] pam_c.so x\n");
        let found: Vec<_> = stack(&sandbox.host, "sshd").unwrap().into_iter().map(|rule| rule.module).collect();
        assert_eq!(found, ["pam_a.so", "pam_c.so"]);
        sandbox.put("/etc/pam.d/one", "@include sshd\n");
        assert!(stack(&sandbox.host, "sshd").is_err());
    }

    #[test]
    fn fuzz_pam() {
        muster_fuzz::text(&[HARDENED, "passwd: files {include if \"a\"}\n"], |text| {
            if let Ok(edited) = with_sssd(text) {
                assert!(["auth", "account"].iter().all(|kind| rules(&edited).any(|rule| rule.is_sssd(kind))));
            }
            let edited = with_sssd_names(text, true);
            assert_eq!(with_sssd_names(&edited, true), edited);
        });
    }
}
