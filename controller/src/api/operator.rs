//! The `Operator` service, for one call that `gate` has let through.

use std::{io::Read, pin::Pin, sync::Arc};

use muster_proto::v1::{operator_server::Operator, *};
use tokio_stream::{Stream, StreamExt, wrappers::ReceiverStream};
use tonic::{Request, Response, Status};

use super::Services;
use crate::{
    audit::{Actor, EventKind},
    changes::{self, stopped_note},
    core::{Core, View},
    failure::{reply, to_status},
    maintenance::backup,
    operators, queries,
    rules::launchers,
};

const CHUNK_BYTES: u64 = 1 << 20;

pub struct OperatorApi {
    pub services: Services,
    pub actor: Actor,
}

type Reply<T> = Result<Response<T>, Status>;
type Items<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

fn items<T>(items: impl Iterator<Item = anyhow::Result<T>> + Send + 'static) -> Items<T> {
    Box::pin(tokio_stream::iter(items.map(|item| item.map_err(to_status))))
}

impl OperatorApi {
    fn core(&self) -> &Arc<Core> {
        &self.services.core
    }

    fn view(&self) -> &Arc<View> {
        &self.core().view
    }

    /// Refuses a launcher that names anything outside its pools.
    async fn confined(&self, method: &str, selection: Selection) -> Result<Selection, Status> {
        let Some(pools) = self.actor.pools() else { return Ok(selection) };
        let confined = launchers::confine(&self.core().inventory(), pools, selection);
        if let Err(error) = &confined {
            self.core().record_stranger(self.actor.event(EventKind::Denial, method, error)).await;
        }
        confined.map_err(to_status)
    }

    /// For a change that nodes should hear of.
    async fn reply_to_change(&self, outcome: anyhow::Result<Outcome>) -> Reply<Outcome> {
        let mut outcome = outcome.map_err(to_status)?;
        outcome.notes.extend(stopped_note(self.view()).await);
        reply(Ok(outcome))
    }

    /// For new secrets or host keys, which a held node does not write.
    async fn reply_to_new_value(&self, outcome: anyhow::Result<Outcome>) -> Reply<Outcome> {
        self.reply_to_change(outcome.map(|outcome| changes::holds::with_note(self.view(), outcome))).await
    }
}

#[tonic::async_trait]
impl Operator for OperatorApi {
    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<ApplyReply> {
        let mut applied =
            changes::apply::apply(self.core(), self.actor.clone(), request.into_inner()).await.map_err(to_status)?;
        applied.notes.extend(stopped_note(self.view()).await);
        reply(Ok(applied))
    }

    async fn plan(&self, request: Request<ApplyRequest>) -> Reply<PlanReply> {
        reply(queries::proposal::plan(self.view(), request.into_inner()).await)
    }

    async fn get_history(&self, _: Request<Nothing>) -> Reply<History> {
        reply(queries::history::history(self.view()).await)
    }

    async fn get_inventory(&self, request: Request<GenerationRequest>) -> Reply<ApplyRequest> {
        reply(queries::history::stored_inventory(self.view(), request.get_ref().generation).await)
    }

    async fn explain_spec(&self, request: Request<Named>) -> Reply<Explanation> {
        reply(queries::specs::explain_spec(self.view(), &request.get_ref().name))
    }

    type GetUserDataStream = Items<UserData>;

    async fn get_user_data(&self, request: Request<Selection>) -> Reply<Items<UserData>> {
        reply(changes::user_data::user_data(self.core(), &self.actor, request.get_ref()).await.map(items))
    }

    async fn get_bake_user_data(&self, request: Request<RoleNames>) -> Reply<UserData> {
        reply(changes::user_data::for_image(self.view(), &request.get_ref().names))
    }

    type ClaimStream = Items<UserData>;

    async fn claim(&self, request: Request<Selection>) -> Reply<Items<UserData>> {
        let selection = self.confined("Claim", request.into_inner()).await?;
        reply(changes::claims::claim(self.core(), self.actor.clone(), selection).await.map(items))
    }

    async fn release(&self, request: Request<Selection>) -> Reply<Outcome> {
        let selection = self.confined("Release", request.into_inner()).await?;
        reply(changes::claims::release(self.core(), self.actor.clone(), selection).await)
    }

