//! The INI form: `[group]`, `[group:children]` and `[group:vars]`.

use anyhow::Result;
use indexmap::IndexMap;
use muster_inventory::Position;

use super::{
    model::{GroupId, Model, UNGROUPED, Vars},
    patterns, python,
};
use crate::input::{File, Input};

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Hosts,
    Children,
    Vars,
}

struct Reader<'a> {
    model: &'a mut Model,
    input: &'a mut Input,
    group: GroupId,
    section: Section,
    /// Groups that have been named, and have no section of hosts or children yet.
    undeclared: IndexMap<GroupId, Position>,
}

pub fn read(file: &File, model: &mut Model, input: &mut Input) -> Result<()> {
    // Every value but a line's first word follows one of these.
    let values = file.text.bytes().filter(|byte| matches!(byte, b'=' | b',' | b':' | b'[' | b'{')).count();
    input.count_values(values).map_err(|why| file.error(Position::START, why))?;
    let mut reader = Reader { model, input, group: UNGROUPED, section: Section::Hosts, undeclared: IndexMap::new() };
    for (index, line) in file.text.lines().map(str::trim).enumerate() {
        let at = Position::new(index + 1, 1);
        if !line.is_empty() && !line.starts_with(['#', ';']) {
            reader.line(line, at).map_err(|why| file.error(at, why))?;
        }
    }
    let Some((group, at)) = reader.undeclared.iter().min_by_key(|(_, at)| **at) else { return Ok(()) };
    let name = reader.model.group_name(*group);
    Err(file.error(*at, format!("the group `{name}` has no section `[{name}]` or `[{name}:children]`")))
}

impl Reader<'_> {
    fn line(&mut self, line: &str, at: Position) -> Result<(), String> {
        if let Some((name, kind)) = heading(line) {
            return self.start_section(name, kind, at);
        }
        if line.starts_with('[') && line.ends_with(']') {
            return Err("a section reads `[NAME]`, `[NAME:children]` or `[NAME:vars]`, with no spaces".into());
        }
        match self.section {
            Section::Hosts => self.hosts(line),
            Section::Children => {
                let name =
                    line.split_whitespace().next().filter(|name| is_group_name(name) && is_end(&line[name.len()..]));
                let child = self.mention(name.ok_or("a line of a `children` section is one group's name")?, at)?;
                self.model.add_child(self.group, child);
                Ok(())
            }
            Section::Vars => {
                let (key, text) = line.split_once('=').ok_or("a line of a `vars` section reads `NAME=VALUE`")?;
                let value = python::literal_or_text(text.trim())?;
                if value == text.trim() && (text.contains(" #") || text.contains(" ;")) {
                    let warning =
                        format!("`{}` has what looks like a comment, which Ansible keeps in its value", key.trim());
                    self.input.warnings.push(warning);
                }
                self.model.set_group_var(self.group, key.trim(), value)
            }
        }
    }

    fn start_section(&mut self, name: &str, kind: &str, at: Position) -> Result<(), String> {
        self.section = match kind {
            "hosts" => Section::Hosts,
            "children" => Section::Children,
            "vars" => Section::Vars,
            _ => return Err(format!("`:{kind}` is no kind of section; Ansible has `:children` and `:vars`")),
        };
        self.group = self.mention(name, at)?;
        if self.section != Section::Vars {
            self.undeclared.swap_remove(&self.group);
        }
        Ok(())
    }

    fn mention(&mut self, name: &str, at: Position) -> Result<GroupId, String> {
        let is_new = !self.model.groups.contains_key(name);
        let group = self.model.group(name)?;
        self.undeclared.extend(is_new.then_some((group, at)));
        Ok(group)
    }

    fn hosts(&mut self, line: &str) -> Result<(), String> {
        let mut words = python::split_words(line)?.into_iter();
        let pattern = words.next().unwrap_or_default();
        if pattern == "---" || pattern.ends_with(':') && !pattern.ends_with("::") {
            return Err("this looks like YAML, in a file that starts as INI".into());
        }
        let (names, port) = patterns::expand(&pattern)?;
        let mut vars = Vars::new();
        for (word, number) in words.zip(2..) {
            let advice = || {
                format!("word {number} is not `NAME=VALUE`; quote a value with spaces, and start a comment with `#`")
            };
            let (key, text) = word.split_once('=').ok_or_else(advice)?;
            vars.insert(key.to_owned(), python::literal_or_text(text)?);
        }
        self.model.add_hosts(names, port, self.group, vars)
    }
}

/// A group's name, and the kind of section.
fn heading(line: &str) -> Option<(&str, &str)> {
    let (inside, after) = line.strip_prefix('[')?.split_once(']')?;
    let (name, kind) = inside.split_once(':').unwrap_or((inside, "hosts"));
    let is_word = !kind.is_empty() && kind.chars().all(|c| c.is_alphanumeric() || c == '_');
    (is_group_name(name) && is_word && is_end(after)).then_some((name, kind))
}

fn is_group_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || ":]".contains(c))
}

fn is_end(rest: &str) -> bool {
    rest.is_empty() || rest.trim_start().starts_with('#')
}
