//! The packages that the spec names and those that other steps need.

pub(super) mod repository;
pub(super) mod shell;
pub(super) mod upgrade;

use std::slice;

use anyhow::{Result, ensure};
use muster_proto::{
    Spec, StepName,
    spec::{PackageState, PackageUpgrade},
    v1::StepState,
};

use super::{Step, drift, firewall, step};
use crate::{
    engine::{JobResult, Key, Outcome},
    host::{
        Family, Host,
        packages::{Manager, Wanted},
    },
    plan::{Context, Plan},
};

pub const STEP: Step = Step {
    converge,
    optional: |context, item| is_package(item) && step::is_optional_package(context, item),
    ..Step::new(StepName::Packages, items, plan)
};

/// The other items have a space in their names.
pub fn is_package(item: &str) -> bool {
    !item.contains(' ')
}

fn items(context: &Context) -> Vec<String> {
    let spec = &context.desired.spec;
    let upgrade = (spec.upgrade.packages == PackageUpgrade::FirstBoot).then(|| upgrade::ITEM.to_owned());
    let named = spec.packages.keys().map(ToString::to_string).chain(repository::items(spec)).chain(upgrade);
    let named = named.chain(shell::items(context));
    named.chain(step::implied_packages(context).map(str::to_owned)).collect()
}

fn manager(context: &Context) -> Result<Manager<'_>> {
    Ok(Manager::new(&context.host)?.through(context.desired.spec.proxy.as_ref()))
}

pub fn upgrade_all(host: &Host, spec: &Spec) -> Result<()> {
    let wanted: Vec<_> = spec.packages.iter().map(|(name, state)| Wanted { name: name.as_str(), state }).collect();
    Manager::new(host)?.through(spec.proxy.as_ref()).upgrade_all(&wanted)
}

fn wanted<'a>(context: &'a Context, name: &'a str) -> Option<Wanted<'a>> {
    let is_implied = || step::implied_packages(context).any(|implied| implied == name);
    let state = context.desired.spec.packages.get(name).or_else(|| is_implied().then_some(&PackageState::Present))?;
    Some(Wanted { name, state })
}

/// Makes these changes, with regard for all else that the node is to have and to lack.
fn bring_about(context: &Context, changes: &[Wanted<'_>]) -> Result<Outcome> {
    let mut names: Vec<_> = context.desired.spec.packages.keys().map(|name| name.as_str()).collect();
    for implied in step::implied_packages(context) {
        names.push(implied);
    }
    let spec = names.into_iter().filter_map(|name| wanted(context, name));
    let spec: Vec<_> = spec.filter(|wanted| require_unneeded(context, *wanted).is_ok()).collect();
    let displaced = manager(context)?.bring_about(changes, &spec)?;
    if displaced.is_empty() {
        return Ok(Outcome::ok());
    }
    let detail = format!("apt removed {} to make way", displaced.join(", "));
    tracing::warn!("packages: {detail}");
    Ok(Outcome::new(StepState::Ok, detail))
}

fn plan(plan: &mut Plan) -> Result<()> {
    let item = plan.key.item.as_str();
    if item == upgrade::ITEM {
        return upgrade::plan(plan);
    } else if let Some(name) = item.strip_prefix(repository::PREFIX) {
        return repository::plan(plan, name);
    } else if let Some(path) = item.strip_prefix(shell::PREFIX) {
        return shell::plan(plan, path);
    }
    let Some(wanted) = wanted(plan.context, item) else { return Ok(()) };
    require_unneeded(plan.context, wanted)?;
    let manager = Manager::new(plan.host)?;
    if !manager.unmet(&[wanted])?.is_empty() {
        let (name, state) = (item.to_owned(), wanted.state.clone());
        plan.call(wanted.to_string(), move |context| {
            bring_about(context, &[Wanted { name: &name, state: &state }]).map(drop)
        });
    }
    if let (PackageState::Version(version), Family::Debian) = (wanted.state, manager.family) {
        // apt skips a file whose name has a `+`.
        let path = format!("/etc/apt/preferences.d/muster-{}.pref", item.replace('+', "_"));
        plan.config(&path, &format!("Package: {item}\nPin: version {version}\nPin-Priority: 1001\n"))?;
    }
    Ok(())
}

fn require_unneeded(context: &Context, wanted: Wanted<'_>) -> Result<()> {
    let is_needed = || {
        // The firewall asks for its package only while that is missing.
        wanted.name == "nftables" && !(firewall::STEP.items)(context).is_empty()
            || step::implied_packages(context).any(|implied| implied == wanted.name)
    };
    ensure!(!(wanted.is_absent() && is_needed()), "it is listed as absent, and another step needs it");
    Ok(())
}

/// Packages change together. If that fails, each is tried alone, so that a bad name fails only itself.
fn converge(step: &Step, context: &Context, items: &[String]) -> JobResult {
    let packages = items.iter().filter(|item| is_package(item)).filter_map(|name| wanted(context, name));
    let packages: Vec<_> = packages.filter(|wanted| require_unneeded(context, *wanted).is_ok()).collect();
    let surveyed = Manager::new(&context.host).and_then(|manager| manager.unmet(&packages));
    if context.cancellation.is_cancelled() {
        return JobResult::default();
    }
    let (unmet, together) = match surveyed {
        Ok(unmet) if unmet.is_empty() => (unmet, Outcome::ok()),
        Ok(unmet) => {
            tracing::info!("packages: {}", super::joined(&unmet, ", "));
            let result = bring_about(context, &unmet);
            for wanted in &unmet {
                let key = Key::new(step.name, wanted.name);
                if context.ledger.drift.begin_change(&key, drift::basis(context, &key)) && result.is_ok() {
                    context.note_repair(&key, &wanted.to_string(), None);
                }
            }
            (unmet, Outcome::of(result))
        }
        Err(error) => (packages.clone(), Outcome::of(Err(error))),
    };
    let traced = context.ledger.read(|records| records.items(step.name));
    let mut result = JobResult::default();
    let mut items: Vec<_> = items.iter().collect();
    // One that is to go may have to wait for the one that replaces it.
    items.sort_by_key(|item| packages.iter().any(|wanted| wanted.name == *item && wanted.is_absent()));
    for item in items {
        let is_unmet = unmet.iter().any(|wanted| wanted.name == item);
        let is_plain = !traced.contains(item)
            && packages.iter().any(|wanted| wanted.name == item && !matches!(wanted.state, PackageState::Version(_)));
        result.changes += u32::from(is_unmet && together.state.is_done());
        let is_settled =
            together.state == StepState::Waiting || together.state == StepState::Failed && unmet.len() == 1;
        if is_unmet && is_settled {
            result.outcomes.push((item.clone(), together.clone()));
        } else if is_plain && (!is_unmet || together.state.is_done()) {
            result.outcomes.push((item.clone(), if is_unmet { together.clone() } else { Outcome::ok() }));
        } else {
            let alone = step::converge_each(step, context, slice::from_ref(item));
            result.outcomes.extend(alone.outcomes);
            result.changes += alone.changes;
        }
    }
    result
}