    async fn get_status(&self, request: Request<StatusRequest>) -> Reply<ClusterStatus> {
        let mut request = request.into_inner();
        request.selection = Some(self.confined("GetStatus", request.selection.unwrap_or_default()).await?);
        let status = queries::status::status(self.view(), request).await;
        reply(if self.actor.pools().is_some() { status.map(launchers::for_launcher) } else { status })
    }

    async fn get_node(&self, request: Request<Named>) -> Reply<NodeDetail> {
        let Named { name } = request.into_inner();
        self.confined("GetNode", Selection { sets: vec![name.clone()], is_single: true }).await?;
        let detail = queries::detail::node_detail(self.view(), &name).await;
        reply(if self.actor.pools().is_some() { detail.map(launchers::detail_for_launcher) } else { detail })
    }

    async fn get_spec(&self, request: Request<Named>) -> Reply<Text> {
        reply(queries::specs::spec(self.view(), &request.get_ref().name).map(|text| Text { text }))
    }

    async fn get_facts(&self, request: Request<Selection>) -> Reply<FactsReply> {
        reply(queries::specs::facts(self.view(), request.get_ref()).await)
    }

    async fn get_log(&self, request: Request<Named>) -> Reply<Log> {
        reply(queries::logs::log(self.view(), &request.get_ref().name).await)
    }

    async fn get_events(&self, request: Request<EventsRequest>) -> Reply<Events> {
        reply(queries::events::events(self.view(), request.into_inner()).await)
    }

    async fn doctor(&self, _: Request<Nothing>) -> Reply<Checkup> {
        reply(queries::doctor::doctor(self.view(), &self.services.agents, self.services.accounts.log_in()).await)
    }

    async fn export_known_hosts(&self, _: Request<Nothing>) -> Reply<Text> {
        reply(queries::known_hosts::known_hosts(self.view(), None).await.map(|text| Text { text }))
    }

    async fn export(&self, request: Request<ExportRequest>) -> Reply<Text> {
        reply(queries::formats::export(self.view(), request.into_inner()).await.map(|text| Text { text }))
    }

    async fn get_ssh_login(&self, request: Request<Named>) -> Reply<SshLogin> {
        reply(queries::formats::ssh_login(self.view(), &request.get_ref().name).await)
    }

    async fn get_identity(&self, _: Request<Nothing>) -> Reply<Text> {
        reply(queries::known_hosts::identity(self.view()).map(|text| Text { text }))
    }

    async fn list_secrets(&self, _: Request<Nothing>) -> Reply<SecretList> {
        reply(queries::secrets::list(self.view()).await)
    }

    async fn get_secret(&self, request: Request<Named>) -> Reply<SecretValue> {
        let Named { name } = request.into_inner();
        reply(changes::secrets::read(self.core(), &self.actor, &name).await.map(|value| SecretValue { name, value }))
    }

    async fn set_secret(&self, request: Request<SecretValue>) -> Reply<Outcome> {
        let SecretValue { name, value } = request.into_inner();
        self.reply_to_new_value(changes::secrets::set(self.core(), self.actor.clone(), name, value).await).await
    }

    async fn rotate_secret(&self, request: Request<Named>) -> Reply<Outcome> {
        self.reply_to_new_value(
            changes::secrets::rotate(self.core(), self.actor.clone(), request.into_inner().name).await,
        )
        .await
    }

    async fn list_users(&self, _: Request<Nothing>) -> Reply<UserList> {
        reply(queries::users::list(self.view()).await)
    }

    async fn get_user_passwords(&self, request: Request<UserPasswordsRequest>) -> Reply<UserPasswords> {
        reply(changes::users::passwords(self.core(), self.actor.clone(), request.into_inner()).await)
    }

    async fn lock_users(&self, request: Request<LockUsersRequest>) -> Reply<LockedUsers> {
        reply(changes::users::lock(self.core(), self.actor.clone(), request.into_inner()).await)
    }

    async fn reset(&self, request: Request<ResetRequest>) -> Reply<Outcome> {
        reply(changes::lifecycle::reset(self.core(), self.actor.clone(), request.into_inner()).await)
    }

    async fn revoke(&self, request: Request<Selection>) -> Reply<Outcome> {
        self.reply_to_change(changes::lifecycle::revoke(self.core(), self.actor.clone(), request.into_inner()).await)
            .await
    }

