//! The jobs that only one domain controller does. That of handing out SIDs decides whether nodes can join.

use anyhow::{Context as _, Result, ensure};
use muster_proto::spec::{HostedServer, Samba};

use super::{
    changes::{FIRST_RID, GUID},
    copy,
};
use crate::{
    host::{
        Command,
        samba::{Database, Edit, Record},
    },
    plan::Plan,
};

const CHANGED: &str = "whenChanged";
const OWNER: &str = "fSMORoleOwner";
const RID_MANAGER: &str = "CN=RID Manager$,CN=System,";
/// As samba-tool names each, with the entry that names its owner.
const ROLES: [(&str, &str); 5] = [
    ("rid", RID_MANAGER),
    ("pdc", ""),
    ("infrastructure", "CN=Infrastructure,"),
    ("naming", "CN=Partitions,CN=Configuration,"),
    ("schema", "CN=Schema,CN=Configuration,"),
];
const UNSPENT: &str = "rIDAvailablePool";
const NEXT_POOL: &str = "rIDAllocationPool";
/// Samba gives a server 500 at a time, so that it could add no more nodes than that while the master is down.
const POOL_SIZE: u64 = 100_000;

/// A domain controller, as the directory records it.
pub struct Controller {
    /// The computer's, in upper case.
    pub name: String,
    pub guid: Vec<u8>,
    /// When this server last heard of a change to it.
    pub seen_at: String,
    dn: String,
}

impl Controller {
    pub fn all(database: &mut Database) -> Result<Vec<Self>> {
        let read = |record: Record| {
            let name = record.dn.split(',').nth(1)?.split_once('=')?.1.to_ascii_uppercase();
            Some(Self { name, guid: record.bytes(GUID).into(), seen_at: record.text(CHANGED).into(), dn: record.dn })
        };
        Ok(database
            .search("CN=Sites,CN=Configuration,", "(objectClass=nTDSDSA)", &[GUID, CHANGED])?
            .into_iter()
            .filter_map(read)
            .collect())
    }
}

pub fn plan(
    plan: &mut Plan,
    database: &mut Database,
    samba: &Samba,
    own: &HostedServer,
    listed: &[(&HostedServer, &Controller)],
) -> Result<()> {
    let is_first = listed.first().is_some_and(|(server, _)| *server == own);
    for (role, place) in ROLES {
        let owner = database.entry(place, &[OWNER])?.text(OWNER).to_owned();
        // A role is taken only from a machine that is gone for good, which Samba has deleted.
        if is_first && (owner.is_empty() || owner.contains("\\0ADEL:")) {
            let seize = Command::new("samba-tool", ["fsmo", "seize", "--force", &format!("--role={role}")]);
            plan.call(format!("take over the role {role}"), move |context| {
                copy::run(&context.host, "take over a role", &seize)
            });
        }
        if place == RID_MANAGER
            && listed.iter().any(|(server, it)| *server == own && it.dn.eq_ignore_ascii_case(&owner))
        {
            plan_pools(plan, database, samba, own)?;
        }
    }
    Ok(())
}

/// A pool has its last id in its upper 32 bits, and its first in the lower.
fn ends(pool: u64) -> (u64, u64) {
    (pool & u64::from(u32::MAX), pool >> 32)
}

fn plan_pools(plan: &mut Plan, database: &mut Database, samba: &Samba, own: &HostedServer) -> Result<()> {
    let is_own = |set: &Record| set.dn.to_ascii_uppercase().contains(&format!(",CN={},", own.computer_name));
    let is_small =
        |set: &Record| set.number(NEXT_POOL).map(ends).is_some_and(|(first, last)| last + 1 < first + POOL_SIZE);
    let sets = database.search("OU=Domain Controllers,", "(objectClass=rIDSet)", &[NEXT_POOL])?;
    for set in sets.into_iter().filter(|set| !is_own(set) && is_small(set)) {
        let domain = samba.domain.clone();
        plan.call(format!("enlarge the pool of {}", set.dn), move |context| {
            let mut database = Database::open(&context.host, &domain)?;
            let manager = database.entry(RID_MANAGER, &[UNSPENT])?;
            let unspent: u64 = manager.number(UNSPENT).context("the domain has no pool of ids")?;
            let (first, _) = ends(unspent);
            ensure!(first + POOL_SIZE < FIRST_RID.into(), "the domain has no ids left for computers");
            let [old, new] = [unspent, unspent + POOL_SIZE].map(|pool| vec![pool.to_string().into()]);
            database.modify(&manager.dn, &[Edit::Delete(UNSPENT, old), Edit::Add(UNSPENT, new)])?;
            database.modify(&set.dn, &[Edit::set(NEXT_POOL, (first + POOL_SIZE - 1) << 32 | first)])
        });
    }
    Ok(())
}
