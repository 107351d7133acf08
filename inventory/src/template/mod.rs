//! Jinja templates in a role's values and in local files, compiled once. `render` fills them in for each node.

mod ansible;
mod arguments;
mod collections;
mod data;
mod environment;
mod errors;
mod filters;
mod includes;
mod methods;
mod rewrite;
pub mod secrets;
mod text;

use std::{collections::HashMap, io, sync::Arc};

pub use errors::TemplateError;
pub use includes::Loader;
use minijinja::{
    Environment, Error, ErrorKind,
    machinery::{Span, Token, tokenize},
};
use muster_proto::spec::Content;
pub use text::is_about_null;

use self::{ansible::WhiteSpace, data::Data, rewrite::Rewritten};
use crate::{
    edition::Edition,
    problem::Position,
    yaml::{Value, Yaml},
};

/// Instructions for one rendering: enough for a few dozen on each of a million nodes. Each 64 bytes of text that it
/// builds count as one, which bounds its memory.
pub const FUEL: u64 = 30_000_000;
pub const MAX_OUTPUT_BYTES: usize = 16 << 20;

pub fn is_template(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening))
}

#[derive(Debug)]
pub struct Template {
    /// Unique within an inventory and its local files. It starts with the path of its file.
    pub name: Arc<str>,
    /// For a single `{{ }}` that may give more than text: the name of its form that keeps the value.
    data_name: Option<String>,
}

pub struct Templates {
    environment: Environment<'static>,
    edition: Edition,
    loader: Loader,
    /// For a file whose name ends in `.j2`.
    ansible: Option<WhiteSpace>,
    /// An error is kept until the text is used, since `template: false` may come from another role.
    by_position: HashMap<Position, Result<Template, TemplateError>>,
}

impl std::fmt::Debug for Templates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.by_position.fmt(f)
    }
}

impl Templates {
    /// For the values of roles.
    pub fn new(edition: Edition, loader: Loader) -> Self {
        Self::beside("", edition, loader, None)
    }

    fn beside(file: &str, edition: Edition, loader: Loader, ansible: Option<WhiteSpace>) -> Self {
        let mut environment = environment::of(edition);
        if let Some(ansible) = &ansible {
            environment.set_syntax(ansible.syntax.clone());
        }
        if edition >= Edition::Second {
            includes::allow(&mut environment, file, &loader);
        }
        Self { environment, edition, loader, ansible, by_position: HashMap::new() }
    }

    pub fn is_needed_for(path: &str, text: &str) -> bool {
        is_template(text) || path.ends_with(ansible::SUFFIX) && text.starts_with(ansible::HEADER)
    }

    /// `yaml` has the text of the local file.
    pub fn of_file(path: &str, yaml: &Yaml, edition: Edition, loader: Loader) -> Self {
        let text = yaml.as_str().unwrap_or_default();
        let ansible = (edition >= Edition::Second && path.ends_with(ansible::SUFFIX)).then(|| WhiteSpace::of(text));
        let ansible = ansible.transpose().map_err(|message| TemplateError { at: yaml.at, message });
        let mut templates = Self::beside(path, edition, loader, ansible.clone().unwrap_or_default());
        let compiled = ansible.and_then(|_| templates.compile(path, yaml, false));
        if compiled.is_ok() && edition >= Edition::Second {
            includes::fetch_ahead(path, text, templates.environment.syntax(), &templates.loader);
        }
        templates.by_position.insert(yaml.at, compiled);
        templates
    }

    /// The name of a file in a directory that is a `source`, as it is to be on the node.
    pub fn without_suffix(path: &str) -> &str {
        path.strip_suffix(ansible::SUFFIX).filter(|rest| !rest.is_empty() && !rest.ends_with('/')).unwrap_or(path)
    }

    /// Whether a variable's bare name stands for it, as in Ansible.
    pub fn sees_bare_vars(&self) -> bool {
        self.ansible.is_some()
    }

