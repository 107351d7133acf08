//! What PAM's and NSS's files need, and how one of the site's own is edited in place.

use anyhow::{Context as _, Result, bail, ensure};
use muster_proto::spec::{Directory, Provider};

use super::{access, pam};
use crate::{
    host::Entry,
    plan::{Block, Plan, Position, Undo},
};

/// The shared stacks of RHEL's layout. The first two take passwords.
pub const STACKS: [&str; 5] = ["system-auth", "password-auth", "fingerprint-auth", "smartcard-auth", "switchable-auth"];

#[derive(Clone, Copy)]
pub struct Wanted {
    pub group_rules: bool,
    /// Whether sudo's rules come from sssd too.
    pub sudo: bool,
}

impl Wanted {
    pub fn by(directory: &Directory) -> Self {
        let sudo = matches!(directory.provider, Provider::Freeipa(_));
        Self { group_rules: access::needs_group_rules(directory), sudo }
    }

    /// The text of one of the files that authselect knows, with sssd in it.
    pub fn with_sssd(self, name: &str, text: &str) -> Result<String> {
        match name {
            "nsswitch.conf" => Ok(pam::with_sssd_names(text, self.sudo)),
            _ if STACKS[..2].contains(&name) => pam::with_sssd(text),
            _ => Ok(text.to_owned()),
        }
    }

    /// Whether a file with this text must get the check of the groups.
    pub fn has_group_rules_in(self, text: &str) -> bool {
        self.group_rules && pam::rules(text).any(|rule| rule.is_sssd("account"))
    }
}

/// Edits a file of the site's in place. sssd's own rules stay for good, as they do when a package adds them.
pub fn plan_file(plan: &mut Plan, path: &str, wanted: Wanted) -> Result<()> {
    let (name, target) = (path.rsplit('/').next().unwrap_or(path), plan.host.resolve(path)?);
    let Some(Entry::File { content, access }) = plan.host.read(&target)? else { bail!("{path} is missing") };
    let text = String::from_utf8_lossy(&content);
    let edited = wanted.with_sssd(name, &text).with_context(|| path.to_owned())?;
    if edited != text {
        ensure!(str::from_utf8(&content).is_ok(), "{path} is not UTF-8: add sssd to it");
        plan.file(&target, edited, access, Undo::Never)
    } else if wanted.has_group_rules_in(&text) {
        plan.block(path, &Block { text: &access::group_rules(), position: Position::Top, displaces: &|_| false })
    } else {
        Ok(())
    }
}
