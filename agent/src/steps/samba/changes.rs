//! What must change in the directory for it to have the spec's users and groups. It does no I/O.
//!
//! Each server changes its own copy, so that none waits for another. An account gets the same GUID and SID on each, and
//! replication therefore merges two that were made at once, where it would otherwise keep both.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use muster_proto::{
    digest,
    spec::{HostedGroup, HostedUser, Samba},
};
use serde::{Deserialize, Serialize};

use crate::host::samba::{Edit, Record};

/// Where the accounts are made.
pub const UNIT: &str = "OU=Muster";
pub const FILTER: &str = "(&(sAMAccountName=*)(!(objectClass=computer)))";
pub const ATTRIBUTES: [&str; 12] = [NAME, MARK, GUID, SID, FLAGS, UID, GID, SHELL, KEYS, EXPIRES, MEMBER, "groupType"];
pub const GUID: &str = "objectGUID";
pub const SID: &str = "objectSid";
const NAME: &str = "sAMAccountName";
/// Users may write some of their own attributes, but neither this nor `KEYS`.
const MARK: &str = "adminDescription";
const KEYS: &str = "altSecurityIdentities";
const FLAGS: &str = "userAccountControl";
const UID: &str = "uidNumber";
const GID: &str = "gidNumber";
const SHELL: &str = "loginShell";
const EXPIRES: &str = "accountExpires";
const MEMBER: &str = "member";

const DISABLED: u32 = 0x2;
const NORMAL_ACCOUNT: u32 = 0x200;
const LASTING_PASSWORD: u32 = 0x1_0000;
/// Samba gives out relative ids from 1,000 upwards, and allows them up to twice this.
pub const FIRST_RID: u32 = 1 << 29;
const SECONDS_FROM_1601: i64 = 11_644_473_600;
const ADMIN_GROUPS: [&str; 2] = ["domain admins", "enterprise admins"];

/// Shows that an account is Muster's, and how far it has been brought. It replicates with the account.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    #[serde(rename = "muster_serial")]
    pub serial: i64,
    pub password_serial: i64,
    pub lock_serial: i64,
    pub is_locked: bool,
}

#[derive(Debug, Clone)]
pub struct Change {
    pub name: String,
    pub dn: String,
    pub is_new: bool,
    pub sets_password: bool,
    pub edits: Vec<Edit>,
    /// As it was found, and as it is to be. A group that is not Muster's gets none.
    mark: Option<(Vec<u8>, Mark)>,
}

#[derive(Debug, Default)]
pub struct Changes {
    /// Accounts that exist come first, so that a lock waits behind no new user.
    pub list: Vec<Change>,
    /// Accounts that cannot be brought into line.
    pub faults: Vec<String>,
    pub warnings: BTreeSet<String>,
}

/// The directory as it is.
pub struct Found<'a> {
    pub base: &'a str,
    pub domain_sid: &'a [u8],
    pub accounts: &'a [Record],
    pub tombstones: &'a [Record],
}

struct Comparison<'a> {
    samba: &'a Samba,
    found: &'a Found<'a>,
    by_name: BTreeMap<String, &'a Record>,
    /// By the attribute, and the number that a user has as uid or a group as gid.
    by_id: HashMap<(&'static str, u32), Vec<&'a Record>>,
    /// GUIDs and SIDs.
    taken: HashSet<Vec<u8>>,
    changes: Changes,
}

impl Mark {
    fn of(record: &Record) -> Option<Self> {
        serde_json::from_str(record.text(MARK)).ok()
    }
}

impl Change {
    /// With the password and the serial of its reset. The change fails if another server's has arrived meanwhile.
    pub fn completed(&self, password: Option<(&str, i64)>) -> Vec<Edit> {
        let mut edits = self.edits.clone();
        if let Some((text, _)) = password {
            let quoted = format!("\"{text}\"").encode_utf16().flat_map(u16::to_le_bytes).collect();
            edits.push(Edit::Replace("unicodePwd", vec![quoted]));
            edits.extend((!self.is_new).then(|| Edit::set("lockoutTime", 0)));
        }
        if let Some((found, mark)) = &self.mark {
            let mark = Mark { password_serial: password.map_or(mark.password_serial, |(_, serial)| serial), ..*mark };
            edits.extend((!self.is_new).then(|| Edit::Delete(MARK, vec![found.clone()])));
            edits.push(Edit::Add(MARK, vec![serde_json::to_vec(&mark).unwrap_or_default()]));
        }
        edits
    }
}

