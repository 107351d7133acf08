//! Fills a template in for one node.

mod nulls;
mod scope;

use std::sync::Arc;

use minijinja::{ErrorKind, Value};
use muster_proto::{NodeName, spec::Content};
use scope::Probe;
pub use scope::Scope;

use crate::{
    edition::Edition,
    memo::Reads,
    template::{FUEL, Template, TemplateError, Templates, describe, locate, secrets},
    yaml::Yaml,
};

const MAX_OUTPUT_BYTES: usize = 16 << 20;

#[derive(Debug, Clone)]
pub struct Rendered {
    pub content: Content,
    /// A node whose address was read and is not known yet. The content then holds a stand-in.
    pub waits_for: Option<NodeName>,
    /// Whether another node's undeclared address was read, so that the result can change within a generation.
    pub reads_known_nodes: bool,
}

/// Also returns what it has read of the node.
pub fn render(
    templates: &Templates,
    template: &Template,
    yaml: &Yaml,
    scope: Scope,
) -> (Result<Rendered, TemplateError>, Reads) {
    let (context, probe) = scope.clone().into_context();
    let result = fill_in(templates, template, yaml, context, &probe);
    let mut reads = probe.reads();
    // Such as `roles.head[0]`, with the head revoked. The item stays as it is until there is one again.
    if let (Err(Fault::Failed(_)), Some(revoked)) = (&result, probe.left_out()) {
        let (whole, more) = render(templates, template, yaml, Scope { with_revoked: Arc::default(), ..scope });
        reads.add(&more);
        return (whole.map(|whole| Rendered { waits_for: Some(revoked), ..whole }), reads);
    }
    (result.map_err(|(Fault::Failed(error) | Fault::PrintsNull(error))| error), reads)
}

enum Fault {
    Failed(TemplateError),
    PrintsNull(TemplateError),
}

fn fill_in(
    templates: &Templates,
    template: &Template,
    yaml: &Yaml,
    context: Value,
    probe: &Probe,
) -> Result<Rendered, Fault> {
    let refuses_null = probe.scope.inventory.edition >= Edition::Second;
    let mut output = Bounded(Vec::new());
    let compiled = templates.environment.get_template(&template.name);
    if let Err(error) =
        compiled.and_then(|compiled| compiled.render_captured_to(context.clone(), &mut output).map(drop))
    {
        let message = match error.kind() {
            ErrorKind::UndefinedError => probe.explain_undefined().unwrap_or_else(|| describe(&error)),
            ErrorKind::OutOfFuel => format!("this template takes more than {FUEL} steps, or builds too much text"),
            ErrorKind::WriteFailure => format!("this template makes more than {} MiB", MAX_OUTPUT_BYTES >> 20),
            _ => describe(&error),
        };
        return Err(Fault::Failed(TemplateError { at: locate(yaml, error.range().map(|range| range.start)), message }));
    }
    if refuses_null
        && (template.names_null || probe.last_null().is_some())
        && let Some(printed) = nulls::first_printed(&templates.environment, yaml.as_str().unwrap_or_default(), context)
    {
        let cause = probe.last_null().map(|path| format!(", since `{path}` has no value")).unwrap_or_default();
        let message = format!("this template would print null{cause}; for empty text, write `\"\"`");
        return Err(Fault::PrintsNull(TemplateError {
            at: locate(yaml, printed.range().map(|range| range.start)),
            message,
        }));
    }
    let content = secrets::split(&String::from_utf8_lossy(&output.0));
    Ok(Rendered { content, waits_for: probe.waits_for(), reads_known_nodes: probe.reads_known_nodes() })
}

struct Bounded(Vec<u8>);

impl std::io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(std::io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
