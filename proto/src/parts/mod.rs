//! All that a node is given, as named parts, so that it is sent only those which have changed.
//!
//! The controller takes a spec apart, `packing` says what a node lacks, and `unpacking` brings its parts up to date.

mod packing;
#[cfg(test)]
mod tests;
mod unpacking;

use std::collections::BTreeMap;

pub use packing::{Held, in_chunks};
use prost::Message;
pub use unpacking::Unpacker;

pub use crate::blob::{Blob, Digest, Shared};
use crate::{
    Spec,
    blob::Slot,
    spec::{Content, Part, has_capability},
    v1::{Assignment, Roster, Update},
};

/// What the agent must be able to do, one to a line.
const CAPABILITIES: &str = "capabilities";
/// The spec as JSON, with the empty value in each of its `slots`.
const SPEC: &str = "spec";
/// An `Assignment` with only its host keys and their authority.
pub const HOST_KEYS: &str = "host keys";
pub const ROSTER: &str = "roster";
/// The secret's name follows.
pub const SECRET: &str = "secret ";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the part `{0}` is missing")]
    Missing(String),
    #[error("the part `{0}` is damaged")]
    Damaged(String),
    #[error("the parts are not those that the controller meant")]
    Mismatch,
    #[error("the spec needs the capability {0:?}, which this agent lacks: install a newer agent")]
    LacksCapability(String),
    #[error("the spec has the part `{0}`, which this agent does not know: install a newer agent")]
    Unknown(String),
    #[error("this agent cannot read its spec: {0}")]
    Unreadable(#[from] serde_json::Error),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Parts(pub BTreeMap<String, Blob>);

/// The values that travel apart from the spec, each with the name of its part. An older agent refuses a new one.
fn slots(spec: &mut Spec) -> Vec<(String, &mut dyn Slot)> {
    fn of_content(place: String, content: &mut Content) -> impl Iterator<Item = (String, &mut dyn Slot)> {
        content.0.iter_mut().enumerate().filter_map(move |(index, part)| {
            let slot: &mut dyn Slot = match part {
                Part::Text(text) => text,
                Part::Bytes(bytes) => bytes,
                Part::Secret(_) => return None,
            };
            Some((format!("{place} {index}"), slot))
        })
    }
    let mut slots: Vec<(String, &mut dyn Slot)> = vec![("users".into(), &mut spec.users)];
    if let Some(trusted) = &mut spec.ssh.trust_hosts {
        slots.push(("trusted names".into(), &mut trusted.nodes));
        slots.push(("trusted addresses".into(), &mut trusted.from));
    }
    if let Some(samba) = &mut spec.samba {
        slots.push(("directory clients".into(), &mut samba.clients));
        slots.push(("directory groups".into(), &mut samba.groups));
        slots.push(("directory users".into(), &mut samba.users));
    }
    slots.extend(spec.firewall.iter_mut().map(|(name, rule)| (format!("rule {name}"), &mut rule.from as _)));
    slots.extend(spec.open_ports.iter_mut().map(|(name, rule)| (format!("opening {name}"), &mut rule.from as _)));
    slots.extend(spec.exports.iter_mut().map(|(path, export)| (format!("export {path}"), &mut export.to as _)));
    slots.extend(spec.files.iter_mut().flat_map(|(path, file)| of_content(format!("file {path}"), &mut file.content)));
    for (hook, definition) in &mut spec.hooks {
        slots.extend(definition.env.iter_mut().flat_map(|(name, it)| of_content(format!("hook {hook} {name}"), it)));
    }
    slots
}

impl Spec {
    /// Empties the long values that both have, and puts a short stand-in for each other long value that is shared with
    /// more specs. The two still differ in the same places.
    pub fn abridge_with(&mut self, earlier: Option<&mut Self>) {
        let mut theirs: BTreeMap<_, _> = earlier.into_iter().flat_map(slots).collect();
        for (name, ours) in slots(self) {
            match theirs.remove(&name) {
                Some(theirs) if ours.long_digest().is_some() && ours.long_digest() == theirs.long_digest() => {
                    ours.take();
                    theirs.take();
                }
                theirs => theirs.into_iter().chain([ours]).for_each(|slot| slot.abridge()),
            }
        }
        theirs.into_values().for_each(|slot| slot.abridge());
    }
}

/// Of all that a node is given, but for its roster.
pub fn assignment_digest<'a>(parts: impl IntoIterator<Item = (&'a str, &'a Digest)>) -> Vec<u8> {
    let sorted: BTreeMap<_, _> = parts.into_iter().filter(|(name, _)| *name != ROSTER).collect();
    crate::digest(sorted.into_iter().flat_map(|(name, digest)| [name.as_bytes(), digest]))
}

