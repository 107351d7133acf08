//! JSON and YAML, written byte for byte as Ansible writes them.

use std::{io, sync::LazyLock};

use fancy_regex::Regex;
use libyaml_safer::{Emitter, Encoding, Event, MappingStyle, ScalarStyle, SequenceStyle};
use minijinja::{
    Environment, Error, State, Value,
    value::{Rest, ValueOrKwargs},
};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use super::{Arguments, invalid};
use crate::{
    problem::Findings,
    template::{
        collections::{List, Map},
        data::Data,
        text::charge,
    },
    yaml::{self, Style, Untyped, Yaml},
};

const MAX_INDENT: usize = 16;

pub fn add_to(environment: &mut Environment<'static>) {
    for (json, yaml, is_nice) in [("to_json", "to_yaml", false), ("to_nice_json", "to_nice_yaml", true)] {
        environment.add_filter(json, move |state: &State<'_, '_>, value: &Value, more: Rest<ValueOrKwargs>| {
            to_json(Data::of(state, value)?, &Arguments::new(more, &["indent", "sort_keys", "ensure_ascii"])?, is_nice)
        });
        environment.add_filter(yaml, move |state: &State<'_, '_>, value: &Value, more: Rest<ValueOrKwargs>| {
            let names = &["indent", "sort_keys", "width", "default_flow_style", "explicit_start", "explicit_end"];
            to_yaml(Data::of(state, value)?, &Arguments::new(more, names)?, is_nice)
        });
    }
    environment.add_filter("from_json", |state: &State<'_, '_>, text: &str| {
        serde_json::from_str::<serde::de::IgnoredAny>(text).map_err(|why| invalid(format!("not valid JSON: {why}")))?;
        parse(state, text, true)
    });
    environment.add_filter("from_yaml", |state: &State<'_, '_>, text: &str| parse(state, text, false));
}

/// Python's spaces, on one line.
struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        writer.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(writer, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}

fn to_json(mut data: Data, arguments: &Arguments, is_nice: bool) -> Result<String, Error> {
    if arguments.flag("sort_keys", is_nice)? {
        data.sort_keys();
    }
    let mut json = Vec::new();
    let written = match arguments.get::<usize>("indent")?.or(is_nice.then_some(4)) {
        Some(width) => {
            let indent = vec![b' '; width.min(MAX_INDENT)];
            data.serialize(&mut Serializer::with_formatter(&mut json, PrettyFormatter::with_indent(&indent)))
        }
        None => data.serialize(&mut Serializer::with_formatter(&mut json, Spaced)),
    };
    written.map_err(|why| invalid(why.to_string()))?;
    let json = String::from_utf8_lossy(&json);
    if !arguments.flag("ensure_ascii", true)? {
        return Ok(json.into_owned());
    }
    let escaped = |unit: u16| if unit < 0x7f { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    Ok(json.encode_utf16().map(escaped).collect())
}

/// What YAML 1.1 would read as something other than text, if it stood without quotes.
static NOT_TEXT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let words = "|~|<<|=|null|Null|NULL|[Yy]es|YES|[Nn]o|NO|[Tt]rue|TRUE|[Ff]alse|FALSE|[Oo]n|ON|[Oo]ff|OFF";
    let whole = "[-+]?(0b[01_]+|0[0-7_]*|0x[0-9a-fA-F_]+|[1-9][0-9_]*(:[0-5]?[0-9])*)";
    let fraction =
        r"([-+]?[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]+)?|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+\.[0-9_]*";
    let special = r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)";
    let date = r"[0-9]{4}-[0-9]{2}-[0-9]{2}";
    let time = r"[0-9]{4}(-[0-9]{1,2}){2}([Tt]|[ \t]+)[0-9]{1,2}(:[0-9]{2}){2}(\.[0-9]*)?([ \t]*(Z|[-+][0-9]{1,2}(:[0-9]{2})?))?";
    Regex::new(&format!("^({words}|{whole}|{fraction}|{special}|{date}|{time})$")).ok()
});

