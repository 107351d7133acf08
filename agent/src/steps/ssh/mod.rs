//! sshd's host keys and settings.

mod admission;
pub(super) mod daemon;
pub(super) mod login;
mod port;
mod trust;

use std::{net::Ipv4Addr, panic, thread, time::Duration};

use anyhow::{Result, ensure};
use muster_proto::{Spec, StepName, spec::Admin, v1::HostKey};

use super::{Step, accounts::admin, directory::hosted, firewall::ufw, one_item_if, package_unless_present};
use crate::{
    host::{
        Access, attribute,
        sshd::{Effective, Setting},
    },
    plan::{Block, Context, DISPLACED, Plan, Position, Undo, parent},
};

pub const STEP: Step = Step {
    packages: |context, _, family| {
        [package_unless_present(context, "sshd", "openssh-server"), trust::packages(context, family)].concat()
    },
    works_in_sandbox: true,
    ..Step::new(StepName::Ssh, |_| one_item_if(true), plan)
};

const CONFIG: &str = "/etc/ssh/sshd_config";
/// sshd keeps the first value that it reads, so this sorts before cloud-init's `50-cloud-init.conf`.
const DROP_IN: &str = "/etc/ssh/sshd_config.d/00-muster.conf";
const DROP_INS: &str = "/etc/ssh/sshd_config.d/*.conf";
const ADMIN_KEYS: &str = "/etc/ssh/muster_admin_keys";
const BETWEEN_KEYS: Duration = Duration::from_secs(1);

fn plan(plan: &mut Plan) -> Result<()> {
    let has_new_keys = plan.changes_files(plan_keys)?;
    if plan.host.is_sandbox() {
        return Ok(());
    }
    plan.take_login_turn();
    let mut moving = port::Move::default();
    let has_new_settings = plan.changes_files(|plan| {
        plan_settings(plan)?;
        port::plan(plan).map(|planned| moving = planned)
    })?;
    // sshd reads these at each login.
    let has_new_lists = plan.changes_files(|plan| plan_admin_keys(plan).and_then(|()| trust::plan(plan)))?;
    let drops_files = plan.changes_files(|plan| plan.finish_files().map(drop))?;

    plan.guard(|context| {
        // Side by side, since every service waits for this.
        thread::scope(|scope| {
            let for_users = thread::Builder::new().spawn_scoped(scope, || verify_for_users(context))?;
            admission::admin_settings(context)?.verify(&settings(context))?;
            for_users.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
        })?;
        trust::verify(context)
    });
    // A restart turns callers away for a moment, which a rotation of the keys must not.
    let needs_restart = has_new_settings || drops_files || plan.is_owed() || moving.reloads_firewalld;
    let restarts = needs_restart || (has_new_keys || has_new_lists) && !daemon::plan_gentle_change(plan)?;
    if restarts {
        daemon::plan_restart(plan, moving.port, moving.reloads_firewalld)?;
    }
    daemon::plan_running(plan, restarts)?;
    moving.stale.into_iter().for_each(|port| plan.run(ufw::withdraw_ssh(port)));
    Ok(())
}

/// Outside its home, so that no mount can hide them and no label can keep sshd from them.
fn plan_admin_keys(plan: &mut Plan) -> Result<()> {
    let Some(admin) = &plan.spec.admin else { return Ok(()) };
    let own = plan.context.desired.assignment().host_keys.iter();
    let for_tests: String = own.map(|key| login::authorized_line(&key.public_key)).collect();
    plan.config_unkept(ADMIN_KEYS, &(admin::keys(admin) + &for_tests))
}

/// The `Match` sections, which end Muster's settings.
fn sections(spec: &Spec) -> String {
    let of_admin =
        |admin: &Admin| format!("Match User {}\n  AuthorizedKeysFile {ADMIN_KEYS} .ssh/authorized_keys\n", admin.user);
    // A section overrides the command line, on which EC2 Instance Connect names a program of its own.
    let lines: String = hosted::sshd_settings(spec).iter().map(|(name, value)| format!("  {name} {value}\n")).collect();
    let but_admin = spec.admin.as_ref().map(|admin| format!(",!{}", admin.user)).unwrap_or_default();
    let of_directory = if lines.is_empty() { lines } else { format!("Match User *,!root{but_admin}\n{lines}") };
    spec.admin.as_ref().map(of_admin).unwrap_or_default() + &of_directory + &trust::sshd_section(spec)
}

/// The admin's own section hides these settings.
fn verify_for_users(context: &Context) -> Result<()> {
    let spec = &context.desired.spec;
    let settings = Vec::from_iter(super::accounts::sshd_setting(spec).into_iter().chain(hosted::sshd_settings(spec)));
    if settings.is_empty() {
        return Ok(());
    }
    Effective::for_login(&context.host, "nobody", Ipv4Addr::LOCALHOST.into())?.verify(&settings)
}

/// For a file of the inventory's that sshd reads. It may not override what held before.
pub fn plan_tested_change(plan: &mut Plan) -> Result<()> {
    plan.take_login_turn();
    let before = admission::admin_settings(plan.context).ok();
    let mut held = settings(plan.context);
    held.retain(|setting| before.as_ref().is_some_and(|before| before.verify(std::slice::from_ref(setting)).is_ok()));
    let held_for_users = verify_for_users(plan.context).is_ok();
    plan.guard(move |context| {
        admission::admin_settings(context)?.verify(&held)?;
        if held_for_users { verify_for_users(context) } else { Ok(()) }
    });
    daemon::plan_restart(plan, None, false)
}

