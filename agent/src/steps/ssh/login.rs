//! Proves that the admin can log in and use sudo, by doing so over loopback. That takes in all that `sshd -T` cannot
//! see: labels, mounts, PAM, the account and its shell.
//!
//! The key is one of the machine's own host keys. Its line among the admin's keys works only from loopback, and for one command.

use std::{
    cell::Cell,
    fs,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    os::unix::fs::MetadataExt,
    path::Path,
    rc::Rc,
    time::Duration,
};

use anyhow::{Context as _, Result, bail};
use muster_proto::v1::StepState;

use super::{admission, key_path};
use crate::{
    engine::{Outcome, Waiting},
    host::{Command, Host, sshd},
    plan::{Context, Plan},
    steps::fingerprint,
};

/// An item of `checks`.
pub const ITEM: &str = "admin login";
/// A change in one of these may keep the admin out.
const GATES: [&str; 12] = [
    "/etc/group",
    "/etc/hosts.allow",
    "/etc/hosts.deny",
    "/etc/nologin",
    "/etc/nsswitch.conf",
    "/etc/pam.d",
    "/etc/passwd",
    "/etc/security",
    "/etc/shadow",
    "/etc/ssh",
    "/etc/sudoers",
    "/etc/sudoers.d",
];

pub fn is_gate(path: &str) -> bool {
    GATES.iter().any(|gate| Path::new(path).starts_with(gate))
}

pub fn authorized_line(public_key: &str) -> String {
    let key: Vec<_> = public_key.split_whitespace().take(2).collect();
    format!("restrict,from=\"127.0.0.1,::1\",command=\"sudo -n true\" {} muster-agent tests logins\n", key.join(" "))
}

enum Proof {
    Shown,
    /// With the reason.
    Impossible(&'static str),
}

fn prove(context: &Context) -> Result<Proof> {
    let (host, Some(admin)) = (&context.host, &context.desired.spec.admin) else {
        return Ok(Proof::Impossible("there is no admin"));
    };
    let Some(address) = sshd::addresses(host)?.into_iter().min_by_key(|address| address.is_ipv6()) else {
        return Ok(Proof::Impossible("sshd is turned off"));
    };
    if host.exists("/run/nologin") {
        bail!(Waiting::because("waits until systemd lets users log in"));
    }
    let loopback: IpAddr = if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    let target = if address.ip().is_unspecified() { loopback } else { address.ip() };
    // This also judges the admin's own keys, which the login cannot use.
    let settings = admission::admin_settings(context)?;
    let mut host_keys = Vec::new();
    for path in context.desired.assignment().host_keys.iter().map(key_path) {
        host_keys.push((host.read_text(&format!("{path}.pub"))?, path));
    }
    let Some((_, path)) = host_keys.iter().find(|(public, _)| admission::accepts_key(&settings, public)) else {
        return Ok(Proof::Impossible("sshd takes no key of the host keys' types"));
    };
    // ssh refuses a key that a group may read, as ssh-keysign's does on the RHEL family.
    let key = host.temporary(host.read_bytes(path)?.with_context(|| format!("there is no {path}"))?)?;
    let known =
        host.temporary(String::from_iter(host_keys.iter().map(|(public, _)| format!("* {}\n", public.trim()))))?;
    let options = [
        "BatchMode=yes",
        "IdentitiesOnly=yes",
        "PreferredAuthentications=publickey",
        "StrictHostKeyChecking=yes",
        "GlobalKnownHostsFile=/dev/null",
        "LogLevel=ERROR",
        &format!("UserKnownHostsFile={}", known.path()),
    ]
    .map(|option| format!("-o{option}"));
    let ssh = Command::new("ssh", ["-F", "/dev/null", "-T", "-i", key.path(), "-l", admin.user.as_str()])
        .args(options)
        .args(["-b".into(), loopback.to_string(), "-p".into(), address.port().to_string(), target.to_string()])
        .deadline(Duration::from_secs(180));
    let user = &admin.user;
    let output = host.output(&ssh).map_err(|error| anyhow::anyhow!("{user} cannot log in: {}", error.root_cause()))?;
    match output.status.code() {
        Some(0) => Ok(Proof::Shown),
        Some(255) if admission::depends_on_origin(host, user.as_str())? => {
            Ok(Proof::Impossible("the admin is let in only from elsewhere"))
        }
        Some(255) => bail!("{user} cannot log in: {}{}", output.complaint(), sshds_words(host)),
        _ => bail!("{user} logs in, but cannot run sudo: {}", output.complaint()),
    }
}

fn sshds_words(host: &Host) -> String {
    let query = Command::new("journalctl", ["--quiet", "--output=cat", "--since=-1min", "--lines=3"]);
    let _ = host.output(&Command::new("journalctl", ["--sync"]));
    let said = host.run(&query.args(["--identifier=sshd", "--identifier=sshd-session"])).unwrap_or_default();
    said.lines().map(|line| format!("; sshd: {}", muster_proto::plain_text(line, 200))).collect()
}

/// Returns a test for the end of the plan: if the admin could log in before it, that must still be so.
pub fn still_works(plan: &mut Plan) -> impl Fn(&Context) -> Result<()> + use<> {
    plan.take_login_turn();
    let worked = Rc::new(Cell::new(false));
    let before = worked.clone();
    plan.look_first(move |context| before.set(matches!(prove(context), Ok(Proof::Shown))));
    move |context| if worked.get() { prove(context).map(drop) } else { Ok(()) }
}

/// Each login is a line in the site's logs, so there is another only after a boot or a change.
pub fn plan(plan: &mut Plan) -> Result<()> {
    if plan.spec.admin.is_none() {
        plan.remember(None);
        return Ok(());
    }
    let changes = GATES.map(|gate| last_change(&plan.host.rooted(gate)));
    let occasion = (plan.host.boot_id(), &plan.context.desired.assignment().digest, changes);
    let occasion = Some(fingerprint(&serde_json::to_string(&occasion)?));
    if plan.note() != occasion {
        plan.take_login_turn();
        match prove(plan.context)? {
            Proof::Shown => plan.remember(occasion),
            Proof::Impossible(why) => plan.outcome = Outcome::new(StepState::Skipped, why),
        }
    }
    Ok(())
}

/// A new label, mode or owner counts too.
fn last_change(path: &Path) -> Option<(i64, i64)> {
    let found = fs::symlink_metadata(path).ok()?;
    let entries = found.is_dir().then(|| fs::read_dir(path)).into_iter().flatten().flatten().flatten();
    entries.filter_map(|entry| last_change(&entry.path())).chain([(found.ctime(), found.ctime_nsec())]).max()
}