    async fn rotate_host_keys(&self, request: Request<Selection>) -> Reply<Outcome> {
        self.reply_to_new_value(changes::host_keys::rotate(self.core(), self.actor.clone(), request.into_inner()).await)
            .await
    }

    async fn rotate_keys(&self, request: Request<RotateRequest>) -> Reply<Rotation> {
        reply(changes::rotation::rotate(self.core(), self.actor.clone(), request.into_inner()).await)
    }

    async fn get_rotation(&self, _: Request<Nothing>) -> Reply<Rotation> {
        reply(queries::rotation::rotation(self.view()).await)
    }

    async fn get_leftovers(&self, _: Request<Nothing>) -> Reply<Leftovers> {
        reply(queries::rotation::leftovers(self.view()).await)
    }

    async fn admit(&self, request: Request<AdmitRequest>) -> Reply<Outcome> {
        self.reply_to_change(changes::admission::admit(self.core(), self.actor.clone(), request.into_inner()).await)
            .await
    }

    async fn get_bastion_access(&self, _: Request<Nothing>) -> Reply<BastionAccess> {
        reply(changes::secrets::read_bastion_access(self.core(), &self.actor).await)
    }

    async fn upgrade_agents(&self, request: Request<Selection>) -> Reply<Outcome> {
        reply(changes::upgrades::upgrade_agents(self.core(), self.actor.clone(), request.into_inner()).await)
    }

    async fn get_drift(&self, request: Request<DriftRequest>) -> Reply<Drift> {
        reply(queries::drift::drift(self.view(), request.into_inner()).await)
    }

    async fn hold(&self, request: Request<HoldRequest>) -> Reply<Outcome> {
        self.reply_to_change(changes::holds::hold(self.core(), self.actor.clone(), request.into_inner()).await).await
    }

    async fn unhold(&self, request: Request<Selection>) -> Reply<Outcome> {
        self.reply_to_change(changes::holds::unhold(self.core(), self.actor.clone(), request.into_inner()).await).await
    }

    type RunStream = Items<RunProgress>;

    async fn run(&self, request: Request<RunRequest>) -> Reply<Items<RunProgress>> {
        let progress = changes::run::start(self.core(), self.actor.clone(), request.into_inner()).await;
        reply(progress.map(|progress| Box::pin(ReceiverStream::new(progress).map(Ok)) as Items<_>))
    }

    async fn start_maintenance(&self, request: Request<MaintenanceRequest>) -> Reply<MaintenanceReply> {
        reply(changes::maintenance::start(self.core(), self.actor.clone(), request.into_inner()).await)
    }

    async fn cancel_maintenance(&self, _: Request<Nothing>) -> Reply<Maintenance> {
        reply(changes::maintenance::cancel(self.core(), self.actor.clone()).await)
    }

    async fn add_operator(&self, request: Request<AddOperatorRequest>) -> Reply<Invitation> {
        reply(operators::add(self.core(), self.actor.clone(), request.into_inner()).await)
    }

    async fn list_operators(&self, _: Request<Nothing>) -> Reply<OperatorList> {
        reply(operators::list(self.core()).await)
    }

    async fn remove_operator(&self, request: Request<Named>) -> Reply<Nothing> {
        reply(operators::remove(self.core(), self.actor.clone(), &request.get_ref().name).await.map(|()| Nothing {}))
    }

    async fn elevate(&self, request: Request<ElevateRequest>) -> Reply<OperatorInfo> {
        reply(operators::elevate(self.core(), self.actor.clone(), request.into_inner()).await)
    }

    async fn confirm_backup(&self, request: Request<BackedUpKeys>) -> Reply<Nothing> {
        reply(backup::confirm(self.core(), request.into_inner().sealed).await.map(|()| Nothing {}))
    }

    type SnapshotStream = Items<SnapshotChunk>;

    async fn snapshot(&self, _: Request<Nothing>) -> Reply<Items<SnapshotChunk>> {
        let archive = backup::archive(self.core(), self.actor.event(EventKind::Backup, "", "")).await;
        reply(archive.map(|mut archive| {
            items(std::iter::from_fn(move || {
                let mut data = Vec::new();
                let read = archive.by_ref().take(CHUNK_BYTES).read_to_end(&mut data);
                read.map(|length| (length > 0).then_some(SnapshotChunk { data })).map_err(Into::into).transpose()
            }))
        }))
    }
}
