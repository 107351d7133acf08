//! From a mount of the spec to the text of its units.

use anyhow::Result;
use muster_proto::{
    Spec,
    spec::{Mount, Source},
};

use super::{
    clients, smb, tree,
    unit::{self, Unit},
};
use crate::{
    host::systemd,
    plan::{Plan, parent},
};

pub fn options(spec: &Spec, path: &str, mount: &Mount) -> String {
    let mut options: Vec<String> = mount.options.iter().map(ToString::to_string).collect();
    let names_an_account = ["credentials", "cred", "sec", "guest"].iter().any(|name| mount.option(name).is_some());
    match mount.source {
        Source::Smb(_) if mount.credentials.is_some() => {
            options.push(format!("credentials={}", smb::credentials_file(path)));
        }
        // Otherwise mount.cifs would wait for a password at the console.
        Source::Smb(_) if !names_an_account => options.push("guest".into()),
        Source::Bind(_) if mount.option("rbind").is_none() => options.push("bind".into()),
        _ => {}
    }
    // With `nofail`, neither the boot nor logins wait for a server that is down.
    if tree::is_remote(spec, path) {
        options.push("_netdev,nofail".into());
    } else if tree::is_ephemeral(spec, path) {
        options.push("nofail".into());
    }
    options.join(",")
}

pub fn unit(spec: &Spec, path: &str, mount: &Mount) -> Unit {
    // A shutdown waits this long for each dead server. Lustre and CVMFS try several servers in turn.
    let (kind, seconds) = match mount.source {
        Source::Nfs(_) => ("nfs", 45),
        Source::Smb(_) => ("cifs", 45),
        Source::Lustre(_) => ("lustre", 180),
        Source::Cvmfs(_) => ("cvmfs", 180),
        Source::Bind(_) => ("none", 45),
        Source::Tmpfs => ("tmpfs", 45),
    };
    let mut after: Vec<_> = clients::cvmfs_configuration(spec, mount).map(systemd::mount_unit).collect();
    after.extend(mount.source.server().map(|_| "nss-lookup.target".to_owned()));
    after.extend(matches!(mount.source, Source::Lustre(_)).then(|| "lnet.service".to_owned()));
    let (what, options) = (mount.source.to_string(), options(spec, path, mount));
    Unit {
        what,
        path: path.into(),
        kind: kind.into(),
        options,
        after: after.join(" "),
        seconds,
        is_on_demand: mount.automount,
    }
}

pub fn plan_units(plan: &mut Plan, mount: &Mount) -> Result<()> {
    let path = plan.key.item.as_str();
    let text = unit(plan.spec, path, mount).text()?;
    let target = if tree::is_remote(plan.spec, path) { "remote-fs.target" } else { "local-fs.target" };
    if !mount.automount {
        return plan.unit(&systemd::mount_unit(path), &text, target);
    }
    plan.config(&format!("{}/{}", crate::host::systemd::UNIT_DIRECTORY, systemd::mount_unit(path)), &text)?;
    // By default it would come before local-fs.target, which a mount point on a server's share cannot.
    let order = "[Unit]\nDefaultDependencies=no\nConflicts=umount.target\nBefore=umount.target\n\n";
    let order = if tree::is_remote(plan.spec, parent(path)) { order } else { "" };
    plan.unit(&systemd::automount_unit(path), &format!("{order}[Automount]\nWhere={}\n", unit::value(path)?), target)
}