/// Without `is_flow`, only a list or a map that holds no other stands on one line.
fn events(data: &Data, is_flow: Option<bool>, out: &mut Vec<Event>) {
    let is_scalar = |data: &Data| !matches!(data, Data::List(_) | Data::Map(_));
    match data {
        Data::List(items) => {
            let style =
                if is_flow.unwrap_or(items.iter().all(is_scalar)) { SequenceStyle::Flow } else { SequenceStyle::Block };
            out.push(Event::sequence_start(None, None, true, style));
            items.iter().for_each(|item| events(item, is_flow, out));
            out.push(Event::sequence_end());
        }
        Data::Map(entries) => {
            let is_leaf = entries.iter().all(|(_, value)| is_scalar(value));
            let style = if is_flow.unwrap_or(is_leaf) { MappingStyle::Flow } else { MappingStyle::Block };
            out.push(Event::mapping_start(None, None, true, style));
            entries.iter().flat_map(|(key, value)| [key, value]).for_each(|item| events(item, is_flow, out));
            out.push(Event::mapping_end());
        }
        Data::Text(text) => {
            let may_be_bare =
                NOT_TEXT.as_ref().is_some_and(|pattern| matches!(pattern.is_match(text.as_str()), Ok(false)));
            out.push(Event::scalar(None, None, text, may_be_bare, true, ScalarStyle::Plain));
        }
        _ => out.push(Event::scalar(None, None, &data.word(), true, false, ScalarStyle::Plain)),
    }
}

fn to_yaml(mut data: Data, arguments: &Arguments, is_nice: bool) -> Result<String, Error> {
    if arguments.flag("sort_keys", true)? {
        data.sort_keys();
    }
    let mut all = vec![
        Event::stream_start(Encoding::Utf8),
        Event::document_start(None, &[], !arguments.flag("explicit_start", false)?),
    ];
    events(&data, arguments.get("default_flow_style")?.or(is_nice.then_some(false)), &mut all);
    all.extend([Event::document_end(!arguments.flag("explicit_end", false)?), Event::stream_end()]);
    let (mut text, mut emitter) = (Vec::new(), Emitter::new());
    emitter.set_output_string(&mut text);
    emitter.set_unicode(true);
    emitter.set_indent(arguments.get("indent")?.unwrap_or(if is_nice { 4 } else { 2 }));
    emitter.set_width(arguments.get("width")?.unwrap_or(80));
    all.into_iter().try_for_each(|event| emitter.emit(event)).map_err(|why| invalid(why.to_string()))?;
    drop(emitter);
    Ok(String::from_utf8_lossy(&text).into_owned())
}

fn parse(state: &State<'_, '_>, text: &str, is_json: bool) -> Result<Value, Error> {
    let mut findings = Findings::default();
    let yaml = yaml::parse_leniently(text, &mut findings, &mut Findings::default());
    match (findings.into_problems("", "").0.first(), yaml) {
        (None, Some(yaml)) => value_of(state, &yaml, is_json),
        (problem, _) => Err(invalid(problem.map(|it| format!("line {}: {}", it.line, it.message)).unwrap_or_default())),
    }
}

fn value_of(state: &State<'_, '_>, yaml: &Yaml, is_json: bool) -> Result<Value, Error> {
    charge(state, 256)?;
    let inner = |yaml| value_of(state, yaml, is_json);
    Ok(match &yaml.value {
        yaml::Value::Null { .. } => ().into(),
        yaml::Value::Scalar(text, style) => match Untyped::of(text, *style) {
            // Such as `1.10`, which in an inventory is a version.
            Untyped::Text(number) if is_json && *style == Style::Bare => {
                number.parse::<f64>().map_or(number.into(), Value::from)
            }
            untyped => untyped.into(),
        },
        yaml::Value::List(items) => List::value(items.iter().map(inner).collect::<Result<_, _>>()?),
        yaml::Value::Map(map) => {
            let entries = map.iter().map(|(key, entry)| Ok((key.clone().into(), inner(&entry.value)?)));
            Map::value(entries.collect::<Result<Vec<_>, Error>>()?)
        }
    })
}
