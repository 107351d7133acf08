//! Which server of a hosted directory may make its domain. A second domain would lack the passwords that users chose,
//! so one is made only when no machine that is still enrolled can have the first.

use muster_inventory::Inventory;
use muster_proto::{NodeName, v1::DomainTask};

use crate::model::{Domain, selection::fold};

/// What `server` is to do, and the servers that this concerns. `copy` is the founding of the copy that it has. `unheard`
/// are the enrolled servers that have not reported since a restore, which may have lost that they hold the domain.
pub fn claim(domain: &mut Domain, server: &NodeName, copy: &str, unheard: &[NodeName]) -> (DomainTask, Vec<NodeName>) {
    domain.holders.remove(server);
    let others = Vec::from_iter(domain.holders.iter().cloned());
    if copy.is_empty() {
        domain.outdated.remove(server);
        let unheard: Vec<_> = unheard.iter().filter(|name| *name != server).cloned().collect();
        return match (others.is_empty(), unheard.is_empty()) {
            (false, _) => (DomainTask::Join, others),
            (true, false) => (DomainTask::Wait, unheard),
            (true, true) => (DomainTask::Found, Vec::new()),
        };
    }
    if !others.is_empty() && (copy != domain.founding || domain.outdated.contains(server)) {
        return (DomainTask::Join, others);
    }
    domain.outdated.remove(server);
    domain.holders.insert(server.clone());
    domain.founding = copy.into();
    (DomainTask::Keep, Vec::new())
}

/// Brings the record into line with a new inventory. Returns how that would lose users' passwords, if it would.
pub fn follow(domain: &mut Domain, inventory: &Inventory, is_online: impl Fn(&NodeName) -> bool) -> Option<String> {
    // Without a hosted directory the servers keep their data, so that a rollback finds it.
    let (name, hosted) = inventory.hosted_directory()?;
    let (had, holders) = (domain.name.clone(), std::mem::take(&mut domain.holders));
    if had != name.as_str() {
        *domain = Domain { name: name.to_string(), ..Domain::default() };
        return (!holders.is_empty()).then(|| format!("the directory's `domain` would change from {had} to {name}"));
    }
    for holder in &holders {
        if hosted.is_server(holder.as_str()) { &mut domain.holders } else { &mut domain.outdated }
            .insert(holder.clone());
    }
    if domain.holders != holders && !domain.holders.is_empty() && !domain.holders.iter().any(is_online) {
        let (staying, leaving) = (fold(&domain.holders), fold(holders.difference(&domain.holders)));
        return Some(format!("{staying} is offline, and cannot fetch the last changes from {leaving}"));
    }
    (!holders.is_empty() && domain.holders.is_empty()).then(|| {
        format!(
            "only {} has the directory's data, so add the new servers first, and wait until they are ready",
            fold(&holders)
        )
    })
}

#[cfg(test)]
mod tests {
    use DomainTask::*;

    use super::*;
    use crate::rules::testing::inventory;

    fn ask(domain: &mut Domain, server: &str, copy: &str) -> DomainTask {
        claim(domain, &server.parse().unwrap(), copy, &[]).0
    }

    fn apply(domain: &mut Domain, name: &str, servers: &str) -> Option<String> {
        follow(
            domain,
            &inventory(&format!(
                "nodes: {{'dc[1-3]': {{}}}}\ndirectory: {{type: hosted, domain: {name}, servers: {servers}}}"
            )),
            |name| name.as_str() == "dc1",
        )
    }

    #[test]
    fn of_two_that_race_the_first_to_claim_keeps_its_domain() {
        let domain = &mut Domain::default();
        assert_eq!([ask(domain, "dc1", ""), ask(domain, "dc2", "")], [Found, Found]);
        assert_eq!([ask(domain, "dc2", "b"), ask(domain, "dc1", "a"), ask(domain, "dc1", "")], [Keep, Join, Join]);
        assert_eq!([ask(domain, "dc1", "b"), ask(domain, "dc2", "b")], [Keep, Keep]);
        assert_eq!((domain.founding.as_str(), domain.holders.len()), ("b", 2));
    }

    #[test]
    fn a_domain_is_made_again_only_when_every_copy_is_gone() {
        let domain = &mut Domain::default();
        assert_eq!([ask(domain, "dc1", "a"), ask(domain, "dc2", "a")], [Keep, Keep]);
        assert_eq!([ask(domain, "dc1", ""), ask(domain, "dc1", "")], [Join, Join]);
        assert_eq!([ask(domain, "dc2", ""), ask(domain, "dc1", "")], [Found, Found]);
        let unheard = ["dc1", "dc2"].map(|name| name.parse().unwrap());
        assert_eq!(claim(domain, &unheard[0], "", &unheard), (Wait, vec![unheard[1].clone()]));
    }

    #[test]
    fn a_server_that_comes_back_to_the_list_copies_the_domain_again() {
        let domain = &mut Domain::default();
        assert_eq!(apply(domain, "d.org", "[dc1, dc2]"), None);
        assert_eq!([ask(domain, "dc1", "a"), ask(domain, "dc2", "a")], [Keep, Keep]);
        assert_eq!([apply(domain, "d.org", "[dc1]"), apply(domain, "d.org", "[dc1, dc2]")], [None, None]);
        assert_eq!(["a", "a", "", "a"].map(|copy| ask(domain, "dc2", copy)), [Join, Join, Join, Keep]);
        assert!(apply(&mut domain.clone(), "d.org", "[dc3]").unwrap().starts_with("only dc[1-2] has"));
        assert!(apply(&mut domain.clone(), "d.org", "[dc2]").unwrap().starts_with("dc2 is offline"));
        assert!(apply(domain, "e.org", "[dc1, dc2]").unwrap().contains("from d.org to e.org"));
        assert_eq!(ask(domain, "dc1", ""), Found);
    }
}
