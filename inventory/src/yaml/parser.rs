//! Builds the tree from text, within limits, and says what to do about text that is not YAML.

use std::{collections::HashMap, sync::Arc};

use granit_parser::{ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError};

use super::{Entry, MAX_DEPTH, MAX_VALUES, Map, Style, Value, Yaml};
use crate::problem::{Findings, Position};

/// Returns nothing after an error that leaves the rest of the text unreadable.
pub fn parse(text: &str, findings: &mut Findings) -> Option<Yaml> {
    parse_further(text, 0, &mut 0, findings)
}

/// One of an inventory's files, which share one count of `values`. Any but the first may be empty.
pub fn parse_further(text: &str, file: usize, values: &mut usize, findings: &mut Findings) -> Option<Yaml> {
    build(text, file, values, findings, None)
}

/// As Ansible reads YAML: a file may be empty, `!unsafe` and `!vault` mark text, and a repeated key's last value wins.
pub fn parse_leniently(text: &str, findings: &mut Findings, warnings: &mut Findings) -> Option<Yaml> {
    build(text, 0, &mut 0, findings, Some(warnings))
}

fn build<'a>(
    text: &str,
    file: usize,
    values: &mut usize,
    findings: &'a mut Findings,
    warnings: Option<&'a mut Findings>,
) -> Option<Yaml> {
    let may_be_empty = warnings.is_some() || file > 0;
    let mut builder =
        Builder { findings, warnings, open: Vec::new(), anchors: HashMap::new(), values: *values, document: None };
    let built = Parser::new_from_str(text).try_for_each(|event| {
        let (event, span) = event.map_err(|error| syntax_error(&error, text))?;
        builder.take(event, Position { file, ..position(&span.start) })
    });
    *values = builder.values;
    match (built, builder.document) {
        (Ok(()), Some(document)) => return Some(document),
        (Ok(()), None) if may_be_empty => {
            return Some(Yaml { at: Position { file, ..Position::START }, value: Value::Null { is_blank: true } });
        }
        (Ok(()), None) => findings.add(Position::START, "the file is empty; `muster init` writes a starter"),
        (Err((at, message)), _) => findings.add(Position { file, ..at }, message),
    }
    None
}

type Fatal = (Position, String);

fn position(marker: &Marker) -> Position {
    Position::new(marker.line(), marker.col() + 1)
}

fn syntax_error(error: &ScanError, text: &str) -> Fatal {
    let at = position(error.marker());
    let line = text.lines().nth(at.line.saturating_sub(1)).unwrap_or_default();
    if line.trim_start_matches(' ').starts_with('\t') && !text.trim_start().starts_with('{')
        || matches!(error.kind(), ErrorKind::TabInIndentation | ErrorKind::TabInBlockIndentation)
    {
        return (at, "this line is indented with a tab; YAML allows only spaces".into());
    }
    if let Some(pasted) = pasted_before(at, text) {
        return pasted;
    }
    let comment = text.lines().take(at.line).position(|line| line.trim_start().starts_with("//"));
    if let Some(index) = comment.filter(|index| at.line - index <= 4) {
        return (Position::new(index + 1, 1), "a comment starts with `#`, and not with `//`".into());
    }
    let advice = match line.chars().nth(at.column - 1) {
        Some('@') => "; put `@role` in quotes",
        Some('[') => "; inside `[...]` or `{...}`, put a nodeset in quotes",
        _ if line.contains(": {{") || line.contains("- {{") => "; put a template in quotes",
        _ => "",
    };
    (at, format!("not valid YAML: {}{advice}", error.kind()))
}

/// What comes along with text from a web page or a chat. A parser may stumble only some lines after it.
pub fn pasted_before(error: Position, text: &str) -> Option<(Position, String)> {
    text.lines().zip(1..).take(error.line).skip(error.line.saturating_sub(4)).find_map(|(content, line)| {
        if content.starts_with("```") {
            return Some((Position::new(line, 1), "this is a Markdown fence; remove it".into()));
        }
        let column = content.chars().position(|c| c == '\u{a0}')? + 1;
        Some((Position::new(line, column), "this is a no-break space; type an ordinary one".into()))
    })
}

/// A finished value, with the measures that an alias to it would add.
#[derive(Clone)]
struct Measured {
    yaml: Yaml,
    values: usize,
    depth: usize,
}

struct Collection {
    at: Position,
    anchor: usize,
    is_map: bool,
    items: Vec<Yaml>,
    values_before: usize,
    depth: usize,
}

struct Builder<'a> {
    findings: &'a mut Findings,
    /// Only a lenient reading has these.
    warnings: Option<&'a mut Findings>,
    open: Vec<Collection>,
    anchors: HashMap<usize, Measured>,
    values: usize,
    document: Option<Yaml>,
}