pub fn is_read_by_sshd(path: &str) -> bool {
    path == CONFIG || path.starts_with("/etc/ssh/sshd_config.d/")
}

fn served_keys(context: &Context) -> impl Iterator<Item = &HostKey> {
    let fips = attribute(context.host.observed("/proc/sys/crypto/fips_enabled")) == "1";
    context.desired.assignment().host_keys.iter().filter(move |key| !(fips && key.kind == "ed25519"))
}

fn settings(context: &Context) -> Vec<Setting> {
    let spec = &context.desired.spec;
    let mut settings = vec![("PasswordAuthentication", if spec.ssh.password_login { "yes" } else { "no" }.into())];
    settings.extend((!spec.ssh.password_login).then(|| ("KbdInteractiveAuthentication", "no".into())));
    settings.extend(spec.ssh.port.map(|port| ("Port", port.to_string())));
    for key in served_keys(context) {
        settings.push(("HostKey", key_path(key)));
        settings.extend((!key.certificate.is_empty()).then(|| ("HostCertificate", key_path(key) + "-cert.pub")));
    }
    settings
}

fn plan_settings(plan: &mut Plan) -> Result<()> {
    let mut settings = settings(plan.context);
    settings.extend(super::accounts::sshd_setting(plan.spec));
    let mut text: String = settings.iter().map(|(name, value)| format!("{name} {value}\n")).collect();
    // Each further line of these adds to ours, where other keywords would yield to it.
    let displaces = |words: &[&str]| {
        let keyword = words.first().and_then(|word| word.split('=').next()).unwrap_or_default();
        settings.iter().any(|(name, _)| ["HostKey", "Port"].contains(name) && keyword.eq_ignore_ascii_case(name))
    };
    let config = plan.host.read_text(CONFIG)?;
    if reads_drop_ins_first(&config) {
        let has_port = |line: &str| line.trim_start_matches(DISPLACED).trim().to_lowercase().starts_with("port");
        if plan.spec.ssh.port.is_some() && config.lines().any(has_port) {
            plan.block(CONFIG, &Block { text: "", position: Position::Top, displaces: &displaces })?;
        }
        // What user data wrote there is not worth putting back.
        return plan.config_unkept(DROP_IN, &(text + &sections(plan.spec)));
    }
    // Before OpenSSH 8.7, challenge-response turns keyboard-interactive back on.
    if !plan.spec.ssh.password_login {
        text.push_str("ChallengeResponseAuthentication no\n");
    }
    // RHEL 8's sshd reads no drop-ins unasked. Only the inventory's are named, since the others have never counted.
    if !config.lines().any(|line| line.split_whitespace().eq(["Include", DROP_INS])) {
        let drop_ins = plan.spec.files.iter().filter(|(_, file)| !file.absent).map(|(path, _)| path.as_str());
        let drop_ins = drop_ins.filter(|path| parent(path) == parent(DROP_IN));
        text.extend(drop_ins.filter(|path| path.ends_with(".conf")).map(|path| format!("Include \"{path}\"\n")));
    }
    // Every line after a `Match` belongs to a section, where it would override ours.
    let block = Block { text: &text, position: Position::Top, displaces: &displaces };
    plan.block_and_ending(CONFIG, &block, &sections(plan.spec))
}

fn key_path(key: &HostKey) -> String {
    format!("/etc/ssh/ssh_host_{}_key", key.kind)
}

/// A key and its certificate are two files. While one pair does not match, a login in progress must find another that does.
fn plan_keys(plan: &mut Plan) -> Result<()> {
    let mut keys = plan.context.desired.assignment().host_keys.iter().peekable();
    while let Some(key) = keys.next() {
        let is_in_use = !plan.host.is_sandbox() && plan.host.exists(&(key_path(key) + "-cert.pub"));
        if plan.changes_files(|plan| plan_key(plan, key))? && is_in_use && keys.peek().is_some() {
            plan.guard(|_| {
                thread::sleep(BETWEEN_KEYS);
                Ok(())
            });
        }
    }
    Ok(())
}

/// No copy is kept of the key that it replaces, which user data gave away.
fn plan_key(plan: &mut Plan, key: &HostKey) -> Result<()> {
    ensure!(["ed25519", "ecdsa", "rsa"].contains(&key.kind.as_str()), "{:?} is not a kind of host key", key.kind);
    let (private, public) = (trust::private_key_access(plan)?, Access::root(0o644));
    for (suffix, text, access) in
        [("-cert.pub", &key.certificate, public), ("", &key.private_key, private), (".pub", &key.public_key, public)]
    {
        if !text.is_empty() {
            plan.file(&(key_path(key) + suffix), format!("{}\n", text.trim_end()), access, Undo::Remove)?;
        }
    }
    Ok(())
}

fn reads_drop_ins_first(config: &str) -> bool {
    let first = config.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    first.is_some_and(|line| line.split_whitespace().eq(["Include", DROP_INS]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drop_in_is_used_only_where_it_wins() {
        assert!(reads_drop_ins_first("# Debian\n\nInclude /etc/ssh/sshd_config.d/*.conf\nUsePAM yes\n"));
        assert!(!reads_drop_ins_first("PasswordAuthentication yes\nInclude /etc/ssh/sshd_config.d/*.conf\n"));
        assert!(!reads_drop_ins_first("HostKey /etc/ssh/ssh_host_rsa_key\n"));
    }
}
