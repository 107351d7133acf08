//! The packages that the spec names and those that other steps need. One is removed only if it is listed as absent.

pub(super) mod repository;
pub(super) mod upgrade;

use std::slice;

use anyhow::{Result, ensure};
use muster_proto::{
    StepName,
    spec::{PackageState, PackageUpgrade},
    v1::StepState,
};

use super::{Step, graph};
use crate::{
    engine::{Judgement, Outcome},
    host::{
        Family,
        packages::{Manager, Wanted},
    },
    plan::{Context, Plan},
};

pub const STEP: Step = Step {
    converge,
    optional: |context, item| is_package(item) && graph::is_optional_package(context, item),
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
    named.chain(graph::implied_packages(context).map(str::to_owned)).collect()
}

fn wanted<'a>(context: &'a Context, name: &'a str) -> Option<Wanted<'a>> {
    let is_implied = || graph::implied_packages(context).any(|implied| implied == name);
    let state = context.desired.spec.packages.get(name).or_else(|| is_implied().then_some(&PackageState::Present))?;
    Some(Wanted { name, state })
}

fn plan(plan: &mut Plan) -> Result<()> {
    let item = plan.key.item.as_str();
    if item == upgrade::ITEM {
        return upgrade::plan(plan);
    } else if let Some(name) = item.strip_prefix(repository::PREFIX) {
        return repository::plan(plan, name);
    }
    let Some(wanted) = wanted(plan.context, item) else { return Ok(()) };
    require_unneeded(plan.context, wanted)?;
    let manager = Manager::new(plan.host)?;
    if !manager.unmet(&[wanted])?.is_empty() {
        let (name, state) = (item.to_owned(), wanted.state.clone());
        plan.call(wanted.to_string(), move |context| {
            Manager::new(&context.host)?.bring_about(&[Wanted { name: &name, state: &state }])
        });
    }
    if let (PackageState::Version(version), Family::Debian) = (wanted.state, manager.family) {
        // apt skips a file whose name has a `+`.
        let path = format!("/etc/apt/preferences.d/muster-{}.pref", item.replace('+', "_"));
        plan.config(&path, &format!("Package: {item}\nPin: version {version}\nPin-Priority: 1001\n"))?;
    }
    Ok(())
}

fn require_unneeded(context: &Context, Wanted { name, state }: Wanted<'_>) -> Result<()> {
    let is_needed = *state == PackageState::Absent && graph::implied_packages(context).any(|implied| implied == name);
    ensure!(!is_needed, "it is listed as absent, and another step needs it");
    Ok(())
}

/// Packages change together. If that fails, each is tried alone, so that a bad name fails only itself.
fn converge(step: &Step, context: &Context, items: &[String]) -> Judgement {
    let packages = items.iter().filter(|item| is_package(item)).filter_map(|name| wanted(context, name));
    let packages: Vec<_> = packages.filter(|wanted| require_unneeded(context, *wanted).is_ok()).collect();
    let surveyed = Manager::new(&context.host).and_then(|manager| Ok((manager.unmet(&packages)?, manager)));
    let (unmet, together) = match surveyed {
        Ok((unmet, _)) if unmet.is_empty() => (unmet, Outcome::ok()),
        Ok((unmet, manager)) => {
            tracing::info!("packages: {}", super::joined(&unmet, ", "));
            let result = manager.bring_about(&unmet);
            (unmet, Outcome::of(result.map(|()| Outcome::ok())))
        }
        Err(error) => (packages.clone(), Outcome::of(Err(error))),
    };
    let traced = context.ledger.read(|records| records.items(step.name));
    let mut judgement = Judgement::default();
    for item in items {
        let is_unmet = unmet.iter().any(|wanted| wanted.name == item);
        let is_plain = !traced.contains(item)
            && packages.iter().any(|wanted| wanted.name == item && !matches!(wanted.state, PackageState::Version(_)));
        judgement.changes += u32::from(is_unmet && together.state.is_done());
        let is_settled =
            together.state == StepState::Waiting || together.state == StepState::Failed && unmet.len() == 1;
        if is_unmet && is_settled {
            judgement.outcomes.push((item.clone(), together.clone()));
        } else if is_plain && (!is_unmet || together.state.is_done()) {
            judgement.outcomes.push((item.clone(), Outcome::ok()));
        } else {
            let alone = graph::converge_each(step, context, slice::from_ref(item));
            judgement.outcomes.extend(alone.outcomes);
            judgement.changes += alone.changes;
        }
    }
    judgement
}