impl Builder<'_> {
    fn take(&mut self, event: Event<'_>, at: Position) -> Result<(), Fatal> {
        let is_marked =
            self.warnings.is_some() && event.tag().is_some_and(|tag| matches!(tag.suffix(), "unsafe" | "vault"));
        if let Some(tag) =
            event.tag().filter(|tag| !is_marked && (!tag.is_yaml_core_schema() || tag.suffix() == "binary"))
        {
            self.findings.add(at, format!("the tag `{}` means nothing here", tag.original()));
        }
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_text = is_marked || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let value = match style {
                    ScalarStyle::Plain { .. } if is_text => Value::Scalar(value.into(), Style::Quoted),
                    ScalarStyle::Plain { .. } if matches!(&*value, "" | "~" | "null" | "Null" | "NULL") => {
                        Value::Null { is_blank: matches!(style, ScalarStyle::Plain { implicit: true, .. }) }
                    }
                    ScalarStyle::Plain { .. } => Value::Scalar(value.into(), Style::Bare),
                    ScalarStyle::Literal { .. } => Value::Scalar(value.into(), Style::Block),
                    _ => Value::Scalar(value.into(), Style::Quoted),
                };
                self.values += 1;
                self.finish(Measured { yaml: Yaml { at, value }, values: 1, depth: 1 }, anchor_id, at)
            }
            Event::Alias { anchor_id, .. } => {
                let target = self.anchors.get(&anchor_id).cloned();
                let target = target.ok_or((at, "this alias stands inside its own anchor".into()))?;
                self.values += target.values;
                self.finish(target, 0, at)
            }
            Event::SequenceStart { anchor_id, .. } => self.begin(at, anchor_id, false),
            Event::MappingStart { anchor_id, .. } => self.begin(at, anchor_id, true),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(),
            _ => Ok(()),
        }
    }

    fn begin(&mut self, at: Position, anchor: usize, is_map: bool) -> Result<(), Fatal> {
        self.open.push(Collection { at, anchor, is_map, items: Vec::new(), values_before: self.values, depth: 0 });
        self.values += 1;
        Ok(())
    }

    fn end(&mut self) -> Result<(), Fatal> {
        let Some(Collection { at, anchor, is_map, items, values_before, depth }) = self.open.pop() else {
            return Ok(());
        };
        let value = if is_map { Value::Map(Arc::new(self.pair_up(&items))) } else { Value::List(items.into()) };
        let values = self.values - values_before;
        self.finish(Measured { yaml: Yaml { at, value }, values, depth: depth + 1 }, anchor, at)
    }

    fn finish(&mut self, measured: Measured, anchor: usize, at: Position) -> Result<(), Fatal> {
        if self.values > MAX_VALUES {
            return Err((at, format!("with its aliases written out, there are more than {MAX_VALUES} values in all")));
        }
        if self.open.len() + measured.depth > MAX_DEPTH {
            return Err((at, format!("this is nested more than {MAX_DEPTH} deep")));
        }
        if anchor != 0 {
            self.anchors.insert(anchor, measured.clone());
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.depth = parent.depth.max(measured.depth);
                parent.items.push(measured.yaml);
            }
            None if measured.yaml.is_null() => {}
            None if self.document.is_some() => return Err((at, "a second document starts here; keep one".into())),
            None => self.document = Some(measured.yaml),
        }
        Ok(())
    }

    fn pair_up(&mut self, items: &[Yaml]) -> Map {
        let mut map = Map::with_capacity(items.len() / 2);
        let mut merged: Vec<&Yaml> = Vec::new();
        for [key, value] in items.as_chunks().0 {
            match (&key.value, &value.value) {
                (Value::Scalar(text, Style::Bare), Value::List(maps)) if &**text == "<<" => merged.extend(maps.iter()),
                (Value::Scalar(text, Style::Bare), _) if &**text == "<<" => merged.push(value),
                (Value::Scalar(text, style), _) => {
                    if let Some(first) = map.get(text) {
                        let message = format!("`{text}` is already set on line {}", first.key_at.line);
                        let Some(warnings) = &mut self.warnings else {
                            self.findings.add(key.at, message);
                            continue;
                        };
                        warnings.add(key.at, message);
                    }
                    map.insert(
                        text.clone(),
                        Entry { key_at: key.at, is_key_bare: *style == Style::Bare, value: value.clone() },
                    );
                }
                (Value::Map(_), _) => self.findings.add(key.at, "put a value that starts with `{{` in quotes"),
                _ => self.findings.add(key.at, format!("a key must be text, and this is {}", key.kind())),
            }
        }
        for source in merged {
            let Some(entries) = source.as_map() else {
                self.findings.add(source.at, format!("`<<` merges maps, and this is {}", source.kind()));
                continue;
            };
            for (key, entry) in entries {
                map.entry(key.clone()).or_insert_with(|| entry.clone());
            }
        }
        map
    }
}
