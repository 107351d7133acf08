//! Regular expressions, in Python's syntax.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex},
};

use fancy_regex::{Captures, Expander, Regex};
use minijinja::{
    Environment, Error, State, Value,
    value::{Rest, Tuple, ValueOrKwargs},
};
use muster_proto::lock;

use super::{Arguments, invalid, placed_and_named};
use crate::template::text::{charge, text};

const MAX_KEPT: usize = 256;
/// A template may use one for each node, and compiling takes far longer than matching.
static COMPILED: LazyLock<Mutex<HashMap<String, Arc<Regex>>>> = LazyLock::new(Mutex::default);
const FUEL_TO_COMPILE: u64 = 100;

pub fn add_to(environment: &mut Environment<'static>) {
    environment.add_filter("regex_replace", replace);
    environment.add_filter("regex_search", search);
    environment.add_filter("regex_findall", find_all);
    environment.add_filter("regex_escape", |state: &mut State<'_, '_>, value: &Value| {
        let is_special = |c: char| "()[]{}?*+-|^$\\.&~# \t\n\r\x0b\x0c".contains(c);
        let escaped = |c| is_special(c).then_some('\\').into_iter().chain([c]);
        Ok::<String, Error>(text(state, value)?.chars().flat_map(escaped).collect())
    });
    for (name, is_anchored) in [("match", true), ("search", false), ("regex", false)] {
        environment.add_test(name, move |state: &mut State<'_, '_>, value: &Value, more: Rest<ValueOrKwargs>| {
            let (arguments, text) =
                (Arguments::new(more, &["pattern", "ignorecase", "multiline"])?, text(state, value)?);
            let found = compile(state, &arguments, &text)?.find(&*text).map_err(failure)?.map(|found| found.start());
            Ok::<_, Error>(found.is_some_and(|start| start == 0 || !is_anchored))
        });
    }
}

fn failure(error: fancy_regex::Error) -> Error {
    invalid(format!("in this regular expression: {error}"))
}

/// `text` is what it will be used on.
fn compile(state: &State<'_, '_>, arguments: &Arguments, text: &str) -> Result<Arc<Regex>, Error> {
    let typed: String = arguments.needed("pattern")?;
    let is_multiline = arguments.flag("multiline", false)?;
    let mut pattern = format!(
        "{}{}",
        if arguments.flag("ignorecase", false)? { "(?i)" } else { "" },
        if is_multiline { "(?m)" } else { "" }
    );
    let (mut chars, mut is_in_class) = (typed.chars(), false);
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next() {
                Some('Z') => pattern.push_str(r"\z"),
                // Python takes these as themselves, and not as the ends of a word.
                Some(plain @ ('<' | '>')) => pattern.push(plain),
                next => pattern.extend([c].into_iter().chain(next)),
            },
            // Jinja reads '\b' as a backspace.
            '\x08' => pattern.push_str(r"\b"),
            // Python's also matches before a final newline.
            '$' if !is_in_class && text.ends_with('\n') => pattern.push_str(r"(?:$|(?=\n\z))"),
            '[' if is_in_class => pattern.push_str(r"\["),
            _ => {
                is_in_class = c == '[' || is_in_class && c != ']';
                pattern.push(c);
            }
        }
    }
    // The same whether or not it is kept, so that a template never fails for what ran before it.
    state.consume_fuel(FUEL_TO_COMPILE.min(pattern.len() as u64))?;
    if let Some(known) = lock(&COMPILED).get(&pattern) {
        return Ok(known.clone());
    }
    let (regex, mut compiled) = (Arc::new(Regex::new(&pattern).map_err(failure)?), lock(&COMPILED));
    if compiled.len() == MAX_KEPT {
        compiled.clear();
    }
    compiled.insert(pattern, regex.clone());
    Ok(regex)
}

/// Jinja reads '\1' as a control character, where Ansible's YAML would have kept the backslash.
fn with_plain_references(replacement: &str) -> String {
    let (mut chars, mut plain) = (replacement.chars(), String::new());
    while let Some(c) = chars.next() {
        match (c, chars.clone().next()) {
            ('\x01'..='\x07', _) => plain += &format!("\\g<{}>", u32::from(c)),
            ('\\', Some(next)) => {
                chars.next();
                match next {
                    'n' => plain.push('\n'),
                    't' => plain.push('\t'),
                    '\\' | 'g' | '0'..='9' => plain.extend([c, next]),
                    _ => plain.extend([c, c, next]),
                }
            }
            _ => plain.push(c),
        }
    }
    plain
}

fn replace(state: &mut State<'_, '_>, value: &Value, more: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let arguments = Arguments::new(more, &["pattern", "replacement", "ignorecase", "multiline", "count"])?;
    let replacement = arguments.raw("replacement").map(|it| text(state, &it)).transpose()?.unwrap_or_default();
    let (text, replacement) = (text(state, value)?, with_plain_references(&replacement));
    let (regex, expander) = (compile(state, &arguments, &text)?, Expander::python());
    expander.check(&replacement, &regex).map_err(failure)?;
    let most = arguments.get::<usize>("count")?.filter(|count| *count > 0).unwrap_or(usize::MAX);
    let (mut replaced, mut done) = (String::new(), 0);
    for captures in regex.captures_iter(&*text).take(most) {
        let captures = captures.map_err(failure)?;
        let whole = captures.get(0).map_or(done..done, |whole| whole.range());
        charge(state, replacement.len() + replacement.matches('\\').count() * whole.len())?;
        replaced += &text[done..whole.start];
        expander.append_expansion(&mut replaced, &replacement, &captures);
        done = whole.end;
    }
    Ok(replaced + &text[done..])
}

fn group(captures: &Captures<'_, str>, index: usize) -> Value {
    captures.get(index).map_or("", |found| found.as_str()).into()
}

/// The first match, or a list of the groups that are asked for. Null if there is none.
fn search(state: &mut State<'_, '_>, value: &Value, pattern: Value, more: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let (groups, named) = placed_and_named(more, &["ignorecase", "multiline"])?;
    let groups: Vec<_> = groups.iter().map(Value::to_string).collect();
    let arguments = Arguments { placed: vec![pattern], named, names: &["pattern", "ignorecase", "multiline"] };
    let text = text(state, value)?;
    let regex = compile(state, &arguments, &text)?;
    let Some(captures) = regex.captures(&*text).map_err(failure)? else { return Ok(().into()) };
    let expand = |reference: &String| {
        let (reference, expander) = (with_plain_references(reference), Expander::python());
        expander.check(&reference, &regex).map_err(failure).map(|()| expander.expansion(&reference, &captures))
    };
    Ok(if groups.is_empty() {
        group(&captures, 0)
    } else {
        groups.iter().map(expand).collect::<Result<Vec<_>, _>>()?.into()
    })
}

fn find_all(state: &mut State<'_, '_>, value: &Value, more: Rest<ValueOrKwargs>) -> Result<Vec<Value>, Error> {
    let (arguments, text) = (Arguments::new(more, &["pattern", "multiline", "ignorecase"])?, text(state, value)?);
    let regex = compile(state, &arguments, &text)?;
    let found = |captures: Result<Captures<'_, str>, _>| {
        let captures = captures.map_err(failure)?;
        state.consume_fuel(captures.len() as u64)?;
        Ok(match captures.len() {
            count @ (1 | 2) => group(&captures, count - 1),
            count => Tuple::from((1..count).map(|index| group(&captures, index)).collect::<Vec<_>>()).into(),
        })
    };
    regex.captures_iter(&*text).map(found).collect()
}
