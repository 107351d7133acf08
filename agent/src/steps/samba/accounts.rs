//! Gives this server's copy of the directory the spec's users and groups.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use muster_proto::{nodeset, spec::Samba};

use super::{
    changes::{self, Change, Changes, Found, GUID, SID, UNIT},
    copy::{self, Copy},
};
use crate::{
    engine::{Outcome, Waiting},
    host::samba::{Database, Edit},
    plan::{Context, Plan},
};

/// A change fails if another server's has arrived since the comparison, and is then seldom needed any more.
const TRIES: usize = 3;
const PASSWORDS_AT_ONCE: usize = 200;
const EXAMPLES: usize = 3;

pub fn plan(plan: &mut Plan, samba: &Samba) -> Result<()> {
    let Changes { list, faults, warnings } =
        compare(&mut Database::open(plan.host, &samba.domain)?, samba, &HashSet::new())?;
    if !list.is_empty() {
        let samba = samba.clone();
        plan.call(describe(&list), move |context| bring_about(context, &samba, list));
    }
    if !warnings.is_empty() {
        plan.outcome = Outcome::warning(listed(warnings));
    }
    if !faults.is_empty() {
        plan.late_failure(anyhow!(listed(faults)));
    }
    Ok(())
}

fn listed(lines: impl IntoIterator<Item = String, IntoIter: ExactSizeIterator>) -> String {
    let lines = lines.into_iter();
    let more = (lines.len() > EXAMPLES).then(|| format!("and {} more", lines.len() - EXAMPLES));
    lines.take(EXAMPLES).chain(more).collect::<Vec<_>>().join(". Also, ")
}

fn describe(list: &[Change]) -> String {
    let part = |(verb, is_new)| {
        let names =
            nodeset::fold(list.iter().filter(|change| change.is_new == is_new).map(|change| change.name.as_str()));
        (!names.is_empty()).then(|| format!("{verb} {}", muster_proto::plain_text(&names, 300)))
    };
    [("add", true), ("change", false)].into_iter().filter_map(part).collect::<Vec<_>>().join(", and ")
}

fn compare(database: &mut Database, samba: &Samba, left_out: &HashSet<String>) -> Result<Changes> {
    let (domain, accounts) = (database.entry("", &[SID])?, database.search("", changes::FILTER, &changes::ATTRIBUTES)?);
    let (tombstones, domain_sid) = (database.tombstones(&[GUID, SID])?, domain.bytes(SID));
    ensure!(!domain_sid.is_empty(), "the domain has no SID");
    Ok(changes::compare(
        samba,
        &Found { base: &domain.dn, domain_sid, accounts: &accounts, tombstones: &tombstones },
        left_out,
    ))
}

fn bring_about(context: &Context, samba: &Samba, mut list: Vec<Change>) -> Result<()> {
    let mut database = Database::open(&context.host, &samba.domain)?;
    if list.iter().any(|change| change.is_new) && database.entry(&format!("{UNIT},"), &[GUID]).is_err() {
        let unit = format!("{UNIT},{}", database.base);
        database
            .add(&unit, &[Edit::set("objectClass", "organizationalUnit")])
            .with_context(|| format!("make {unit}"))?;
    }
    let mut failures = BTreeMap::new();
    for attempt in 1..=TRIES {
        failures.clear();
        for batch in list.chunks(PASSWORDS_AT_ONCE) {
            apply(context, samba, &mut database, batch, &mut failures)?;
        }
        if failures.is_empty() {
            return Ok(());
        }
        let is_lost = |change: &&Change| attempt == TRIES - 1 && change.is_new && failures.contains_key(&change.name);
        let left_out = list.iter().filter(is_lost).map(|change| change.name.clone()).collect();
        list = compare(&mut database, samba, &left_out)?.list;
    }
    failures.retain(|name, _| list.iter().any(|change| change.name == *name));
    ensure!(failures.is_empty(), listed(failures.into_values()));
    Ok(())
}

fn apply(
    context: &Context,
    samba: &Samba,
    database: &mut Database,
    batch: &[Change],
    failures: &mut BTreeMap<String, String>,
) -> Result<()> {
    let mut passwords = None;
    for change in batch {
        // Thousands of new users take minutes, and the newer spec may lock someone.
        if context.cancellation.is_cancelled() {
            bail!(Waiting::because("the spec has changed"));
        }
        if change.sets_password && passwords.is_none() {
            passwords = Some(ask_for_passwords(context, samba, batch)?);
        }
        let password = passwords.as_ref().and_then(|passwords| passwords.get(&change.name));
        let edits = change.completed(password.map(|(text, serial)| (text.as_str(), *serial)));
        let done = match change.is_new {
            _ if change.sets_password && password.is_none() => Err(anyhow!("the controller no longer has this user")),
            true => database.add(&change.dn, &edits),
            false => database.modify(&change.dn, &edits),
        };
        if let Err(error) = done {
            failures.insert(change.name.clone(), format!("Samba does not take {}: {error:#}", change.name));
        }
    }
    Ok(())
}

/// Each with the serial of its reset.
fn ask_for_passwords(context: &Context, samba: &Samba, batch: &[Change]) -> Result<BTreeMap<String, (String, i64)>> {
    let names: Vec<_> = batch.iter().filter(|change| change.sets_password).map(|change| change.name.clone()).collect();
    let mut passwords = BTreeMap::new();
    if names.iter().any(|name| name == Samba::ADMIN) {
        let founding = Copy::find(&context.host)?.context("this machine has no copy of the domain")?.founding;
        let grant = copy::claim(context, samba, &founding, false)?;
        passwords.insert(Samba::ADMIN.into(), (grant.admin_password, grant.key_serial));
    }
    let given = context.ask("has the first passwords", async |session| session.first_passwords(names).await)?;
    passwords.extend(given.users.into_iter().map(|user| (user.name, (user.password, user.serial))));
    Ok(passwords)
}
