//! Every node's address in `/etc/hosts`, so that the cluster's own names need no DNS.

use std::{
    collections::BTreeMap,
    fmt::Write,
    net::{IpAddr, Ipv4Addr},
};

use anyhow::{Result, ensure};
use muster_proto::{NodeName, StepName, spec::Samba};

use super::{Step, joined, one_item_if};
use crate::{
    engine::Key,
    host::{Host, network},
    plan::{Block, Plan, Position},
};

pub const STEP: Step = Step { works_in_sandbox: true, ..Step::new(StepName::Hosts, |_| one_item_if(true), plan) };

const HOSTS: &str = "/etc/hosts";
/// Debian's convention for a machine with no lasting address.
const STAND_IN: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 1, 1));

/// The note of Samba's replication: the names by which the servers of a hosted directory call each other.
pub type Aliases = BTreeMap<String, NodeName>;

/// The names that the block gives an address.
struct Names<'a> {
    addresses: BTreeMap<&'a str, IpAddr>,
    /// With its leading dot.
    domain: String,
}

impl Names<'_> {
    fn has(&self, name: &str) -> bool {
        let name = name.to_ascii_lowercase();
        self.addresses.contains_key(name.strip_suffix(&self.domain).unwrap_or(&name))
    }

    /// For a line that has any of the names, its address and its other names.
    fn rest_of(&self, line: &str) -> Option<(IpAddr, Vec<String>)> {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok()?;
        let (ours, rest): (Vec<_>, Vec<_>) = words.map(str::to_owned).partition(|name| self.has(name));
        (!ours.is_empty()).then_some((address, rest))
    }
}

fn plan(plan: &mut Plan) -> Result<()> {
    let spec = plan.spec;
    let mut entries = plan.context.desired.addresses()?;
    if !entries.iter().any(|(name, _)| *name == spec.name) {
        entries.push((spec.name.clone(), spec.ip.unwrap_or(STAND_IN)));
    }
    let mut text = String::new();
    for (name, address) in &entries {
        writeln!(text, "{address} {name}.{} {name}", spec.domain)?;
    }
    for (name, node) in names_in_directory(plan) {
        // On a line of its own, since Kerberos takes the first name of a line for the server's true one.
        if let Some((_, address)) = entries.iter().find(|(own, _)| *own == node) {
            writeln!(text, "{address} {name}")?;
        }
    }
    // Images map the machine's name to a loopback address, which Slurm and MPI would then advertise. The resolver
    // joins all the lines that have a name, so it is not enough to come first.
    let addresses = entries.iter().map(|(name, address)| (name.as_str(), *address)).collect();
    let names = Names { addresses, domain: format!(".{}", spec.domain) };
    let own_text = Block::own_text(&plan.host.read_bytes(HOSTS)?.unwrap_or_default());
    for (address, rest) in own_text.lines().filter_map(|line| names.rest_of(line)).filter(|it| !it.1.is_empty()) {
        writeln!(text, "{address} {}", rest.join(" "))?;
    }
    let displaces = |words: &[&str]| names.rest_of(&words.join(" ")).is_some();
    plan.block(HOSTS, &Block { text: &text, position: Position::Bottom, displaces: &displaces })?;

    let address = names.addresses.get(spec.name.as_str()).copied().filter(|address| *address != STAND_IN);
    if let Some(address) = address.filter(|_| !plan.host.is_sandbox() && !spec.owns_file(HOSTS)) {
        let name = spec.name.clone();
        plan.check(move |context| require_resolves(&context.host, &name, address));
    }
    Ok(())
}

/// The names that the servers of a hosted directory have in its domain, beyond those that they have as nodes.
fn names_in_directory(plan: &Plan) -> Vec<(String, NodeName)> {
    let servers = plan.spec.hosted_directory().into_iter().flat_map(|hosted| &hosted.servers);
    let own = servers.map(|server| (server.dns_name.to_string(), server.node.clone()));
    let note = plan.context.ledger.read(|records| records.note(&Key::new(StepName::Samba, Samba::REPLICATION)));
    let aliases =
        note.filter(|_| plan.spec.samba.is_some()).and_then(|note| serde_json::from_str::<Aliases>(&note).ok());
    own.filter(|(name, node)| *name != format!("{node}.{}", plan.spec.domain))
        .chain(aliases.unwrap_or_default())
        .collect()
}

fn require_resolves(host: &Host, name: &NodeName, address: IpAddr) -> Result<()> {
    let found = network::addresses(host, name.as_str())?;
    // The resolver leaves out a family in which the machine has no address, as it may not yet.
    ensure!(
        found.is_empty() || found.contains(&address),
        "{name} resolves to {}, though {HOSTS} has {address}; put `files` first under `hosts` in /etc/nsswitch.conf",
        joined(&found, ", ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Sandbox, update};

    #[test]
    fn a_line_loses_the_nodes_name_and_keeps_its_others() {
        let sandbox = Sandbox::new();
        sandbox.put(HOSTS, "127.0.0.1 localhost N1\n::1 n1.lab.test ip6-localhost # image\n10.9.9.9 db # was n1\n");
        let spec = update(json!({"ip": "10.0.0.1"}));
        sandbox.converge(spec.clone());
        let hosts = sandbox.get(HOSTS).unwrap();
        let active: Vec<_> = hosts.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(
            active,
            ["10.9.9.9 db # was n1", "10.0.0.1 n1.lab.test n1", "127.0.0.1 localhost", "::1 ip6-localhost"]
        );
        assert_eq!(sandbox.converge(spec).changes, 0);
    }
}
