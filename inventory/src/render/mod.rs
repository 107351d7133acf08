//! Fills a template in for one node.

mod nulls;
mod scope;

use std::sync::Arc;

use minijinja::ErrorKind;
use muster_proto::{NodeName, spec::Content};
pub use scope::Scope;

use crate::{
    edition::Edition,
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

pub fn render(
    templates: &Templates,
    template: &Template,
    yaml: &Yaml,
    scope: Scope,
) -> Result<Rendered, TemplateError> {
    let refuses_null = scope.inventory.edition >= Edition::Second;
    let (context, probe) = scope.clone().into_context();
    let mut output = Bounded(Vec::new());
    let compiled = templates.environment.get_template(&template.name);
    if let Err(error) =
        compiled.and_then(|compiled| compiled.render_captured_to(context.clone(), &mut output).map(drop))
    {
        // Such as `roles.head[0]`, with the head revoked. The item stays as it is until there is one again.
        if let Some(revoked) = probe.left_out() {
            let whole = render(templates, template, yaml, Scope { with_revoked: Arc::default(), ..scope })?;
            return Ok(Rendered { waits_for: Some(revoked), ..whole });
        }
        let message = match error.kind() {
            ErrorKind::UndefinedError => probe.explain_undefined().unwrap_or_else(|| describe(&error)),
            ErrorKind::OutOfFuel => format!("this template takes more than {FUEL} steps"),
            ErrorKind::WriteFailure => format!("this template makes more than {} MiB", MAX_OUTPUT_BYTES >> 20),
            _ => describe(&error),
        };
        return Err(TemplateError { at: locate(yaml, error.range().map(|range| range.start)), message });
    }
    if refuses_null
        && (template.names_null || probe.last_null().is_some())
        && let Some(printed) = nulls::first_printed(&templates.environment, yaml.as_str().unwrap_or_default(), context)
    {
        let cause = probe.last_null().map(|path| format!(", since `{path}` has no value")).unwrap_or_default();
        let message = format!("this template would print null{cause}; for empty text, write `\"\"`");
        return Err(TemplateError { at: locate(yaml, printed.range().map(|range| range.start)), message });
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
