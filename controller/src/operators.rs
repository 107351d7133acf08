//! Inviting, admitting, elevating and removing operators.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result, bail};
use muster_inventory::spelling;
use muster_proto::{
    Endpoint, Host, plain_text,
    v1::{
        AddOperatorRequest, ElevateRequest, FollowRootReply, FollowRootRequest, Invitation, LoginReply, LoginRequest,
        OperatorInfo, OperatorList,
    },
};

use crate::{
    audit::{Actor, EventKind},
    core::Core,
    failure::{bad_input, refusal},
    identity::{
        NodeKey, OperatorCertificate, digest,
        operators::{Operator, OperatorName, Role},
        random_bytes,
    },
    rules::launchers::claim_pool,
    store::Db,
};

const LONGEST_INVITATION: Duration = Duration::from_secs(30 * 86_400);
const WRONG_INVITATION: &str = "the invitation is not valid; it has been withdrawn, or is another cluster's";

async fn holder(db: &mut Db, name: &OperatorName, key: Option<NodeKey>, now: i64) -> Result<Operator> {
    match db.operator(name.as_str()).await?.filter(|operator| operator.key == key) {
        Some(operator) if now < operator.expires_at => Ok(operator),
        Some(_) => bail!(refusal(format!("the certificate of {name} has expired; ask an admin for a new invitation"))),
        None => bail!(refusal(format!("{name} has been removed from this cluster's operators"))),
    }
}

/// Asked for each call, so that a removal or the end of an elevation takes effect at once.
pub async fn operator(core: &Core, certificate: &OperatorCertificate) -> Result<Operator> {
    holder(&mut core.read().await?, &certificate.name, Some(certificate.key), core.clock.now()).await
}

pub async fn until_removed(core: &Core, certificate: &OperatorCertificate) {
    let mut removals = core.signals.operator_removed.subscribe();
    while operator(core, certificate).await.is_ok() && removals.changed().await.is_ok() {}
}

pub async fn add(core: &Core, actor: Actor, request: AddOperatorRequest) -> Result<Invitation> {
    core.require_here()?;
    let (name, role): (OperatorName, Role) = (request.name.parse()?, request.role.parse()?);
    let may_elevate_to = request.may_elevate_to.as_deref().map(str::parse).transpose()?;
    if may_elevate_to.is_some_and(|higher: Role| higher <= role) {
        bail!(bad_input(format!("one can elevate only to a role above {}", role.word())));
    }
    if role == Role::Launcher && may_elevate_to.is_some() {
        bail!(bad_input("a launcher cannot elevate"));
    }
    let pool = match (role, request.pool) {
        (Role::Launcher, Some(pool)) => Some(claim_pool(&core.inventory(), &pool)?.name.clone()),
        (Role::Launcher, None) => bail!(bad_input("a launcher needs --pool POOL")),
        (_, Some(_)) => bail!(bad_input("--pool goes only with --role launcher")),
        (_, None) => None,
    };
    let of_pool = pool.as_ref().map(|pool| format!(" of {pool}")).unwrap_or_default();
    if !(1..=LONGEST_INVITATION.as_secs()).contains(&request.expires_in_seconds) {
        bail!(bad_input("an invitation lasts from 1s to 30d"));
    }
    if actor.lasting_role() != Some(Role::Admin) {
        bail!(refusal("an elevation does not let you add operators, since they would outlast it"));
    }
    let token = hex::encode(random_bytes(24)?);
    let operator = Operator {
        name: name.clone(),
        role,
        may_elevate_to,
        token_digest: digest([token.as_bytes()]),
        key: None,
        expires_at: core.clock.now().saturating_add_unsigned(request.expires_in_seconds),
        elevation: None,
        pool,
        roots_behind: 0,
    };
    let higher = may_elevate_to.map(|role| format!(", and may elevate to {}", role.word())).unwrap_or_default();
    let event = actor.event(EventKind::OperatorAdd, &name, format_args!("{}{of_pool}{higher}", role.word()));
    let write = core.commit(move |db| {
        Box::pin(async move {
            let now = db.now();
            let name = &operator.name;
            if db.operator(name.as_str()).await?.is_some_and(|old| old.key.is_some() && now < old.expires_at) {
                bail!(bad_input(format!("{name} is an operator already; run `muster operator remove {name}` first")));
            }
            db.put_operator(&operator).await?;
            db.record(&event).await
        })
    });
    write.await?;
    Ok(Invitation {
        cluster: core.inventory().cluster.to_string(),
        name: name.to_string(),
        token,
        root: core.keys().root.certificate().to_vec(),
        addresses: addresses_for_operators(core),
    })
}

