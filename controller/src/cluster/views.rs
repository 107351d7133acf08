//! What an operator reads of single nodes: user data, specs and facts.

use anyhow::{Context, Result, bail};
use muster_proto::v1::{Explanation, FactsReply, Selection, UserData};

use super::{
    Cluster,
    selection::{Selected, find_node, fold},
};
use crate::{
    audit::{Actor, Kind},
    clock,
    failure::bad_input,
    user_data,
};

impl Cluster {
    /// Renders each as it is asked for, since a large cluster's user data runs to hundreds of megabytes.
    pub async fn user_data(
        self: &std::sync::Arc<Self>,
        actor: &Actor,
        selection: &Selection,
    ) -> Result<impl Iterator<Item = Result<UserData>> + Send + use<>> {
        self.require_here()?;
        let world = self.world();
        world.require_readable()?;
        let inventory = world.inventory().clone();
        let selected = Selected::new(&inventory, selection)?;
        if let Some((node, pool)) = selected
            .nodes
            .iter()
            .find_map(|chosen| Some((chosen.node, chosen.node.pool.as_ref().filter(|_| chosen.is_named)?)))
        {
            bail!(bad_input(format!("{} belongs to a pool; use `muster user-data {}`", node.name, pool.name)));
        }
        let mut seeds = Vec::new();
        let mut db = self.store.read().await?;
        let pools = selected.pools.iter().map(|pool| pool.name.clone());
        for name in selected.names(|chosen| chosen.node.pool.is_none()).into_iter().chain(pools) {
            let needs_reset = db.node(&name).await?.zip(inventory.node(name.as_str())).is_some_and(|(row, node)| {
                let is_lapsed = || row.standing.unusable(&world.resolver.access(node).enrol, clock::now()).is_some();
                row.standing.revoked_at.is_some() || row.standing.key.is_none() && is_lapsed()
            });
            seeds.push((db.token_seed(&name).await?.context("the inventory is being applied")?, name, needs_reset));
        }
        drop(db);
        let names: Vec<_> = seeds.iter().map(|(_, name, _)| name.clone()).collect();
        let deed = actor.did(Kind::UserData, fold(&names), "");
        let write = self.store.write(move |db| {
            Box::pin(async move {
                for name in &names {
                    db.mark_printed(name).await?;
                }
                db.record(&deed).await
            })
        });
        write.await?;
        let cluster = self.clone();
        Ok(seeds.into_iter().map(move |(seed, name, needs_reset)| {
            Ok(UserData {
                text: user_data::render(&inventory, &cluster.keys, &name, &seed)?,
                name: name.to_string(),
                needs_reset,
            })
        }))
    }

    /// What the node is given now, which during a rollout may be an earlier generation's.
    pub fn spec(&self, name: &str) -> Result<String> {
        self.require_here()?;
        let world = self.world();
        let (world, node) = world.assigned(find_node(world.inventory(), name)?);
        world.require_readable()?;
        Ok(super::shown::spec(node, &self.resolve(world, node)?)?.to_string())
    }

    pub fn explain_spec(&self, name: &str) -> Result<Explanation> {
        self.require_here()?;
        let world = self.world();
        Ok(Explanation { origins: world.assigned(find_node(world.inventory(), name)?).1.origins() })
    }

    pub async fn facts(&self, selection: &Selection) -> Result<FactsReply> {
        self.require_here()?;
        let inventory = self.inventory();
        let mut db = self.store.read().await?;
        let (mut reply, mut unreported) = (FactsReply::default(), Vec::new());
        for chosen in Selected::new(&inventory, selection)?.nodes {
            match db.facts(chosen.node.name.as_str()).await? {
                Some(facts) => drop(reply.facts.insert(chosen.node.name.to_string(), facts)),
                None if chosen.is_named || chosen.node.pool.is_none() => unreported.push(&chosen.node.name),
                None => {}
            }
        }
        reply.unreported = fold(unreported);
        Ok(reply)
    }
}