impl Parts {
    pub fn of_spec(mut spec: Spec) -> Result<Self, Error> {
        let capabilities = Blob::new(spec.capabilities().join("\n"));
        let mut parts: BTreeMap<_, _> = slots(&mut spec).into_iter().map(|(name, slot)| (name, slot.take())).collect();
        parts.extend([(CAPABILITIES.into(), capabilities), (SPEC.into(), Blob::new(serde_json::to_vec(&spec)?))]);
        Ok(Self(parts))
    }

    /// Takes apart an update that has its whole assignment and roster.
    pub fn of_whole(assignment: Assignment, roster: Option<Roster>) -> Result<Self, Error> {
        require_capabilities(&assignment.capabilities)?;
        let mut parts = Self::of_spec(serde_json::from_str(&assignment.spec)?)?;
        assignment.secrets.into_iter().for_each(|(name, value)| parts.put_secret(&name, value));
        let Assignment { host_keys, ssh_ca, other_ssh_ca, key_mark, .. } = assignment;
        parts.put_host_keys(Assignment { host_keys, ssh_ca, other_ssh_ca, key_mark, ..Assignment::default() });
        let roster = roster.map(|roster| Roster { digest: Vec::new(), ..roster }.encode_to_vec());
        parts.0.extend(roster.map(|bytes| (ROSTER.into(), Blob::new(bytes))));
        Ok(parts)
    }

    pub fn put_secret(&mut self, name: &str, value: Vec<u8>) {
        self.0.insert(format!("{SECRET}{name}"), Blob::new(value));
    }

    /// `keys` has only the host keys, the CAs and the mark.
    pub fn put_host_keys(&mut self, keys: Assignment) {
        self.0.insert(HOST_KEYS.into(), Blob::new(keys.encode_to_vec()));
    }

    pub fn secrets(&self) -> impl Iterator<Item = (&str, &Blob)> {
        self.0.iter().filter_map(|(name, blob)| Some((name.strip_prefix(SECRET)?, blob)))
    }

    pub fn digests(&self) -> impl Iterator<Item = (&str, &Digest)> {
        self.0.iter().map(|(name, blob)| (name.as_str(), blob.digest()))
    }

    fn decode<T>(&self, name: &str, decode: impl FnOnce(&[u8]) -> Option<T>) -> Result<T, Error> {
        let blob = self.0.get(name).ok_or_else(|| Error::Missing(name.into()))?;
        decode(blob.bytes()).ok_or_else(|| Error::Damaged(name.into()))
    }

    /// Returns the update with its assignment and roster, and the spec, which the assignment leaves out.
    pub fn assemble(&self, update: Update) -> Result<(Update, Spec), Error> {
        let lines = |bytes: &[u8]| Some(str::from_utf8(bytes).ok()?.lines().map(String::from).collect::<Vec<_>>());
        let capabilities = self.decode(CAPABILITIES, lines)?;
        require_capabilities(&capabilities)?;
        let mut spec: Spec = self.decode(SPEC, |bytes| Some(serde_json::from_slice(bytes)))??;
        let is_slot =
            |name: &&str| ![CAPABILITIES, SPEC, HOST_KEYS, ROSTER].contains(name) && !name.starts_with(SECRET);
        let mut unplaced: BTreeMap<_, _> =
            self.0.iter().map(|(name, blob)| (name.as_str(), blob)).filter(|(name, _)| is_slot(name)).collect();
        for (name, slot) in slots(&mut spec) {
            // An older controller leaves in the spec what it does not know as a slot.
            if let Some(blob) = unplaced.remove(name.as_str()) {
                slot.put(blob).ok_or(Error::Damaged(name))?;
            }
        }
        if let Some(name) = unplaced.into_keys().next() {
            return Err(Error::Unknown(name.into()));
        }
        let assignment = Assignment {
            digest: assignment_digest(self.digests()),
            capabilities,
            secrets: self.secrets().map(|(name, blob)| (name.to_owned(), blob.bytes().to_vec())).collect(),
            ..self.decode(HOST_KEYS, |bytes| Assignment::decode(bytes).ok())?
        };
        let roster = self.0.contains_key(ROSTER).then(|| self.decode(ROSTER, |bytes| Roster::decode(bytes).ok()));
        Ok((Update { assignment: Some(assignment), roster: roster.transpose()?, ..update }, spec))
    }
}

fn require_capabilities(needed: &[String]) -> Result<(), Error> {
    needed.iter().find(|name| !has_capability(name)).map_or(Ok(()), |name| Err(Error::LacksCapability(name.clone())))
}
