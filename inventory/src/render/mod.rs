//! Fills a template in for one node.

mod ansible_names;
mod scope;

use std::sync::Arc;

use minijinja::{Error, ErrorKind, Value};
use muster_proto::{NodeName, spec::Content};
pub use scope::Scope;

use crate::{
    memo::Reads,
    template::{Template, TemplateError, Templates, is_about_null},
    yaml::Yaml,
};

#[derive(Debug, Clone)]
pub struct Rendered<T> {
    pub value: T,
    /// A node whose address was read and is not known yet. The value then holds a stand-in.
    pub waits_for: Option<NodeName>,
    /// Whether another node's undeclared address was read, so that the result can change within a generation.
    pub reads_known_nodes: bool,
}

pub type Outcome<T> = Result<Rendered<T>, TemplateError>;

/// A template, and the text that it was compiled from.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub templates: &'a Templates,
    pub template: &'a Template,
    pub yaml: &'a Yaml,
}

/// Each also returns what it has read of the node.
impl Job<'_> {
    pub fn text(self, scope: Scope) -> (Outcome<Content>, Reads) {
        self.run(scope, &|context| self.templates.text(self.template, context))
    }

    /// For a template that is a single `{{ }}`.
    pub fn data(self, scope: Scope) -> (Outcome<Yaml>, Reads) {
        self.run(scope, &|context| self.templates.data(self.template, self.yaml.at, context))
    }

    fn run<T>(self, scope: Scope, fill_in: &dyn Fn(Value) -> Result<T, Error>) -> (Outcome<T>, Reads) {
        let (context, probe) = scope.clone().into_context(self.templates.sees_bare_vars());
        let result = fill_in(context);
        let mut prints_null = false;
        let result = result.map_err(|error| {
            self.templates.explain(self.template, self.yaml, &error, |cause| {
                prints_null = is_about_null(cause);
                if prints_null {
                    let why =
                        probe.last_null().map(|path| format!(", since `{path}` has no value")).unwrap_or_default();
                    return Some(format!("this template would print null{why}; for empty text, write `\"\"`"));
                }
                (cause.kind() == ErrorKind::UndefinedError).then(|| probe.explain_undefined()).flatten()
            })
        });
        let lacking = |message| Err(TemplateError { at: self.yaml.at, message });
        let result = result.and_then(|value| probe.lacks_from_ansible().map_or(Ok(value), lacking));
        let mut reads = probe.reads();
        // Such as `roles.head[0]`, with the head revoked. The item stays as it is until there is one again.
        if let Some(revoked) = probe.left_out().filter(|_| result.is_err() && !prints_null) {
            let (whole, more) = self.run(Scope { with_revoked: Arc::default(), ..scope }, fill_in);
            reads.add(&more);
            return (whole.map(|whole| Rendered { waits_for: Some(revoked), ..whole }), reads);
        }
        let (waits_for, reads_known_nodes) = (probe.waits_for(), probe.reads_known_nodes());
        (result.map(|value| Rendered { value, waits_for, reads_known_nodes }), reads)
    }
}