    /// `path` gives that of the file in which a value stands.
    pub fn compile_all<'p>(&mut self, yaml: &Yaml, path: &impl Fn(Position) -> &'p str) {
        match &yaml.value {
            Value::Scalar(text, _) if is_template(text) && !self.by_position.contains_key(&yaml.at) => {
                let compiled = self.compile(path(yaml.at), yaml, self.edition >= Edition::Second);
                self.by_position.insert(yaml.at, compiled);
            }
            Value::List(items) => items.iter().for_each(|item| self.compile_all(item, path)),
            Value::Map(map) => map.values().for_each(|entry| self.compile_all(&entry.value, path)),
            _ => {}
        }
    }

    /// What is compiled for a text, and where that starts within it.
    fn source<'a>(&self, text: &'a str) -> (Rewritten<'a>, usize) {
        let start = self.ansible.as_ref().map_or(0, |ansible| ansible.header_bytes);
        let text = text.get(start..).unwrap_or_default();
        let is_rewritten = self.edition >= Edition::Second;
        (if is_rewritten { Rewritten::of(text, self.environment.syntax()) } else { Rewritten::unchanged(text) }, start)
    }

    fn compile(&mut self, path: &str, yaml: &Yaml, may_give_data: bool) -> Result<Template, TemplateError> {
        let name = format!("{path}#{}#{}", usize::from(may_give_data), self.by_position.len());
        let (rewritten, start) = self.source(yaml.as_str().unwrap_or_default());
        let source = rewritten.text();
        if let Err(error) = self.environment.add_template_owned(name.clone(), source.clone()) {
            let advice = match error.range().and_then(|range| source.get(range.start..)?.chars().next()) {
                Some('\u{a0}') => "this is a no-break space; type an ordinary one",
                _ => "for a file that is not a template, set `template: false`",
            };
            return Err(self.locate(&name, yaml, &error, format!("{}; {advice}", errors::describe(&error))));
        }
        let tokens: Vec<_> = tokenize(&source, false, self.environment.syntax().clone()).flatten().collect();
        if let Some(offset) = secrets::first_misuse(&tokens) {
            let at = errors::position(yaml, Some(start + rewritten.original_offset(offset)));
            return Err(TemplateError { at, message: secrets::MISUSE.into() });
        }
        let data_name = lone_expression(&source, &tokens).filter(|_| may_give_data).and_then(|expression| {
            let (name, source) = (format!("{name}="), format!("{{{{ ({expression})|{} }}}}", data::KEEP));
            self.environment.add_template_owned(name.clone(), source).ok().map(|()| name)
        });
        Ok(Template { name: name.into(), data_name })
    }

    /// `None` for text that holds no template.
    pub fn get(&self, yaml: &Yaml) -> Option<&Result<Template, TemplateError>> {
        self.by_position.get(&yaml.at).filter(|_| yaml.as_str().is_some() && !yaml.is_given())
    }

    /// A single `{{ }}` that may give a list, a map or a number.
    pub fn giving_data(&self, yaml: &Yaml) -> Option<&Template> {
        self.get(yaml)?.as_ref().ok().filter(|template| template.data_name.is_some())
    }

    pub fn text(&self, template: &Template, context: minijinja::Value) -> Result<Content, Error> {
        let mut output = Bounded(Vec::new());
        let done = self.environment.get_template(&template.name)?.render_captured_to(context, &mut output)?;
        let mut text = String::from_utf8_lossy(&output.0).into_owned();
        if let Some(ansible) = &self.ansible {
            ansible.finish(&mut text);
        }
        let content = secrets::split(&text);
        if self.edition >= Edition::Second && content.secrets().count() != secrets::marks_made(done.state()) {
            return Err(Error::new(ErrorKind::InvalidOperation, secrets::MISUSE));
        }
        Ok(content)
    }

    /// Every part of the result stands `at` the template.
    pub fn data(&self, template: &Template, at: Position, context: minijinja::Value) -> Result<Yaml, Error> {
        let name = template.data_name.as_deref().unwrap_or_default();
        let done = self.environment.get_template(name)?.render_captured(context)?;
        Ok(done.state().get_extension::<Data>().ok_or(ErrorKind::UndefinedError)?.to_yaml(at))
    }
}

/// What stands between the braces. `None` also for what is always text, so that nodes are spared evaluating it twice.
fn lone_expression<'a>(source: &'a str, tokens: &[(Token<'_>, Span)]) -> Option<&'a str> {
    let is_space = |token: &Token<'_>| matches!(token, Token::TemplateData(text) if text.trim().is_empty());
    let tokens: Vec<_> = tokens.iter().filter(|(token, _)| !is_space(token)).collect();
    let [(Token::VariableStart, _), inner @ .., (Token::VariableEnd, _)] = &tokens[..] else { return None };
    let is_text = matches!(
        inner,
        [(Token::Ident("secret"), _), ..]
            | [(Token::Ident("node" | "cluster"), _), _, (Token::Ident("name" | "fqdn" | "ip" | "domain"), _)]
    );
    if is_text || inner.iter().any(|(token, _)| matches!(token, Token::VariableEnd)) {
        return None;
    }
    source.get(inner.first()?.1.start_offset as usize..inner.last()?.1.end_offset as usize)
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_OUTPUT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