/// Operators are mostly outside the cluster, so public addresses come first.
fn addresses_for_operators(core: &Core) -> Vec<String> {
    let inventory = core.inventory();
    let public = |endpoint: &Endpoint| {
        Some(Endpoint { host: Host::Ip(inventory.node_at(&endpoint.host)?.public_ip?), port: endpoint.port })
    };
    let all = inventory.controllers.iter().filter_map(public).chain(inventory.controllers.iter().cloned());
    all.map(|endpoint| endpoint.to_string()).collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

pub async fn login(core: &Core, request: LoginRequest, key: NodeKey, source: IpAddr) -> Result<LoginReply> {
    let name: OperatorName = request.name.parse().map_err(|_| refusal(WRONG_INVITATION))?;
    let offered = digest([request.token.as_bytes()]);
    let is_invited = move |operator: &Operator| operator.token_digest == offered;
    let stranger = |why: &str| Actor::Machine(source).event(EventKind::Refusal, format_args!("operator:{name}"), why);
    let known = core.read().await?.operator(name.as_str()).await?;
    if !known.as_ref().is_some_and(&is_invited) {
        core.record_stranger(stranger("a wrong invitation")).await;
        bail!(refusal(WRONG_INVITATION));
    }
    let invited = name.clone();
    let write = core.commit(move |db| {
        Box::pin(async move {
            let now = db.now();
            let found = db.operator(invited.as_str()).await?.filter(is_invited);
            let mut operator = found.ok_or_else(|| refusal(WRONG_INVITATION))?;
            if operator.accept_invitation(key, now)? {
                db.put_operator(&operator).await?;
                db.record(&Actor::Operator(operator.clone().into(), source).event(EventKind::Login, &invited, ""))
                    .await?;
            }
            Ok(operator)
        })
    });
    let operator = match write.await {
        Ok(operator) => operator,
        Err(error) => {
            core.record_stranger(stranger(&error.to_string())).await;
            return Err(error);
        }
    };
    let certificate = core.keys().root.certify_operator(&name, &key, core.clock.now(), operator.expires_at)?;
    Ok(LoginReply { certificate, operator: Some(operator.describe(core.clock.now())) })
}

pub async fn follow_root(core: &Core, request: FollowRootRequest, key: NodeKey) -> Result<FollowRootReply> {
    let name: OperatorName = request.name.parse()?;
    let operator = holder(&mut core.read().await?, &name, Some(key), core.clock.now()).await?;
    core.catch_up().await?;
    let snapshot = core.snapshot();
    let root = &snapshot.keys.root;
    let certificate = root.certify_operator(&name, &key, core.clock.now(), operator.expires_at)?;
    if operator.roots_behind > 0 && request.stored_root == root.certificate() {
        let sealed_keys = snapshot.sealed_keys.clone();
        let write = core.commit(move |db| {
            Box::pin(async move {
                let now = db.now();
                let operator = holder(db, &name, Some(key), now).await?;
                // A later rotation may have overtaken this call.
                let roots_behind =
                    if db.cluster().await?.sealed_keys == sealed_keys { 0 } else { operator.roots_behind };
                db.put_operator(&Operator { roots_behind, ..operator }).await
            })
        });
        write.await?;
        core.status_changed();
    }
    Ok(FollowRootReply { root: root.certificate().to_vec(), certificate })
}

pub async fn list(core: &Core) -> Result<OperatorList> {
    let operators = core.read().await?.operators().await?;
    Ok(OperatorList { operators: operators.iter().map(|operator| operator.describe(core.clock.now())).collect() })
}

pub async fn remove(core: &Core, actor: Actor, name: &str) -> Result<()> {
    core.require_here()?;
    let name: OperatorName = name.parse()?;
    let write = core.commit(move |db| {
        Box::pin(async move {
            let operators = db.operators().await?;
            if operators.iter().all(|operator| operator.name != name) {
                let hint = spelling::hint(name.as_str(), operators.iter().map(|operator| operator.name.as_str()));
                bail!(bad_input(format!("{name} is not an operator{hint}")));
            }
            let is_admin = operators.iter().any(|operator| operator.name == name && operator.role == Role::Admin);
            if is_admin && actor.lasting_role() != Some(Role::Admin) {
                bail!(refusal("an elevation does not let you remove an admin, since you could not add another"));
            }
            db.delete_operator(name.as_str()).await?;
            db.record(&actor.event(EventKind::OperatorRemove, &name, "")).await
        })
    });
    write.await
}

pub async fn elevate(core: &Core, actor: Actor, request: ElevateRequest) -> Result<OperatorInfo> {
    let Actor::Operator(caller, _) = actor.clone() else {
        bail!(bad_input(
            "with the state directory you may do everything already; `elevate` is for `--controller ADDR`"
        ));
    };
    let (length, reason) = (Duration::from_secs(request.seconds), plain_text(&request.reason, 500));
    if !length.is_zero() && reason.is_empty() {
        bail!(bad_input("give a reason"));
    }
    let wanted = request.role.as_deref().map(str::parse).transpose()?;
    let (name, asker) = (caller.name.clone(), actor.clone());
    let write = core.commit(move |db| {
        Box::pin(async move {
            let now = db.now();
            let mut operator = holder(db, &caller.name, caller.key, now).await?;
            let detail = if length.is_zero() {
                operator.elevation.take().map(|_| "ended".to_owned())
            } else {
                let role = operator.elevate(wanted, length, now)?;
                Some(format!("to {} for {}: {reason}", role.word(), humantime::format_duration(length)))
            };
            if let Some(detail) = detail {
                db.put_operator(&operator).await?;
                db.record(&actor.event(EventKind::Elevate, &operator.name, detail)).await?;
            }
            Ok(operator.describe(now))
        })
    });
    let outcome = write.await;
    if let Some(error) = outcome.as_ref().err().filter(|error| error.is::<crate::failure::Refusal>()) {
        core.record_stranger(asker.event(EventKind::Denial, "Elevate", error)).await;
    }
    outcome.with_context(|| format!("elevate {name}"))
}
