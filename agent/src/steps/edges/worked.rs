//! Lets what has worked go on when something new fails, such as a mistyped package.
//!
//! A service, hook or check that has worked as it is now, and `muster-ready.target`, still need the things that each
//! boot has to bring back, if those have worked too. For all else, a first try is enough.

use muster_proto::{StepName::*, spec::When};
use serde_json::json;

use super::Edges;
use crate::{
    engine::{Dependency, DependencyKind, Key, needs, once_tried},
    steps::{fingerprint, kernel, services, step},
};

impl Edges<'_> {
    /// A digest of the item's definition, for those items whose success is remembered.
    pub fn signature(&self, key: &Key) -> Option<String> {
        let (spec, item) = (self.spec, key.item.as_str());
        let definition = match key.step {
            // However these are changed, their users cannot do without them.
            Disks | Mounts if item.starts_with('/') => json!(null),
            Kernel if item.starts_with(kernel::MODULE) => json!(null),
            Directory => json!(spec.directory),
            Expect => json!(spec.expect),
            Services => json!(spec.services.get(item)),
            Hooks => json!(spec.hooks.get(item)?),
            Checks => json!(spec.checks.get(item)?),
            _ => return None,
        };
        let files: Vec<_> = self.files_read_by(key).into_iter().map(|path| spec.files.get(path)).collect();
        Some(fingerprint(&json!([definition, files]).to_string()))
    }

    fn has_worked(&self, key: &Key) -> bool {
        let recorded = self.context.ledger.read(|records| records.worked.get(&key.to_string()).cloned());
        recorded.is_some() && recorded == self.signature(key)
    }

    fn is_still_needed(&self, key: &Key) -> bool {
        let is_over = key.step == Hooks && self.spec.hooks.get(&*key.item).is_some_and(|hook| hook.when != When::Boot);
        !is_over && self.has_worked(key)
    }

    pub(super) fn eased_if_it_has_worked(&self, key: &Key, edges: Vec<Dependency>) -> Vec<Dependency> {
        if !(key.step.runs_programs() && self.has_worked(key)) {
            return edges;
        }
        let ease = |edge: Dependency| match edge.kind {
            DependencyKind::Needs if edge.on.item.is_empty() => {
                let worked = self.named_in(edge.on.step).filter(|it| self.is_still_needed(it));
                let required = worked.filter(|it| !step::is_optional(self.context, it));
                required.cloned().map(needs).chain([once_tried(edge.on.step)]).collect()
            }
            // Readiness and a program's own files are never waived.
            DependencyKind::Needs if edge.on.step == Files || edge.on == services::ready_key() => vec![edge],
            DependencyKind::Needs if !self.is_still_needed(&edge.on) => vec![once_tried(edge.on)],
            _ => vec![edge],
        };
        edges.into_iter().flat_map(ease).collect()
    }
}
