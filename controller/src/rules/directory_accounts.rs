//! Gives a hosted directory's accounts their ids. An id stays with its name, and goes to no other.

use std::{
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
};

use anyhow::{Context, Result, bail};
use muster_inventory::{AccountIds, HostedDirectory};
use muster_proto::LocalName;

use crate::{
    failure::bad_input,
    model::{AccountRow, DirectoryRow},
};

/// Between them lie the ids of systemd, the admin and `nobody`, and then the subordinate ids of containers.
const RANGES: [RangeInclusive<u32>; 3] = [60_001..=60_513, 65_536..=99_999, 700_000_000..=799_999_999];

struct Account<'a> {
    name: &'a LocalName,
    pinned: Option<u32>,
    /// `gid` for a group. `uid` for a user, and `gid` too if they have a group of their own.
    kinds: &'static [&'static str],
}

fn accounts(hosted: &HostedDirectory) -> impl Iterator<Item = Account<'_>> {
    let users = hosted.users.iter().map(|(name, user)| Account {
        name,
        pinned: user.uid,
        kinds: if user.group.is_some() { &["uid"] } else { &["uid", "gid"] },
    });
    users.chain(hosted.groups.iter().map(|(name, group)| Account { name, pinned: group.gid, kinds: &["gid"] }))
}

/// Adds the new accounts to `row`, and returns the ids of all that are declared. `local` has the inventory's other ids,
/// and `earlier` every id that has been applied. A new user's password derives from the cluster key of `key_serial`.
pub fn allot(
    hosted: &HostedDirectory,
    row: &mut DirectoryRow,
    local: &AccountIds,
    earlier: &AccountIds,
    key_serial: i64,
) -> Result<AccountIds> {
    let mut owners: HashMap<_, _> =
        local.0.iter().map(|((kind, name), id)| ((kind.as_str(), *id), name.as_str())).collect();
    for Account { name, pinned, kinds } in accounts(hosted) {
        owners.extend(kinds.iter().filter_map(|kind| Some(((*kind, pinned?), name.as_str()))));
    }
    let stored = row.accounts.values().map(|account| account.id);
    let used: HashSet<_> = owners.keys().map(|(_, id)| *id).chain(earlier.0.values().copied()).chain(stored).collect();
    let last_id = row.last_id;
    let mut free = RANGES
        .into_iter()
        .flat_map(|range| *range.start().max(&(last_id + 1))..=*range.end())
        .filter(|id| !used.contains(id));

    let mut ids = AccountIds::default();
    for Account { name, pinned, kinds } in accounts(hosted) {
        let (kind, stored) = (kinds[0], row.accounts.get(name).copied());
        let is_group = kind == "gid";
        if stored.is_some_and(|stored| stored.is_group != is_group) {
            let was = if is_group { "user" } else { "group" };
            bail!(bad_input(format!(
                "the directory has had a {was} named {name}, and keeps it for its files; choose another name"
            )));
        }
        // A local account that moves into the directory keeps its files.
        let had = stored.map(|it| it.id).or_else(|| earlier.0.get(&(kind.into(), name.to_string())).copied());
        let id = match pinned.or(had) {
            Some(id) => id,
            None => {
                row.last_id = free.next().context("no id is left for the directory")?;
                row.last_id
            }
        };
        for kind in kinds {
            let owner = *owners.entry((kind, id)).or_insert(name.as_str());
            if owner != name.as_str() {
                bail!(bad_input(format!(
                    "{owner} cannot have the {kind} {id}, which the directory has given to {name}"
                )));
            }
            ids.0.insert(((*kind).into(), name.to_string()), id);
        }
        let new = AccountRow { password_serial: key_serial, ..AccountRow::default() };
        row.accounts.insert(name.clone(), AccountRow { is_group, id, ..stored.unwrap_or(new) });
    }
    Ok(ids)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::testing::inventory;

    #[derive(Default)]
    struct Store(DirectoryRow, AccountIds);

    impl Store {
        /// The ids of the declared accounts, then whatever goes against earlier ones.
        fn apply(&mut self, accounts: &str) -> Result<String> {
            let inventory = inventory(&format!(
                "nodes: {{dc: {{}}}}\ndirectory: {{type: hosted, domain: d.org, servers: dc, {accounts}}}"
            ));
            let (_, hosted) = inventory.hosted_directory().unwrap();
            let ids = allot(hosted, &mut self.0, &AccountIds::default(), &self.1, 0)?;
            let given = super::accounts(hosted).map(|it| format!("{} {}", it.name, self.0.accounts[it.name].id));
            Ok(given.chain(self.1.update(&ids)).collect::<Vec<_>>().join(", "))
        }
    }

    #[test]
    fn an_id_never_moves_and_never_goes_to_another_name() -> Result<()> {
        let mut store = Store::default();
        assert_eq!(
            store.apply("groups: {g: {}}, users: {'s[1-2]': {}, ann: {}}")?,
            "s1 60001, s2 60002, ann 60003, g 60004"
        );
        assert_eq!(store.apply("users: {bo: {}, ann: {}, cy: {uid: 60005}}")?, "bo 60006, ann 60003, cy 60005");
        assert_eq!(store.apply("users: {s2: {}, cy: {}}")?, "s2 60002, cy 60005");
        assert!(store.apply("users: {di: {uid: 60001}}")?.ends_with("di would get the uid 60001, which was s1's"));
        assert!(store.apply("users: {ann: {uid: 7000}}")?.ends_with("the uid of ann would change from 60003 to 7000"));
        assert_eq!(store.apply("users: {ed: {}}")?, "ed 60007");
        Ok(())
    }

    #[test]
    fn what_cannot_be_allowed_is_bad_input() -> Result<()> {
        let mut store = Store::default();
        store.apply("users: {ann: {}}")?;
        let mut error = |accounts| store.apply(accounts).unwrap_err().to_string();
        assert_eq!(
            error("users: {ann: {}, bo: {uid: 60001}}"),
            "bo cannot have the uid 60001, which the directory has given to ann"
        );
        assert!(error("groups: {ann: {}}").contains("has had a user named ann"));
        Ok(())
    }

    #[test]
    fn a_local_account_keeps_its_id_and_reserved_ones_are_passed_over() -> Result<()> {
        let mut store = Store::default();
        store.1.0.extend([(("uid".into(), "ann".into()), 5001), (("gid".into(), "old".into()), 60_512)]);
        store.0.last_id = 60_511;
        assert_eq!(store.apply("users: {ann: {}, 's[1-2]': {}}")?, "ann 5001, s1 60513, s2 65536");
        Ok(())
    }
}
