//! The `known_hosts` file with which an SSH client trusts the cluster, also before any machine exists.

use std::{collections::HashMap, fmt::Write};

use anyhow::Result;
use indexmap::IndexSet;
use muster_proto::NodeName;

use crate::{core::View, identity::ssh, rules::host_keys::principals, threads::heavy};

/// Some clients read no more than 8 KiB of a line.
const NAMES_PER_LINE: usize = 64;

pub fn identity(view: &View) -> Result<String> {
    view.require_here()?;
    view.keys().identity()
}

/// For these nodes, or else for all.
pub async fn known_hosts(view: &View, only: Option<Vec<NodeName>>) -> Result<String> {
    view.require_here()?;
    let mut db = view.read().await?;
    let (rows, revoked) = (db.nodes().await?, db.revoked_host_keys().await?);
    drop(db);
    let snapshot = view.snapshot();
    heavy(|| {
        let inventory = snapshot.inventory();
        let rows: HashMap<_, _> = rows.iter().map(|row| (&row.name, row)).collect();
        let mut certified = IndexSet::from([format!("*.{}", inventory.domain)]);
        let mut first_boot = String::new();
        for node in inventory.nodes.iter().filter(|node| only.as_ref().is_none_or(|only| only.contains(&node.name))) {
            let names = principals(&snapshot, node, &snapshot.resolver.access(node).host_keys);
            if let Some(row) = rows.get(&node.name)
                && (&row.pool, row.enrolment.key, row.enrolment.revoked_at) == (&None, None, None)
            {
                let own = [node.name.to_string(), inventory.fqdn(node)].into_iter();
                let own: Vec<_> = own.chain(node.declared_addresses().map(|ip| ip.to_string())).collect();
                let key = ssh::public_text(&snapshot.keys.first_boot_key(&node.name, &row.seed)?)?;
                writeln!(first_boot, "{} {key} first boot", own.join(","))?;
            }
            let fqdn = inventory.fqdn(node);
            certified.extend(names.into_iter().filter(|name| *name != fqdn));
        }
        let (certified, mut text) = (Vec::from_iter(certified), String::new());
        for ca in snapshot.keys.trusted_ssh_cas()? {
            for names in certified.chunks(NAMES_PER_LINE) {
                writeln!(text, "@cert-authority {} {ca} muster {}", names.join(","), inventory.cluster)?;
            }
        }
        text.push_str(&first_boot);
        for ca in snapshot.keys.dropped_ssh_cas() {
            writeln!(text, "@revoked * {ca} an earlier CA of {}", inventory.cluster)?;
        }
        for (key, owner) in revoked {
            writeln!(text, "@revoked * {key} {owner}")?;
        }
        Ok(text)
    })
}
