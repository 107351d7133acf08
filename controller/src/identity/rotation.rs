//! The stages by which the cluster's keys are replaced: trust the new, issue from them, drop the old.

use std::str::FromStr;

use anyhow::{Context, Error, Result};
use clap::ValueEnum;
use muster_proto::{NodeName, plain_text, v1::RotationStage};

use super::{
    ClusterKeys, Root, random_bytes, ssh,
    stored_keys::{LaterKey, Stored, StoredRotation},
};
use crate::failure::bad_input;

/// A machine finds its way back across this many rotations. rustls follows a chain through six certificates at most.
pub const ROTATIONS_BRIDGED: u32 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scope {
    /// The root certificate, which nodes and operators trust
    Root,
    /// The CA that certifies the nodes' SSH host keys
    SshCa,
    /// The key that encrypts the secrets in the database
    Master,
    /// The key with which `ssh://NODE` logs in to the bastion
    Deploy,
    /// All of these, with every token and every host key
    All,
}

impl Scope {
    pub fn word(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::SshCa => "ssh-ca",
            Self::Master => "master",
            Self::Deploy => "deploy",
            Self::All => "all",
        }
    }

    pub fn includes(self, other: Self) -> bool {
        self == other || self == Self::All
    }
}

impl FromStr for Scope {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = |_| bad_input(format!("`{}` is not root, ssh-ca, master, deploy or all", plain_text(text, 40)));
        ValueEnum::from_str(text, false).map_err(unknown)
    }
}

/// The latest rotation. That of the master key alone has no stages, and does not count.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    pub scope: Scope,
    pub stage: RotationStage,
    pub began_at: i64,
}

impl ClusterKeys {
    pub fn rotation(&self) -> Option<Progress> {
        let stored = self.stored.rotation.as_ref()?;
        Some(Progress { scope: stored.scope.parse().ok()?, stage: stored.stage(), began_at: stored.began_at })
    }

    pub fn stage(&self) -> RotationStage {
        self.rotation().map(|rotation| rotation.stage).unwrap_or_default()
    }

    /// How many rotations of the root a node with this mark has missed.
    pub fn roots_behind(&self, mark: u32) -> u32 {
        self.stored.roots_replaced.wrapping_sub(mark) & 0xff
    }

    /// With new keys that are trusted, and not yet used.
    pub fn trusting(&self, scope: Scope, cluster: &NodeName, now: i64) -> Result<Self> {
        let mut stored = self.stored.clone();
        let seed_for = |key| scope.includes(key).then(|| random_bytes(32)).transpose();
        let root = scope.includes(Scope::Root).then(|| Root::generate(cluster)).transpose()?;
        stored.later_cluster_keys.extend(seed_for(Scope::All)?.map(|key| LaterKey { key, serial: None }));
        let rotation = StoredRotation {
            scope: scope.word().into(),
            stage: RotationStage::Trusting.into(),
            began_at: now,
            next_root_key: root.as_ref().map(Root::key),
            other_root_certificate: root.map(|root| root.certificate().to_vec()),
            other_ssh_ca_seed: seed_for(Scope::SshCa)?,
            other_deploy_seed: seed_for(Scope::Deploy)?,
        };
        marked(stored, rotation)
    }

    /// With the new keys in use. `directory_serial` is the hosted directory's from now on.
    pub fn issuing(&self, cluster: &NodeName, directory_serial: i64) -> Result<Self> {
        let (mut stored, mut rotation) = self.at(RotationStage::Issuing)?;
        if let (Some(key), Some(certificate)) = (rotation.next_root_key.take(), &mut rotation.other_root_certificate) {
            stored.bridges.insert(0, self.root.vouch_for(&Root::load(&key, certificate.clone())?, cluster)?);
            stored.bridges.truncate(ROTATIONS_BRIDGED as usize);
            stored.roots_replaced += 1;
            stored.first_root_certificate.get_or_insert_with(|| stored.root_certificate.clone());
            stored.root_key = key;
            std::mem::swap(&mut stored.root_certificate, certificate);
        }
        for (used, other) in [
            (&mut stored.ssh_ca_seed, &mut rotation.other_ssh_ca_seed),
            (&mut stored.deploy_seed, &mut rotation.other_deploy_seed),
        ] {
            if let Some(next) = other.take() {
                *other = Some(used.replace(next).unwrap_or_else(|| stored.first_cluster_key.clone()));
            }
        }
        if let Some(latest) = stored.later_cluster_keys.last_mut() {
            latest.serial.get_or_insert(directory_serial);
        }
        marked(stored, rotation)
    }

    /// Without the old keys.
    pub fn dropping(&self, now: i64) -> Result<Self> {
        let (mut stored, mut rotation) = self.at(RotationStage::Dropping)?;
        if rotation.other_root_certificate.take().is_some() {
            stored.root_dropped_at = now;
        }
        rotation.other_ssh_ca_seed = None;
        stored.dropped_ssh_cas.extend(self.other_ssh_ca.as_ref().map(ssh::public_text).transpose()?);
        stored.dropped_deploy_seeds.splice(..0, rotation.other_deploy_seed.take());
        // sshd allows six tries, and two go to the keys that are in use.
        stored.dropped_deploy_seeds.truncate(3);
        marked(stored, rotation)
    }

