//! Directories shared over NFS, each in a file of its own in `/etc/exports.d`.

pub(super) mod groups;
mod homes;

use anyhow::{Result, ensure};
use muster_proto::{Spec, StepName, spec::Export, v1::StepState};

use super::{Step, fingerprint, mounts};
use crate::{
    engine::Outcome,
    host::{Access, Command, Family, Host, mounts::unescape, systemd},
    plan::{Context, Plan},
};

pub const STEP: Step = Step {
    packages: |_, _, family| vec![if family == Family::Debian { "nfs-kernel-server" } else { "nfs-utils" }],
    unsafe_to_interrupt: true,
    ..Step::new(StepName::Exports, items, plan)
};

const MOUNTD: &str = "nfs-mountd.service";

fn items(Context { host, desired, .. }: &Context) -> Vec<String> {
    let exports = &desired.spec.exports;
    let groups = (!exports.is_empty() && !host.is_sandbox()).then(|| groups::ITEM.to_owned());
    exports.keys().map(ToString::to_string).chain(groups).collect()
}

fn plan(plan: &mut Plan) -> Result<()> {
    let path = plan.key.item.as_str();
    if path == groups::ITEM {
        return groups::plan(plan);
    }
    let export = plan.spec.exports.get(path);
    if let Some(export) = export {
        match export.mode {
            Some(mode) => plan.directory(path, Access::mode(mode.bits()))?,
            None if plan.host.directory(path)?.is_none() => plan.directory(path, Access::mode(0o755))?,
            None => {}
        }
        if export.to.is_empty() {
            plan.outcome = Outcome::new(StepState::Ok, "not exported yet: no client's address is known");
        }
    }
    let reexport = Command::new("exportfs", ["-r"]);
    let has_homes = export.is_some_and(|export| export.homes && !export.to.is_empty());
    let homes_changed = homes::plan_files(plan, has_homes)?;
    // A line with no client would export to everyone.
    let Some(export) = export.filter(|export| !export.to.is_empty()) else {
        if plan.finish_files()? {
            plan.run(reexport);
        }
        return Ok(());
    };

    plan.config(&format!("/etc/exports.d/muster-{}.exports", fingerprint(path)), &lines(plan.spec, path, export))?;
    let changed = plan.finish_files()?;
    // Never a restart, which would stall every client for the grace period.
    plan.service("nfs-server.service", false)?;
    // The server stays active without it, and answers no new client.
    let mountd = systemd::state(plan.host, MOUNTD)?;
    if mountd.exists {
        plan.running(MOUNTD, mountd.active);
    }
    let real_path = plan.host.resolve(path)?;
    if changed || !is_exported(plan.host, &real_path)? {
        plan.run(reexport);
        plan.check(move |context| {
            ensure!(is_exported(&context.host, &real_path)?, "`exportfs -r` did not export {real_path}");
            Ok(())
        });
    }
    if has_homes { homes::plan_service(plan, homes_changed) } else { Ok(()) }
}

fn is_exported(host: &Host, path: &str) -> Result<bool> {
    let table = host.read_text("/var/lib/nfs/etab")?;
    Ok(table.lines().filter_map(|line| line.split_whitespace().next()).any(|exported| unescape(exported) == path))
}

/// Clients are written as networks, which exportfs never looks up in DNS.
fn lines(spec: &Spec, path: &str, export: &Export) -> String {
    let access = if export.read_only { "ro" } else { "rw" };
    let squash = if export.root_squash { "root_squash" } else { "no_root_squash" };
    // The server itself then refuses while the disk is not mounted, also at a boot before the agent runs.
    let guard = match mounts::point_under(spec, path) {
        None => String::new(),
        Some(point) if point == path => ",mountpoint".to_owned(),
        Some(point) => format!(",mountpoint={point}"),
    };
    let options = format!("{access},sync,no_subtree_check,{squash},fsid={}{guard}", fsid(spec, path));
    let path: String = path.bytes().map(escape).collect();
    export.to.iter().map(|network| format!("{path} {}({options})\n", network.trunc())).collect()
}

fn escape(byte: u8) -> String {
    if byte.is_ascii_graphic() && !br##"\"#"##.contains(&byte) {
        char::from(byte).into()
    } else {
        format!("\\{byte:03o}")
    }
}

/// File handles carry it, so it depends on nothing that a rebuild of the server changes.
fn fsid(spec: &Spec, path: &str) -> String {
    let mut uuid = fingerprint(&format!("{} {} {path}", spec.cluster, spec.name));
    for place in [20, 16, 12, 8] {
        uuid.insert(place, '-');
    }
    uuid
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::testing::{Sandbox, spec};

    #[test]
    fn paths_are_escaped_and_the_fsid_never_changes() {
        let export = from_value(json!({"to": ["10.0.0.7/24"], "root_squash": true, "read_only": false})).unwrap();
        assert_eq!(
            lines(&spec(json!({})), "/srv/a #1", &export),
            "/srv/a\\040\\0431 10.0.0.0/24(rw,sync,no_subtree_check,root_squash,fsid=f4212549-049a-5efa-51d4-024d85f75bf9)\n"
        );
    }

    #[test]
    fn the_server_is_told_which_disk_an_export_needs() {
        let export = json!({"to": ["10.0.0.0/24"], "root_squash": true, "read_only": false});
        let keys = json!({"disks": {"/srv": {"devices": ["/dev/disk/a"], "wait_seconds": 1}}});
        let line = |path| lines(&spec(keys.clone()), path, &from_value(export.clone()).unwrap());
        assert!(line("/srv").ends_with(",mountpoint)\n") && line("/srv/a").ends_with(",mountpoint=/srv)\n"));
        assert!(!line("/srv2").contains("mountpoint"));
    }

    #[test]
    fn nothing_is_exported_to_nobody() {
        let exports = json!({"exports": {"/srv": {"to": [], "root_squash": true, "read_only": false, "mode": "1777"}}});
        let changes = Sandbox::new().changes(exports, crate::engine::Key::new(StepName::Exports, "/srv"), plan);
        assert_eq!(changes, ["make /srv a directory of mode 1777"]);
    }

    #[test]
    fn fuzz_escapes() {
        muster_fuzz::text(&[r#"/srv/a b\040#"é"#], |path| {
            let escaped: String = path.bytes().map(escape).collect();
            assert!(!escaped.contains(char::is_whitespace) && unescape(path).chars().count() <= path.len());
            assert_eq!(unescape(&escaped), path);
        });
    }
}
