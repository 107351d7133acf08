//! Makes the homes that NFS clients ask for.
//!
//! A request is a directory named `UID:GID:PATH`, with `:` for each `/` of the home's path within the export. It comes
//! from a client's root, who can act as any other user already, so it is believed. It can only ever add a directory.

use std::{
    fs::{self, DirBuilder, Permissions},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::{Host, Owner};

pub const OFFICE: &str = ".muster-homes";
pub const REQUESTS: &str = ".muster-homes/requests";
pub const DRAFTS: &str = ".muster-homes/drafts";
const MAX_DEPTH: usize = 4;

/// Every request is taken away, granted or not, since systemd starts this again while one is left.
pub fn answer_requests(host: &Host, export: &Path) -> Result<()> {
    for directory in [export, &export.join(OFFICE), &export.join(DRAFTS)] {
        require_ours(directory)?;
    }
    for request in fs::read_dir(export.join(REQUESTS)).context("list the requests")? {
        let request = request?;
        match grant(host, export, &request.file_name().to_string_lossy()) {
            Ok(home) => tracing::info!("{home:?} is there"),
            Err(error) => tracing::warn!("request {:?}: {error:#}", request.file_name()),
        }
        let path = request.path();
        let removed = if request.file_type()?.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        removed.with_context(|| format!("remove {path:?}"))?;
    }
    Ok(())
}

/// No one else can then put a link in the way.
fn require_ours(directory: &Path) -> Result<()> {
    let found = fs::symlink_metadata(directory).with_context(|| format!("inspect {directory:?}"))?;
    let is_ours = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0;
    ensure!(is_ours, "{directory:?} is not a directory that only root may write");
    Ok(())
}

fn grant(host: &Host, export: &Path, request: &str) -> Result<PathBuf> {
    let fields: Vec<_> = request.split(':').collect();
    let [uid, gid, parents @ .., name] = &fields[..] else { bail!("it is not UID:GID:PATH") };
    let owner = Owner { uid: uid.parse().context("its uid")?, gid: gid.parse().context("its gid")? };
    ensure!(![owner.uid, owner.gid].iter().any(|id| [0, u32::MAX].contains(id)), "its ids are not a user's");
    let is_plain = |part: &&str| !part.is_empty() && !part.starts_with('.') && !part.contains(char::is_control);
    ensure!(parents.len() < MAX_DEPTH && fields[2..].iter().all(is_plain), "its path is not that of a home");

    let mut home = export.to_owned();
    for parent in parents {
        home.push(parent);
        if fs::symlink_metadata(&home).is_err() {
            DirBuilder::new().mode(0o755).create(&home)?;
        }
        require_ours(&home)?;
    }
    home.push(name);
    if fs::symlink_metadata(&home).is_ok() {
        return Ok(home);
    }
    // It appears whole, or not at all.
    let draft = export.join(DRAFTS).join("home");
    if draft.exists() {
        fs::remove_dir_all(&draft)?;
    }
    let owner = (!host.is_sandbox()).then_some(owner);
    copy_directory(&host.root().join("etc/skel"), &draft, 0o700, owner).context("copy /etc/skel")?;
    fs::rename(&draft, &home)?;
    host.relabel_tree(&home.to_string_lossy())?;
    Ok(home)
}

fn copy_directory(from: &Path, to: &Path, mode: u32, owner: Option<Owner>) -> std::io::Result<()> {
    let give = |path: &Path| owner.map_or(Ok(()), |owner| lchown(path, Some(owner.uid), Some(owner.gid)));
    fs::create_dir(to)?;
    for entry in fs::read_dir(from).into_iter().flatten() {
        let entry = entry?;
        let (found, from, to) = (entry.metadata()?, entry.path(), to.join(entry.file_name()));
        if found.is_dir() {
            copy_directory(&from, &to, found.mode() & 0o777, owner)?;
        } else if found.is_symlink() {
            symlink(fs::read_link(&from)?, &to).and_then(|()| give(&to))?;
        } else if found.is_file() {
            fs::copy(&from, &to).and_then(|_| give(&to))?;
        }
    }
    give(to)?;
    fs::set_permissions(to, Permissions::from_mode(mode))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Sandbox;

    fn answer(sandbox: &Sandbox, requests: &[&str]) {
        sandbox.put(&format!("/srv/{DRAFTS}/home/left-by-a-crash"), "");
        requests.iter().for_each(|request| sandbox.put(&format!("/srv/{REQUESTS}/{request}"), ""));
        answer_requests(&sandbox.host, &sandbox.path("/srv")).unwrap();
        assert_eq!(fs::read_dir(sandbox.path(&format!("/srv/{REQUESTS}"))).unwrap().count(), 0);
    }

    #[test]
    fn a_home_is_private_starts_from_the_skeleton_and_is_never_made_twice() {
        let sandbox = Sandbox::new();
        sandbox.put("/etc/skel/.config/rc", "skeleton");
        sandbox.put("/srv/old/thesis", "mine");
        answer(&sandbox, &["1000:1000:alice", "1001:100:lab.test:bob", "1002:1002:old"]);
        assert_eq!(sandbox.path("/srv/alice").metadata().unwrap().mode() & 0o7777, 0o700);
        assert_eq!(sandbox.get("/srv/lab.test/bob/.config/rc").unwrap(), "skeleton");
        assert_eq!(["/srv/old/.config/rc", "/srv/alice/left-by-a-crash"].map(|path| sandbox.get(path)), [None, None]);
    }

    #[test]
    fn a_bad_request_makes_nothing() {
        let sandbox = Sandbox::new();
        sandbox.put("/srv/shared/file", "");
        fs::set_permissions(sandbox.path("/srv/shared"), Permissions::from_mode(0o777)).unwrap();
        symlink("..", sandbox.path("/srv/link")).unwrap();
        answer(&sandbox, &["0:0:a", "1:0:a", "1:1:..:a", "1:1:link:a", "1:1:shared:a", "1:1:", "x:1:a", "a"]);
        assert!(["/a", "/srv/a", "/srv/shared/a"].iter().all(|path| !sandbox.path(path).exists()));
    }

    #[test]
    fn fuzz_requests() {
        muster_fuzz::text(&["1000:100:ann", "1:1:lab.test:a:bob"], |request| {
            let sandbox = Sandbox::new();
            sandbox.put(&format!("/srv/{DRAFTS}/file"), "");
            // A file's name holds no slash.
            let Ok(home) = grant(&sandbox.host, &sandbox.path("/srv"), &request.replace('/', "")) else { return };
            assert!(home.canonicalize().unwrap().parent().unwrap().starts_with(sandbox.path("/srv")));
        });
    }
}