fn is_group(record: &Record) -> bool {
    !record.values("groupType").is_empty()
}

/// `left_out` are accounts that could not be made, and so cannot be members.
pub fn compare(samba: &Samba, found: &Found<'_>, left_out: &HashSet<String>) -> Changes {
    let mut by_id = HashMap::<_, Vec<_>>::new();
    for record in found.accounts {
        let attribute = if is_group(record) { GID } else { UID };
        record.number(attribute).inspect(|id| by_id.entry((attribute, *id)).or_default().push(record));
    }
    let all = found.accounts.iter().chain(found.tombstones);
    let mut comparison = Comparison {
        samba,
        found,
        by_name: found.accounts.iter().map(|record| (record.text(NAME).to_lowercase(), record)).collect(),
        by_id,
        taken: all.flat_map(|record| [GUID, SID].map(|attribute| record.bytes(attribute).to_vec())).collect(),
        changes: Changes::default(),
    };
    let members = comparison.users(left_out);
    comparison.changes.list.sort_by_key(|change| change.is_new);
    comparison.groups(&members);
    comparison.changes
}

impl<'a> Comparison<'a> {
    /// Returns the entries that each group is to have as members.
    fn users(&mut self, left_out: &HashSet<String>) -> BTreeMap<&'a str, Vec<String>> {
        let mut members = BTreeMap::<_, Vec<_>>::new();
        if let Some(dn) = self.admin().filter(|_| !left_out.contains(Samba::ADMIN)) {
            members.extend(ADMIN_GROUPS.map(|group| (group, vec![dn.clone()])));
        }
        for (name, user) in self.samba.users.iter() {
            let dn = self.user(name.as_str(), user).filter(|_| !left_out.contains(name.as_str()));
            for group in user.group.iter().chain(&user.groups) {
                members.entry(group.as_str()).or_default().extend(dn.clone());
            }
        }
        for (name, record, mark) in self.dropped(false) {
            // The account stays, so that its files show their owner, and its id is seen to be taken.
            let flags = record.number(FLAGS).unwrap_or(NORMAL_ACCOUNT) | DISABLED;
            self.edit(&name, Some(record), vec![Edit::set(FLAGS, flags), Edit::Replace(KEYS, Vec::new())], mark, false);
        }
        members
    }

    /// Muster's users or groups that the spec no longer has.
    fn dropped(&self, groups: bool) -> Vec<(String, &'a Record, Mark)> {
        let is_wanted = |name: &str| {
            self.samba.users.contains_key(name) || self.samba.groups.contains_key(name) || name == Samba::ADMIN
        };
        let others = self.by_name.iter().filter(|(name, record)| is_group(record) == groups && !is_wanted(name));
        others.filter_map(|(name, record)| Some((name.clone(), *record, Mark::of(record)?))).collect()
    }

    fn admin(&mut self) -> Option<String> {
        let (record, mark) = self.own(Samba::ADMIN, false)?;
        let mut edits = vec![Edit::set(FLAGS, NORMAL_ACCOUNT | LASTING_PASSWORD)];
        if record.is_none() {
            edits.extend(self.identity(Samba::ADMIN, "user", 0));
        }
        let sets_password = record.is_none() || mark.password_serial < self.samba.key_serial;
        Some(self.edit(Samba::ADMIN, record, edits, mark, sets_password))
    }

    /// Returns the user's entry, unless it is not to be a member of any group.
    fn user(&mut self, name: &str, user: &HostedUser) -> Option<String> {
        let (record, mut mark) = self.own(name, false)?;
        let gid =
            user.group.as_ref().and_then(|group| self.samba.groups.get(group)).map_or(user.uid, |group| group.gid);
        let can_have_ids = self.can_have(name, record, (UID, user.uid), user.is_pinned)
            && (user.group.is_some() || self.can_have(name, None, (GID, gid), true));
        if !can_have_ids && record.is_none() {
            return None;
        }
        if user.lock_serial >= mark.lock_serial {
            (mark.lock_serial, mark.is_locked) = (user.lock_serial, user.is_locked);
        } else if mark.is_locked && !user.is_locked && mark.serial <= self.samba.serial {
            self.changes.warnings.insert(format!(
                "{name} stays locked, although the restored controller has forgotten it; run `muster user lock {name}`, or `unlock`"
            ));
        }
        if mark.password_serial > user.password_serial && mark.serial <= self.samba.serial {
            self.changes.warnings.insert(format!(
                "the restored controller has forgotten a reset of {name}, and prints an older password; run `muster user password {name} --reset`"
            ));
        }
        let flags = record.and_then(|record| record.number(FLAGS)).unwrap_or(NORMAL_ACCOUNT) & !DISABLED;
        let expires = user.expires.map_or(i64::MAX, |day| (day.end() + SECONDS_FROM_1601) * 10_000_000);
        // The directory takes values that differ only in case for the same.
        let keys: BTreeMap<_, _> =
            user.ssh_keys.iter().map(|key| (key.as_str().to_lowercase(), key.to_string().into())).collect();
        let mut edits = vec![
            Edit::set(FLAGS, if mark.is_locked { flags | DISABLED } else { flags }),
            Edit::set(EXPIRES, expires),
            Edit::Replace(SHELL, user.shell.iter().map(|shell| shell.to_string().into()).collect()),
            Edit::Replace(KEYS, keys.into_values().collect()),
        ];
        if can_have_ids {
            edits.extend([Edit::set(UID, user.uid), Edit::set(GID, gid)]);
        }
        if record.is_none() {
            edits.extend(self.identity(name, "user", user.uid.wrapping_mul(2)));
        }
        Some(self.edit(name, record, edits, mark, record.is_none() || user.password_serial > mark.password_serial))
    }

    fn groups(&mut self, members: &BTreeMap<&str, Vec<String>>) {
        let ours = self.found.accounts.iter().filter(|record| !is_group(record) && Mark::of(record).is_some());
        let ours: HashSet<_> = ours.map(|record| record.dn.to_lowercase()).collect();
        // Members that an administrator has added stay.
        let membership = |name: &str, record: Option<&Record>, removes: bool| {
            let by_key = |dns: Vec<String>| -> BTreeMap<_, _> {
                dns.into_iter().map(|dn| (dn.to_lowercase(), dn.into_bytes())).collect()
            };
            let present = record
                .iter()
                .flat_map(|record| record.values(MEMBER))
                .map(|dn| String::from_utf8_lossy(dn).into_owned());
            let (present, wanted) = (by_key(present.collect()), by_key(members.get(name).cloned().unwrap_or_default()));
            let added: Vec<_> =
                wanted.iter().filter(|(key, _)| !present.contains_key(*key)).map(|(_, dn)| dn.clone()).collect();
            let gone = present.iter().filter(|(key, _)| removes && ours.contains(*key) && !wanted.contains_key(*key));
            let gone: Vec<_> = gone.map(|(_, dn)| dn.clone()).collect();
            let edits = [
                (!added.is_empty()).then_some(Edit::Add(MEMBER, added)),
                (!gone.is_empty()).then_some(Edit::Delete(MEMBER, gone)),
            ];
            Vec::from_iter(edits.into_iter().flatten())
        };
        for (name, HostedGroup { gid, is_pinned }) in self.samba.groups.iter() {
            let name = name.as_str();
            let Some((record, mark)) = self.own(name, true) else { continue };
            let mut edits = membership(name, record, true);
            match (self.can_have(name, record, (GID, *gid), *is_pinned), record) {
                (true, _) => edits.push(Edit::set(GID, gid)),
                (false, None) => continue,
                (false, Some(_)) => {}
            }
            if record.is_none() {
                edits.extend(self.identity(name, "group", gid.wrapping_mul(2) | 1));
            }
            self.edit(name, record, edits, mark, false);
        }
        for (name, record, mark) in self.dropped(true) {
            self.edit(&name, Some(record), membership(&name, Some(record), true), mark, false);
        }
        for (name, record) in ADMIN_GROUPS.into_iter().filter_map(|name| Some((name, *self.by_name.get(name)?))) {
            let (edits, dn) = (membership(name, Some(record), false), record.dn.clone());
            if !edits.is_empty() {
                self.changes.list.push(Change {
                    name: name.into(),
                    dn,
                    is_new: false,
                    sets_password: false,
                    edits,
                    mark: None,
                });
            }
        }
    }

    /// The account of that name, if there is one. `None` if it is not Muster's to change.
    fn own(&mut self, name: &str, as_group: bool) -> Option<(Option<&'a Record>, Mark)> {
        let Some(record) = self.by_name.get(name).copied() else { return Some((None, Mark::default())) };
        let mark = Mark::of(record).filter(|_| is_group(record) == as_group);
        if mark.is_none() {
            self.changes.faults.push(format!(
                "{name} is {}, which Muster did not make and leaves alone; delete it with samba-tool, or use another name",
                record.dn
            ));
        }
        Some((Some(record), mark?))
    }

    /// A controller that was restored may give out an id again, and files would then change hands.
    fn can_have(
        &mut self,
        name: &str,
        record: Option<&Record>,
        (attribute, id): (&'static str, u32),
        is_pinned: bool,
    ) -> bool {
        let key = if attribute == UID { "uid" } else { "gid" };
        let moves = |holder: &str| {
            let of_user = self.samba.users.get(holder).map(|user| (user.is_pinned, user.uid));
            let pinned = of_user.or_else(|| self.samba.groups.get(holder).map(|group| (group.is_pinned, group.gid)));
            pinned.is_some_and(|(is_pinned, own)| is_pinned && own != id)
        };
        let holders =
            self.by_id.get(&(attribute, id)).into_iter().flatten().map(|holder| holder.text(NAME).to_lowercase());
        let had = record.and_then(|record| record.number::<u32>(attribute));
        let fault = match (had, holders.into_iter().find(|holder| holder != name && !moves(holder))) {
            (Some(had), _) if had == id => return true,
            (Some(had), _) if !is_pinned => {
                format!(
                    "{name} has the {key} {had} in the directory, not {id}; give it `{key}: {had}`, and apply with `--allow renumbering`"
                )
            }
            (_, Some(holder)) => {
                format!(
                    "{name} cannot have the {key} {id}, which {holder} has in the directory; give it another, and apply with `--allow renumbering`"
                )
            }
            (_, None) => return true,
        };
        if record.and_then(Mark::of).is_none_or(|mark| mark.serial <= self.samba.serial) {
            self.changes.faults.push(fault);
        }
        false
    }

    /// What only a new account is given. An account that was deleted by hand keeps its GUID and SID for months.
    fn identity(&mut self, name: &str, class: &str, number: u32) -> Vec<Edit> {
        let domain = self.found.domain_sid;
        let guids =
            (0..=u16::MAX).map(|attempt| digest([domain, name.as_bytes(), &attempt.to_be_bytes()])[..16].to_vec());
        let guid = guids.into_iter().find(|guid| !self.taken.contains(guid));
        let mut sid = [domain, &(FIRST_RID + number % FIRST_RID).to_le_bytes()].concat();
        // Its second byte counts its parts.
        sid[1] = sid[1].wrapping_add(1);
        let sid = self.taken.insert(sid.clone()).then_some(sid);
        let binary =
            [(GUID, guid), (SID, sid)].map(|(attribute, value)| Edit::Replace(attribute, value.into_iter().collect()));
        [Edit::set("objectClass", class), Edit::set(NAME, name)].into_iter().chain(binary).collect()
    }

    /// Keeps those of the edits that change anything. Returns the account's entry.
    fn edit(
        &mut self,
        name: &str,
        record: Option<&Record>,
        mut edits: Vec<Edit>,
        mark: Mark,
        sets_password: bool,
    ) -> String {
        let dn = record.map_or_else(|| format!("CN={name},{UNIT},{}", self.found.base), |record| record.dn.clone());
        if let Some(record) = record {
            let is_met = |attribute, values: &[Vec<u8>]| {
                BTreeSet::from_iter(record.values(attribute)) == BTreeSet::from_iter(values)
            };
            edits.retain(|edit| !matches!(edit, Edit::Replace(attribute, values) if is_met(attribute, values)));
            if edits.is_empty() && !sets_password && Mark::of(record) == Some(mark) {
                return dn;
            }
            if mark.serial > self.samba.serial {
                self.changes
                    .warnings
                    .insert("another server has newer accounts than this node's spec, and they stay".into());
                return dn;
            }
        }
        let found = record.map(|record| record.bytes(MARK).to_vec()).unwrap_or_default();
        let mark = Some((found, Mark { serial: self.samba.serial, ..mark }));
        self.changes.list.push(Change {
            name: name.into(),
            dn: dn.clone(),
            is_new: record.is_none(),
            sets_password,
            edits,
            mark,
        });
        dn
    }
}
