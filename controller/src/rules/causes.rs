//! Follows nodes that wait for each other to the one that holds them all up.

use muster_proto::{
    NodeName,
    v1::{NodeState, NodeStatus, RootCause},
};

/// Enough for any real cluster. It bounds what lying nodes can make a status cost.
const LONGEST_CHAIN: usize = 8;

pub struct Waiter {
    pub status: NodeStatus,
    pub waits_for: Option<NodeName>,
    /// It is not enrolled, and nothing is known to be in its way.
    pub awaits_launch: bool,
}

/// `None` if the node that it waits for is well, since its own cause then says more.
pub fn trace<'a>(start: &Waiter, find: impl Fn(&str) -> Option<&'a Waiter>) -> Option<RootCause> {
    let mut chain = Vec::<&Waiter>::new();
    let mut next = start.waits_for.as_ref().filter(|_| start.status.state() != NodeState::Ready);
    while let Some(waiter) = next.and_then(|name| find(name.as_str())) {
        let server = &waiter.status;
        let is_well = server.state() == NodeState::Ready && server.online;
        let has_looped = server.name == start.status.name || chain.iter().any(|seen| seen.status.name == server.name);
        if is_well || has_looped || chain.len() == LONGEST_CHAIN {
            break;
        }
        chain.push(waiter);
        next = waiter.waits_for.as_ref().filter(|_| server.online);
    }
    let root = chain.pop()?;
    let through = chain.iter().map(|waiter| waiter.status.name.clone()).collect();
    Some(RootCause { node: root.status.name.clone(), trouble: trouble(root), through })
}

fn trouble(Waiter { status: node, awaits_launch, .. }: &Waiter) -> String {
    let cause = &node.cause;
    match node.state() {
        NodeState::Revoked => "is revoked".into(),
        NodeState::Pending if *awaits_launch => "is not enrolled".into(),
        NodeState::Pending => format!("is not enrolled: {cause}"),
        NodeState::Failed if node.online => format!("has failed: {cause}"),
        NodeState::Failed => format!("is offline, and had failed: {cause}"),
        _ if !node.online => "is offline".into(),
        _ => format!("is held up by {cause}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node is its name, state, presence and the node that it waits for. The first is traced.
    fn traced(nodes: &[(&str, NodeState, bool, &'static str)]) -> Option<String> {
        let status = |(name, state, online, waits_for): &(&str, NodeState, bool, &'static str)| {
            let (name, cause) = (name.to_string(), format!("{name}'s cause"));
            let status = NodeStatus { name, state: (*state).into(), online: *online, cause, ..Default::default() };
            Waiter { status, waits_for: waits_for.parse().ok(), awaits_launch: false }
        };
        let waiters: Vec<_> = nodes.iter().map(status).collect();
        let root = trace(&waiters[0], |name| waiters.iter().find(|waiter| waiter.status.name == name))?;
        Some(format!("{:?} {} {}", root.through, root.node, root.trouble))
    }

    #[test]
    fn a_chain_ends_at_the_last_node_in_trouble() {
        use NodeState::{Converging, Failed, Ready};
        let client = ("cpu", Converging, true, "nfs");
        let chain = [client, ("nfs", Converging, true, "san"), ("san", Failed, true, "")];
        assert_eq!(traced(&chain).unwrap(), r#"["nfs"] san has failed: san's cause"#);
        assert_eq!(traced(&[client, ("nfs", Ready, false, "")]).unwrap(), "[] nfs is offline");
        assert_eq!(traced(&[client, ("nfs", Converging, true, "cpu")]).unwrap(), "[] nfs is held up by nfs's cause");
        assert_eq!(traced(&[client, ("nfs", Ready, true, "")]), None);
        assert_eq!(traced(&[client]), None);
    }
}
