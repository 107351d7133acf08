//! Local accounts. The unnamed item is the admin, and the others are `group NAME` and `user NAME`.

pub mod admin;
mod group;
pub mod home;
pub mod shell;
pub mod sudo;
mod user;

use anyhow::Result;
use muster_proto::{Spec, StepName, spec::User};

use super::{Step, one_item_if, package_unless_present, step};
use crate::{
    engine::JobResult,
    plan::{Context, Plan},
};

/// Items take turns, since the tools lock one database, and by their names groups come before users.
pub const STEP: Step = Step {
    packages: |context, _, _| {
        let spec = &context.desired.spec;
        let has_sudoers = spec.admin.is_some() || spec.users.values().any(|user| user.sudo);
        if has_sudoers { package_unless_present(context, "visudo", "sudo") } else { Vec::new() }
    },
    converge,
    ..Step::new(StepName::Accounts, items, plan)
};

const GROUP_ITEM: &str = "group ";
/// Outside the homes, which may be on a server that squashes root, or is down.
const KEYS_DIRECTORY: &str = "/etc/ssh/authorized_keys.d";

fn items(context: &Context) -> Vec<String> {
    let spec = &context.desired.spec;
    let groups = spec.groups.keys().map(|name| format!("{GROUP_ITEM}{name}"));
    let users = spec.users.keys().map(|name| format!("{}{name}", User::ITEM));
    one_item_if(spec.admin.is_some()).into_iter().chain(groups).chain(users).collect()
}

/// Users that are dropped go first, since a group cannot go while it is someone's primary one.
fn converge(step: &Step, context: &Context, items: &[String]) -> JobResult {
    let mut items = items.to_vec();
    items.sort_by_key(|item| {
        item.strip_prefix(User::ITEM).is_none_or(|name| context.desired.spec.users.contains_key(name))
    });
    step::converge_each(step, context, &items)
}

fn plan(plan: &mut Plan) -> Result<()> {
    let item = plan.key.item.as_str();
    match (item.strip_prefix(GROUP_ITEM), item.strip_prefix(User::ITEM)) {
        (Some(name), _) => group::plan(plan, name),
        (_, Some(name)) => user::plan(plan, name),
        _ => admin::plan(plan),
    }
}

/// What sshd must be told, to find the keys of the spec's users.
pub fn sshd_setting(spec: &Spec) -> Option<(&'static str, String)> {
    let has_keys = spec.users.values().any(|user| !user.ssh_keys.is_empty());
    has_keys.then(|| ("AuthorizedKeysFile", format!("{KEYS_DIRECTORY}/%u .ssh/authorized_keys")))
}
