//! A template's errors, and where they stand in the file that the operator wrote.

use minijinja::{Error, ErrorKind};

use super::{FUEL, MAX_OUTPUT_BYTES, Template, Templates, rewrite::Rewritten};
use crate::{
    file_names::plain_path,
    problem::Position,
    yaml::{Style, Value, Yaml},
};

#[derive(Debug, Clone)]
pub struct TemplateError {
    pub at: Position,
    pub message: String,
}

/// The error and its causes. Each `include` adds one.
fn chain(error: &Error) -> impl Iterator<Item = &Error> {
    std::iter::successors(Some(error), |error| match error.kind() {
        ErrorKind::BadInclude | ErrorKind::EvalBlock => std::error::Error::source(*error)?.downcast_ref(),
        _ => None,
    })
}

pub fn describe(error: &Error) -> String {
    let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
    match error.kind() {
        ErrorKind::OutOfFuel => format!("this template takes more than {FUEL} steps, or builds too much text"),
        ErrorKind::WriteFailure => format!("this template makes more than {} MiB", MAX_OUTPUT_BYTES >> 20),
        kind => format!("in this template, {kind}{detail}"),
    }
}

impl Templates {
    /// `explain` may know better than the error's own words.
    pub fn explain(
        &self,
        template: &Template,
        yaml: &Yaml,
        error: &Error,
        explain: impl FnOnce(&Error) -> Option<String>,
    ) -> TemplateError {
        let cause = chain(error).last().unwrap_or(error);
        self.locate(&template.name, yaml, error, explain(cause).unwrap_or_else(|| describe(cause)))
    }

    pub(super) fn locate(&self, name: &str, yaml: &Yaml, error: &Error, message: String) -> TemplateError {
        let (own, start) = self.source(yaml.as_str().unwrap_or_default());
        let range = chain(error).find(|error| error.name() == Some(name)).and_then(Error::range);
        let at = position(yaml, range.map(|range| start + own.original_offset(range.start)));
        let included = chain(error).last().and_then(|cause| {
            let path = cause.name().filter(|path| *path != name)?;
            let text = (self.loader)(path).ok()??;
            let offset = Rewritten::of(&text, self.environment.syntax()).original_offset(cause.range()?.start);
            let Position { line, column, .. } = Position::after(text.get(..offset)?);
            Some(format!("{}:{line}:{column}: ", plain_path(path)))
        });
        TemplateError { at, message: included.unwrap_or_default() + &message }
    }
}

/// Where a byte of a template stands in its file. Quoting hides that, except in a block or on a first line.
pub fn position(yaml: &Yaml, offset: Option<usize>) -> Position {
    let Value::Scalar(text, style) = &yaml.value else { return yaml.at };
    let before = offset.and_then(|offset| text.get(..offset.min(text.trim_end().len()))).unwrap_or_default();
    let column = yaml.at.column + before.chars().rev().take_while(|c| *c != '\n').count();
    match style {
        Style::Block => {
            // The parser places a block at its first line that has text. A whole file starts at its first line.
            let counted = if yaml.at == Position::START { before } else { before.trim_start_matches('\n') };
            Position { line: yaml.at.line + counted.matches('\n').count(), column, ..yaml.at }
        }
        _ if before.contains('\n') => yaml.at,
        Style::Bare | Style::Given { .. } => Position { column, ..yaml.at },
        Style::Quoted => Position { column: column + 1, ..yaml.at },
    }
}
