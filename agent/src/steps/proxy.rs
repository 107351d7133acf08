//! Tells the package manager and logins of the web proxy. The agent's own commands get it from the spec.

use anyhow::Result;
use muster_proto::{StepName, spec::Proxy};

use super::{Step, one_item_if};
use crate::{
    host::{Access, Entry, Family},
    plan::{Block, Context, HEADER, Plan, Position, Undo},
};

pub const STEP: Step = Step { works_in_sandbox: true, ..Step::new(StepName::Proxy, items, plan) };

const ENVIRONMENT: &str = "/etc/environment";
/// Also sets the agent's block apart from the one that user data wrote, so that the ledger comes to know of it.
const DNF_COMMENT: &str = "# Exceptions are in no_proxy, in /etc/environment.\n";

fn items(context: &Context) -> Vec<String> {
    one_item_if(context.desired.spec.proxy.is_some() || is_left_by_user_data(context))
}

fn is_left_by_user_data(Context { host, .. }: &Context) -> bool {
    let of_apt = host.read_text(Proxy::APT_SETTINGS).unwrap_or_default();
    let of_dnf = host.read_text(Proxy::DNF_SETTINGS).unwrap_or_default();
    of_apt == Proxy::apt_settings() || Block::own_text(of_dnf.as_bytes()) != of_dnf && !of_dnf.contains(DNF_COMMENT)
}

fn plan(plan: &mut Plan) -> Result<()> {
    let Some(proxy) = &plan.spec.proxy else { return plan_removal_of_user_datas(plan) };
    match plan.host.claimed_family() {
        Some(Family::Debian) => {
            let script = proxy.apt_script().replacen('\n', &format!("\n{HEADER}"), 1);
            plan.file(Proxy::APT_SCRIPT, script, Access::root(0o755), Undo::Remove)?;
            plan.config_unkept(Proxy::APT_SETTINGS, &Proxy::apt_settings())?;
        }
        Some(Family::RedHat) => {
            let own = Block::own_text(&plan.host.read_bytes(Proxy::DNF_SETTINGS)?.unwrap_or_default());
            let last_section = own.lines().map(str::trim).rfind(|line| line.starts_with('['));
            let section = if last_section == Some("[main]") { "" } else { "[main]\n" };
            let text = format!("{section}{DNF_COMMENT}{}", proxy.dnf_settings());
            let displaces = |words: &[&str]| words.first().and_then(|word| word.split('=').next()) == Some("proxy");
            plan.block(Proxy::DNF_SETTINGS, &Block { text: &text, position: Position::Bottom, displaces: &displaces })?;
        }
        None => {}
    }
    let text: String = proxy.environment().iter().map(|(name, value)| format!("{name}={value}\n")).collect();
    plan.block(ENVIRONMENT, &Block { text: &text, position: Position::Bottom, displaces: &|_| false })
}

/// For a machine whose user data is older than the removal of `proxy`.
fn plan_removal_of_user_datas(plan: &mut Plan) -> Result<()> {
    if is_left_by_user_data(plan.context) {
        plan.call("remove the proxy that user data set", |Context { host, .. }| {
            if let Some(of_dnf) = host.read_bytes(Proxy::DNF_SETTINGS)? {
                let content = Block::own_text(&of_dnf).into();
                host.write(Proxy::DNF_SETTINGS, &Entry::File { content, access: Access::root(0o644) })?;
                host.relabel(Proxy::DNF_SETTINGS)?;
            }
            host.remove(Proxy::APT_SETTINGS).and_then(|()| host.remove(Proxy::APT_SCRIPT))
        });
    }
    Ok(())
}
