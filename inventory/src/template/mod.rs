//! Jinja templates in a role's values, compiled once. `render` fills them in for each node.

pub mod secrets;

use std::{collections::HashMap, sync::Arc};

use minijinja::{
    AutoEscape, Environment, Output, State, UndefinedBehavior,
    machinery::{Token, tokenize},
    syntax::SyntaxConfig,
    value::ValueKind,
};

use crate::{
    problem::Position,
    yaml::{Style, Value, Yaml},
};

/// Instructions for one rendering: enough for a few dozen on each of a million nodes. Each 64 bytes of text that it
/// builds count as one, which bounds its memory.
pub const FUEL: u64 = 30_000_000;

pub fn is_template(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening))
}

#[derive(Debug, Clone)]
pub struct TemplateError {
    pub at: Position,
    pub message: String,
}

#[derive(Debug)]
pub struct Template {
    /// Unique within an inventory and its local files.
    pub name: Arc<str>,
    pub names_null: bool,
}

#[derive(Debug)]
pub struct Templates {
    pub environment: Environment<'static>,
    /// The local file that they stand in. Empty for the inventory.
    file: String,
    /// An error is kept until the text is used, since `template: false` may come from another role.
    by_position: HashMap<Position, Result<Template, TemplateError>>,
}

impl Default for Templates {
    fn default() -> Self {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default());
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_fuel(Some(FUEL));
        environment.set_debug(true);
        environment.remove_global("debug");
        environment.add_function("secret", secrets::mark);
        environment.set_formatter(print);
        Self { environment, file: String::new(), by_position: HashMap::new() }
    }
}

impl Templates {
    pub fn of_file(path: &str) -> Self {
        Self { file: path.to_owned(), ..Self::default() }
    }

    pub fn compile_all(&mut self, yaml: &Yaml) {
        match &yaml.value {
            Value::Scalar(text, _) if is_template(text) && !self.by_position.contains_key(&yaml.at) => {
                let compiled = self.compile(yaml, text);
                self.by_position.insert(yaml.at, compiled);
            }
            Value::List(items) => items.iter().for_each(|item| self.compile_all(item)),
            Value::Map(map) => map.values().for_each(|entry| self.compile_all(&entry.value)),
            _ => {}
        }
    }

    fn compile(&mut self, yaml: &Yaml, text: &str) -> Result<Template, TemplateError> {
        let name = format!("{}#{}", self.file, self.by_position.len());
        if let Err(error) = self.environment.add_template_owned(name.clone(), text.to_owned()) {
            let message = format!("{}; for a file that is not a template, set `template: false`", describe(&error));
            return Err(TemplateError { at: locate(yaml, error.range().map(|range| range.start)), message });
        }
        let tokens: Vec<_> = tokenize(text, false, self.environment.syntax().clone()).flatten().collect();
        if let Some(offset) = secrets::first_misuse(&tokens) {
            return Err(TemplateError { at: locate(yaml, Some(offset)), message: secrets::MISUSE.into() });
        }
        let reads = |name: &str| tokens.iter().any(|(token, _)| matches!(token, Token::Ident(word) if *word == name));
        Ok(Template { name: name.into(), names_null: reads("none") || reads("None") })
    }

    /// `None` for text that holds no template.
    pub fn get(&self, yaml: &Yaml) -> Option<&Result<Template, TemplateError>> {
        self.by_position.get(&yaml.at)
    }
}

pub fn print(
    out: &mut Output<'_>,
    state: &mut State<'_, '_>,
    value: &minijinja::Value,
) -> Result<(), minijinja::Error> {
    match value.kind() {
        ValueKind::Bool => Ok(out.write_str(if value.is_true() { "true" } else { "false" })?),
        ValueKind::None => Ok(()),
        _ => minijinja::escape_formatter(out, state, value),
    }
}

pub fn describe(error: &minijinja::Error) -> String {
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    format!("in this template, {}{detail}", error.kind())
}

/// Where a byte of a template stands in the inventory. Quoting hides that, except in a block or on a first line.
pub fn locate(yaml: &Yaml, offset: Option<usize>) -> Position {
    let Value::Scalar(text, style) = &yaml.value else { return yaml.at };
    let before = offset.and_then(|offset| text.get(..offset.min(text.trim_end().len()))).unwrap_or_default();
    let column = yaml.at.column + before.chars().rev().take_while(|c| *c != '\n').count();
    match style {
        Style::Block => Position { line: yaml.at.line + before.trim_start_matches('\n').matches('\n').count(), column },
        _ if before.contains('\n') => yaml.at,
        Style::Bare => Position { column, ..yaml.at },
        Style::Quoted => Position { column: column + 1, ..yaml.at },
    }
}
