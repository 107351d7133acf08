//! The `Operator` service, for one call that `gate` has let through.

use std::{pin::Pin, sync::Arc};

use muster_proto::v1::{operator_server::Operator, *};
use tokio_stream::Stream;
use tonic::{Request, Response, Status};

use crate::{
    agents::Agents,
    audit::{Actor, Kind},
    cluster::Cluster,
    failure::{reply, to_status},
};

const CHUNK_BYTES: usize = 1 << 20;

pub struct OperatorApi {
    pub cluster: Arc<Cluster>,
    pub agents: Arc<Agents>,
    pub actor: Actor,
}

type Reply<T> = Result<Response<T>, Status>;
type Items<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

fn items<T>(items: impl Iterator<Item = anyhow::Result<T>> + Send + 'static) -> Items<T> {
    Box::pin(tokio_stream::iter(items.map(|item| item.map_err(to_status))))
}

impl OperatorApi {
    /// For a change that nodes should hear of.
    async fn reply_to_change(&self, outcome: anyhow::Result<Outcome>) -> Reply<Outcome> {
        let mut outcome = outcome.map_err(to_status)?;
        outcome.notes.extend(self.cluster.stopped_note().await);
        reply(Ok(outcome))
    }
}

#[tonic::async_trait]
impl Operator for OperatorApi {
    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<ApplyReply> {
        let mut applied = self.cluster.apply(self.actor.clone(), request.into_inner()).await.map_err(to_status)?;
        applied.notes.extend(self.cluster.stopped_note().await);
        reply(Ok(applied))
    }

    async fn plan(&self, request: Request<ApplyRequest>) -> Reply<PlanReply> {
        reply(self.cluster.plan(request.into_inner()).await)
    }

    async fn get_history(&self, _: Request<Nothing>) -> Reply<History> {
        reply(self.cluster.history().await)
    }

    async fn get_inventory(&self, request: Request<GenerationRequest>) -> Reply<ApplyRequest> {
        reply(self.cluster.stored_inventory(request.get_ref().generation).await)
    }

    async fn explain_spec(&self, request: Request<Named>) -> Reply<Explanation> {
        reply(self.cluster.explain_spec(&request.get_ref().name))
    }

    type GetUserDataStream = Items<UserData>;

    async fn get_user_data(&self, request: Request<Selection>) -> Reply<Items<UserData>> {
        reply(self.cluster.user_data(&self.actor, request.get_ref()).await.map(items))
    }

    async fn get_status(&self, request: Request<StatusRequest>) -> Reply<ClusterStatus> {
        reply(self.cluster.status(request.into_inner()).await)
    }

    async fn get_node(&self, request: Request<Named>) -> Reply<NodeDetail> {
        reply(self.cluster.node_detail(&request.get_ref().name).await)
    }

    async fn get_spec(&self, request: Request<Named>) -> Reply<Text> {
        reply(self.cluster.spec(&request.get_ref().name).map(|text| Text { text }))
    }

    async fn get_facts(&self, request: Request<Selection>) -> Reply<FactsReply> {
        reply(self.cluster.facts(request.get_ref()).await)
    }

    async fn get_log(&self, request: Request<Named>) -> Reply<Log> {
        reply(self.cluster.log(&request.get_ref().name).await)
    }

    async fn get_events(&self, request: Request<EventsRequest>) -> Reply<Events> {
        reply(self.cluster.events(request.into_inner()).await)
    }

    async fn doctor(&self, _: Request<Nothing>) -> Reply<Checkup> {
        reply(self.cluster.doctor(&self.agents).await)
    }

    async fn export_known_hosts(&self, _: Request<Nothing>) -> Reply<Text> {
        reply(self.cluster.known_hosts(None).await.map(|text| Text { text }))
    }

    async fn export(&self, request: Request<ExportRequest>) -> Reply<Text> {
        reply(self.cluster.export(request.into_inner()).await.map(|text| Text { text }))
    }

    async fn get_ssh_login(&self, request: Request<Named>) -> Reply<SshLogin> {
        reply(self.cluster.ssh_login(&request.get_ref().name).await)
    }

    async fn get_identity(&self, _: Request<Nothing>) -> Reply<Text> {
        reply(self.cluster.identity().map(|text| Text { text }))
    }

    async fn list_secrets(&self, _: Request<Nothing>) -> Reply<SecretList> {
        reply(self.cluster.list_secrets().await)
    }

    async fn get_secret(&self, request: Request<Named>) -> Reply<SecretValue> {
        let Named { name } = request.into_inner();
        reply(self.cluster.secret(&self.actor, &name).await.map(|value| SecretValue { name, value }))
    }

    async fn set_secret(&self, request: Request<SecretValue>) -> Reply<Outcome> {
        let SecretValue { name, value } = request.into_inner();
        self.reply_to_change(self.cluster.set_secret(self.actor.clone(), name, value).await).await
    }

    async fn rotate_secret(&self, request: Request<Named>) -> Reply<Outcome> {
        self.reply_to_change(self.cluster.rotate_secret(self.actor.clone(), request.into_inner().name).await).await
    }

    async fn reset(&self, request: Request<ResetRequest>) -> Reply<Outcome> {
        reply(self.cluster.reset(self.actor.clone(), request.into_inner()).await)
    }

    async fn revoke(&self, request: Request<Selection>) -> Reply<Outcome> {
        self.reply_to_change(self.cluster.revoke(self.actor.clone(), request.into_inner()).await).await
    }

    async fn rotate_host_keys(&self, request: Request<Selection>) -> Reply<Outcome> {
        self.reply_to_change(self.cluster.rotate_host_keys(self.actor.clone(), request.into_inner()).await).await
    }

    async fn upgrade_agents(&self, request: Request<Selection>) -> Reply<Outcome> {
        reply(self.cluster.upgrade_agents(&self.actor, request.get_ref()).await)
    }

    async fn add_operator(&self, request: Request<AddOperatorRequest>) -> Reply<Invitation> {
        reply(self.cluster.add_operator(self.actor.clone(), request.into_inner()).await)
    }

    async fn list_operators(&self, _: Request<Nothing>) -> Reply<OperatorList> {
        reply(self.cluster.list_operators().await)
    }

    async fn remove_operator(&self, request: Request<Named>) -> Reply<Nothing> {
        reply(self.cluster.remove_operator(self.actor.clone(), &request.get_ref().name).await.map(|()| Nothing {}))
    }

    async fn elevate(&self, request: Request<ElevateRequest>) -> Reply<OperatorInfo> {
        reply(self.cluster.elevate(self.actor.clone(), request.into_inner()).await)
    }

    type SnapshotStream = Items<SnapshotChunk>;

    async fn snapshot(&self, _: Request<Nothing>) -> Reply<Items<SnapshotChunk>> {
        let chunks = |archive: Vec<u8>| {
            let starts = (0..archive.len()).step_by(CHUNK_BYTES);
            starts.map(move |start| {
                Ok(SnapshotChunk { data: archive[start..archive.len().min(start + CHUNK_BYTES)].to_vec() })
            })
        };
        reply(self.cluster.snapshot(self.actor.did(Kind::Backup, "", "")).await.map(chunks).map(items))
    }
}
