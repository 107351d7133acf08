//! apt's and dnf's repositories. A key vouches for its own repository alone, where the package manager allows that.

use anyhow::Result;
use muster_proto::{Spec, spec::RepositoryKind, v1::StepState};

use crate::{
    engine::Outcome,
    host::{Access, Family},
    plan::{Plan, Undo},
    steps::joined,
};

pub const PREFIX: &str = "repository ";

pub fn items(spec: &Spec) -> impl Iterator<Item = String> {
    spec.repositories.keys().map(|name| format!("{PREFIX}{name}"))
}

pub fn plan(plan: &mut Plan, name: &str) -> Result<()> {
    let Some(repository) = plan.spec.repositories.get(name) else { return Ok(()) };
    let (id, url, is_signed) = (format!("muster-{name}"), &repository.url, repository.key.is_some());
    let (path, key_path, text) = match (&repository.kind, plan.host.family()?) {
        (RepositoryKind::Apt { suite, components }, Family::Debian) => {
            let key = format!("/etc/apt/keyrings/{id}.asc");
            let mut text = format!("Types: deb\nURIs: {url}\nSuites: {suite}\n");
            if !components.is_empty() {
                text += &format!("Components: {}\n", joined(components, " "));
            }
            text += &if is_signed { format!("Signed-By: {key}\n") } else { "Trusted: yes\n".into() };
            (format!("/etc/apt/sources.list.d/{id}.sources"), key, text)
        }
        (RepositoryKind::Dnf, Family::RedHat) => {
            let key = format!("/etc/pki/rpm-gpg/{id}.asc");
            let check = if is_signed { format!("gpgcheck=1\ngpgkey=file://{key}") } else { "gpgcheck=0".into() };
            let text = format!("[{id}]\nname={name}\nbaseurl={url}\nskip_if_unavailable=0\n{check}\n");
            (format!("/etc/yum.repos.d/{id}.repo"), key, text)
        }
        _ => {
            plan.outcome = Outcome::new(StepState::Skipped, "it is for another package manager");
            return Ok(());
        }
    };
    if let Some(key) = &repository.key {
        plan.file(&key_path, key.as_str(), Access::root(0o644), Undo::Restore)?;
    }
    plan.config(&path, &text)?;
    if plan.finish_files()? {
        plan.guard(move |context| super::manager(context)?.read_repository(&id, &path));
    }
    Ok(())
}
