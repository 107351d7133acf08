//! Under SELinux, lets sshd read the keys in each home, wherever that really lies.

use std::{collections::BTreeSet, fs};

use anyhow::Result;
use muster_proto::{Spec, spec::Source};

use super::tree;
use crate::{
    host::{Command, Host, mounts, selinux},
    plan::{Context, Plan, parent},
    steps::fingerprint,
};

pub const ITEM: &str = "home labels";
const USUAL: &str = "/home";
/// Accounts below it belong to services, whose homes have labels of their own.
const FIRST_UID: u32 = 1000;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Boolean(&'static str),
    /// A local directory that holds homes.
    Homes(String),
    Home(String),
}

fn needs(spec: &Spec) -> BTreeSet<Need> {
    let mut roots = vec![USUAL.to_owned()];
    roots.extend(spec.admin.as_ref().map(|admin| parent(&admin.home()).to_owned()));
    roots.extend(spec.directory.as_ref().map(|directory| root_of(directory.home.as_str())));
    roots.extend(spec.mounts.iter().filter(|(_, mount)| mount.homes).map(|(point, _)| point.to_string()));
    roots.extend(spec.exports.iter().filter(|(_, export)| export.homes).map(|(path, _)| path.to_string()));
    let homes = spec.users.values().filter(|user| user.uid >= FIRST_UID).map(|user| user.home.as_str());
    let homes: Vec<_> = homes.filter(|home| !roots.iter().any(|root| root == parent(home))).collect();

    let need = |path: &str, local: fn(String) -> Need| match tree::origin(spec, path) {
        (_, Some(Source::Nfs(_) | Source::Lustre(_))) => Some(Need::Boolean("use_nfs_home_dirs")),
        (_, Some(Source::Smb(_))) => Some(Need::Boolean("use_samba_home_dirs")),
        // The policy's tables cannot hold white space.
        (path, _) => (path != "/" && !path.contains(char::is_whitespace)).then(|| local(path)),
    };
    let of_roots = roots.iter().filter_map(|root| need(root, Need::Homes));
    of_roots.chain(homes.into_iter().filter_map(|home| need(home, Need::Home))).collect()
}

/// The part of a pattern such as `/data/home/%u` that all users share.
fn root_of(pattern: &str) -> String {
    parent(&format!("{}%", pattern.split('%').next().unwrap_or_default())).to_owned()
}

pub fn plan(plan: &mut Plan) -> Result<()> {
    if !plan.host.has_selinux() {
        plan.remember(None);
        return Ok(());
    }
    let mut places = Vec::new();
    for need in needs(plan.spec) {
        match need {
            Need::Boolean(name) if selinux::is_on(plan.host, name)? => {}
            Need::Boolean(name) => plan.run(selinux::turn_on(name)),
            Need::Homes(path) => places.push((path, USUAL)),
            Need::Home(path) => places.push((path, "/home/user")),
        }
    }
    // A disk that is new here brings the labels of its last machine, or none.
    let table = mounts::table(plan.host)?;
    let disk_of = |path: &str| table.iter().rfind(|it| std::path::Path::new(path).starts_with(&it.path));
    let seen: Vec<_> = places.iter().map(|(path, _)| (path, disk_of(path).map(|it| &it.path))).collect();
    let done = Some(fingerprint(&serde_json::to_string(&(seen, &plan.spec.disks))?));
    if plan.note() != done {
        for (path, model) in places {
            plan.call(format!("label {path} as {model}"), move |Context { host, .. }| label(host, &path, model));
        }
        plan.remember(done);
    }
    Ok(())
}

/// Only as deep as sshd looks, since a home may hold millions of files.
fn label(host: &Host, path: &str, model: &str) -> Result<()> {
    if selinux::should_be_labelled_as(host, path, model)? {
        selinux::add_equivalence(host, path, model)?;
    }
    selinux::open_way_to(host, path)?;
    let entries = fs::read_dir(host.rooted(path)).into_iter().flatten().flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let mut homes = vec![path.to_owned()];
    if model == USUAL {
        homes.extend(directories.filter_map(|entry| Some(format!("{path}/{}", entry.file_name().to_str()?))));
    }
    homes.retain(|home| !home.contains('\n'));
    for (options, suffix) in [("-i", ""), ("-iR", "/.ssh")] {
        let paths: String = homes.iter().map(|home| format!("{home}{suffix}\n")).collect();
        host.run(&Command::new("restorecon", [options, "-f", "-"]).input(paths))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{directory, spec};

    #[test]
    fn homes_are_followed_through_binds_to_their_disk_or_server() {
        let user = |uid, home| json!({"uid": uid, "groups": [], "home": home, "shell": "/bin/sh", "ssh_keys": [], "sudo": false});
        let mut keys = json!({
            "admin": {"user": "ops", "ssh_keys": []},
            "directory": directory(),
            "users": {"ann": user(1000, "/data/ann"), "bo": user(1001, "/home/bo"), "slurm": user(900, "/var/lib/slurm")},
            "mounts": {"/home": {"type": "bind", "source": "/mnt/a/home"}, "/mnt/a": {"type": "bind", "source": "/srv"}},
        });
        keys["directory"]["home"] = "/nfs/users/u-%u".into();
        let local =
            [Need::Homes("/nfs/users".into()), Need::Homes("/srv/home".into()), Need::Homes("/var/home".into())];
        assert_eq!(needs(&spec(keys.clone())), local.into_iter().chain([Need::Home("/data/ann".into())]).collect());

        keys["mounts"]["/mnt/a"] = json!({"type": "nfs", "source": "a:/b"});
        keys["mounts"]["/data"] = json!({"type": "smb", "source": "//a/b"});
        let booleans = ["use_nfs_home_dirs", "use_samba_home_dirs"].map(Need::Boolean);
        assert_eq!(Vec::from_iter(needs(&spec(keys)))[..2], booleans);
    }
}
