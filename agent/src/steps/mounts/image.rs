//! A mount that came with the image, where the spec wants its own.
//!
//! It may be in use, and a tmpfs would lose its files, so it stays where it is and Muster's is mounted over it. From
//! the next boot on, only Muster's is mounted. When the spec drops that, the image's comes back.

use std::sync::Mutex;

use anyhow::Result;

use crate::{
    host::{
        Entry, Host, mounts,
        systemd::{self, UNIT_DIRECTORY, systemctl},
    },
    plan::{Context, DISPLACED, Plan},
};

const FSTAB: &str = "/etc/fstab";

fn mounts_on(line: &[u8], path: &str) -> bool {
    let line = String::from_utf8_lossy(line);
    let point = line.split_whitespace().nth(1).filter(|_| !line.trim_start().starts_with('#'));
    point.is_some_and(|point| mounts::unescape(point).trim_end_matches('/') == path)
}

/// The table with the lines for `path` commented out, or put back.
fn edited(table: &[u8], path: &str, is_musters: bool) -> Vec<u8> {
    let edit = |line: &[u8]| match line.strip_prefix(DISPLACED.as_bytes()) {
        Some(own) if !is_musters && mounts_on(own, path) => own.to_vec(),
        None if is_musters && mounts_on(line, path) => [DISPLACED.as_bytes(), line].concat(),
        _ => line.to_vec(),
    };
    table.split_inclusive(|byte| *byte == b'\n').flat_map(edit).collect()
}

fn would_edit(host: &Host, path: &str, is_musters: bool) -> Result<bool> {
    Ok(host.read_bytes(FSTAB)?.is_some_and(|table| edited(&table, path, is_musters) != table))
}

fn has_packaged_unit(host: &Host, path: &str) -> bool {
    let name = systemd::mount_unit(path);
    let is_enabled = |units: &&str| host.exists(&format!("{units}/local-fs.target.wants/{name}"));
    host.exists(&format!("/usr/lib/systemd/system/{name}"))
        && [UNIT_DIRECTORY, "/usr/lib/systemd/system"].iter().any(is_enabled)
}

fn has_own_unit(plan: &Plan) -> bool {
    plan.context.ledger.read(|records| !records.files_of(plan.key).is_empty())
}

/// Sets aside what is mounted on the item's path, if the image mounts it at each boot. Returns whether it does.
pub fn plan_covering(plan: &mut Plan) -> Result<bool> {
    let path = plan.key.item.clone();
    let is_the_images =
        !has_own_unit(plan) && (would_edit(plan.host, &path, true)? || has_packaged_unit(plan.host, &path));
    if is_the_images {
        plan.call(format!("keep the image's mount on {path} beneath Muster's"), move |Context { host, .. }| {
            mounts::set_aside(host, &path)
        });
        plan.incomplete = true;
    }
    Ok(is_the_images)
}

/// Muster's unit overrides a line of fstab, but the boot would still fail without that mount. Returns whether systemd
/// has to be told.
pub fn plan_fstab(plan: &mut Plan, is_musters: bool) -> Result<bool> {
    let path = plan.key.item.clone();
    let changes = !plan.spec.owns_file(FSTAB) && would_edit(plan.host, &path, is_musters)?;
    if changes {
        plan.call(format!("edit {FSTAB}"), move |Context { host, .. }| {
            // Each mount has a thread of its own.
            static TURN: Mutex<()> = Mutex::new(());
            let _turn = muster_proto::lock(&TURN);
            let file = host.resolve(FSTAB)?;
            if let Some(Entry::File { content, access }) = host.read(&file)? {
                host.write(&file, &Entry::File { content: edited(&content, &path, is_musters), access })?;
            }
            host.relabel(&file)
        });
    }
    Ok(changes)
}

/// For when Muster's own mount and its unit are gone. `is_in_fstab` is the answer of [`plan_fstab`].
pub fn plan_return(plan: &mut Plan, is_in_fstab: bool) -> Result<()> {
    let path = plan.key.item.clone();
    let is_wanted_again = plan.spec.mounts.contains_key(&*path) || plan.spec.disks.contains_key(&*path);
    if mounts::is_set_aside(plan.host, &path)? {
        if !is_wanted_again {
            plan.call(format!("uncover the image's mount on {path}"), move |Context { host, .. }| {
                mounts::take_back(host, &path)
            });
        }
    } else if !is_wanted_again && (is_in_fstab || has_own_unit(plan) && has_packaged_unit(plan.host, &path)) {
        plan.run(systemctl("start --no-block", &[&systemd::mount_unit(&path)]));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_for_the_path_are_commented_out_and_they_come_back() {
        let table = b"# caf\xe9 /my\\040home\nLABEL=a\t/my\\040home/ xfs defaults\n/dev/b /my xfs defaults";
        let taken = edited(table, "/my home", true);
        assert_eq!(
            taken,
            b"# caf\xe9 /my\\040home\n#muster# LABEL=a\t/my\\040home/ xfs defaults\n/dev/b /my xfs defaults"
        );
        assert_eq!(edited(&taken, "/my home", true), taken);
        assert_eq!(edited(&taken, "/my", false), taken);
        assert_eq!(edited(&taken, "/my home", false), table);
    }
}