    pub fn done(&self) -> Result<Self> {
        let (stored, rotation) = self.at(RotationStage::Done)?;
        Self::new(Stored { rotation: Some(rotation), ..stored })
    }

    fn at(&self, stage: RotationStage) -> Result<(Stored, StoredRotation)> {
        let rotation = self.stored.rotation.clone().context("no rotation is under way")?;
        Ok((self.stored.clone(), StoredRotation { stage: stage.into(), ..rotation }))
    }
}

/// Marks are random, so that a restored controller gives out none that a node has seen.
fn marked(mut stored: Stored, rotation: StoredRotation) -> Result<ClusterKeys> {
    let scope: Scope = rotation.scope.parse()?;
    for (key, mark) in [
        (Scope::Root, &mut stored.root_mark),
        (Scope::SshCa, &mut stored.ssh_mark),
        (Scope::Deploy, &mut stored.deploy_mark),
    ] {
        if scope.includes(key) {
            *mark = getrandom::u32()?.max(1 << u8::BITS);
        }
    }
    stored.root_mark = stored.root_mark & !0xff | stored.roots_replaced & 0xff;
    ClusterKeys::new(Stored { rotation: Some(rotation), ..stored })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A key that is in use, and all that are trusted in its place.
    type InUse = (Vec<u8>, Vec<Vec<u8>>);

    fn in_use(keys: &ClusterKeys) -> Result<[InUse; 3]> {
        let bytes = |texts: Vec<String>| texts.into_iter().map(String::into_bytes).collect();
        Ok([
            (keys.root.certificate().to_vec(), keys.trusted_roots().map(<[u8]>::to_vec).collect()),
            (ssh::public_text(&keys.ssh_ca.key)?.into(), bytes(keys.trusted_ssh_cas()?)),
            (keys.deploy_public_keys[0].clone().into(), bytes(keys.deploy_public_keys.clone())),
        ])
    }

    fn stages(keys: &ClusterKeys, scope: Scope, serial: i64) -> Result<[ClusterKeys; 3]> {
        let (name, stored) = ("c".parse()?, |keys: ClusterKeys| ClusterKeys::from_bytes(&keys.to_bytes()));
        let trusting = stored(keys.trusting(scope, &name, 1)?)?;
        let issuing = stored(trusting.issuing(&name, serial)?)?;
        let done = stored(issuing.dropping(2)?.done()?)?;
        Ok([trusting, issuing, done])
    }

    #[test]
    fn each_key_is_trusted_before_it_is_used_and_until_after() -> Result<()> {
        let mut keys = ClusterKeys::generate(&"c".parse()?)?;
        let names = (keys.fingerprint(), keys.identity()?, keys.directory_identity(&"d.org".parse()?)?);
        for scope in [Scope::Root, Scope::SshCa, Scope::Deploy, Scope::All, Scope::Deploy, Scope::All] {
            let [trusting, issuing, done] = stages(&keys, scope, 5)?;
            for (index, key) in [Scope::Root, Scope::SshCa, Scope::Deploy].into_iter().enumerate() {
                let [before, first, second, after] =
                    [&keys, &trusting, &issuing, &done].map(|keys| in_use(keys).unwrap()[index].clone());
                if scope.includes(key) {
                    let (old, new) = (before.0, after.0.clone());
                    assert_ne!(old, new);
                    assert_eq!(first, (old.clone(), vec![old.clone(), new.clone()]));
                    assert_eq!(second, (new.clone(), vec![new.clone(), old]));
                    assert_eq!(after.1, [new]);
                } else {
                    assert_eq!([&first, &second, &after], [&before; 3]);
                }
            }
            keys = done;
        }
        assert_eq!(names, (keys.fingerprint(), keys.identity()?, keys.directory_identity(&"d.org".parse()?)?));
        Ok(())
    }

    #[test]
    fn the_old_keys_tell_nothing_of_what_is_made_after_all_were_rotated() -> Result<()> {
        let (name, user, domain) = ("n1".parse()?, "ann".parse()?, "d.org".parse()?);
        let old = ClusterKeys::generate(&name)?;
        let [trusting, _, new] = stages(&old, Scope::All, 500)?;
        let (before, after) = (trusting.new_seed()?, new.new_seed()?);
        assert_eq!(old.token(&name, &before)?, new.token(&name, &before)?);
        assert_eq!(trusting.token(&name, &after)?, new.token(&name, &after)?, "a controller may be a stage behind");
        assert!(old.token(&name, &after).is_err() && old.host_keys("n1", &after).is_err());
        assert_eq!(old.first_password(&user, 499)?, new.first_password(&user, 499)?);
        assert_ne!(old.first_password(&user, 500)?, new.first_password(&user, 500)?);
        assert_eq!((trusting.key_serial(), new.key_serial()), (0, 500));
        assert_ne!(old.directory_admin_password(&domain, "f", 500)?, new.directory_admin_password(&domain, "f", 500)?);
        assert_ne!(old.directory_ca(&domain, 500)?, new.directory_ca(&domain, 500)?);
        Ok(())
    }
}
