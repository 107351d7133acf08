//! The one way in which a value becomes text: in `{{ }}`, `~`, `%`, and every filter or method that makes text of it.
//!
//! Null is refused, so that `rm -rf {{ vars.d }}/*` cannot become `rm -rf /*`.

use minijinja::{
    Environment, Error, ErrorKind, Output, State, Value, filters,
    value::{Kwargs, Rest, ValueKind, ValueOrKwargs},
};

use super::{
    arguments::{Arguments, invalid},
    collections::{Map, items, pairs},
};
use crate::yaml::MAX_DEPTH;

pub const CONCATENATE: &str = "_concatenate";
pub const PERCENT: &str = "_percent";
const NULL: &str = "null as text";

pub fn is_about_null(error: &Error) -> bool {
    error.detail() == Some(NULL)
}

/// Comes before making that much text.
pub fn charge(state: &State<'_, '_>, bytes: usize) -> Result<(), Error> {
    state.consume_fuel(1 + bytes as u64 / 64)
}

pub fn text(state: &mut State<'_, '_>, value: &Value) -> Result<String, Error> {
    let mut text = String::new();
    match value.kind() {
        // Only this knows `'a' if false` from a name that is undefined.
        ValueKind::Undefined => return state.format(value.clone()),
        _ => write(state, &mut text, value, 0)?,
    }
    Ok(text)
}

/// Lists and maps look as they do in Python.
fn write(state: &State<'_, '_>, out: &mut String, value: &Value, depth: usize) -> Result<(), Error> {
    charge(state, value.as_str().map_or(0, str::len))?;
    let (open, close) = match value.kind() {
        _ if depth > MAX_DEPTH => return Err(invalid("this value is nested too deeply, or holds itself")),
        ValueKind::None => return Err(invalid(NULL)),
        ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
        ValueKind::Map => ("{", "}"),
        ValueKind::Seq if value.is_tuple() => ("(", if value.len() == Some(1) { ",)" } else { ")" }),
        ValueKind::Seq | ValueKind::Iterable => ("[", "]"),
        kind => {
            out.push_str(&match kind {
                ValueKind::Bool => value.is_true().to_string(),
                ValueKind::String if depth > 0 => format!("{value:?}"),
                _ => value.to_string(),
            });
            return Ok(());
        }
    };
    out.push_str(open);
    for (index, item) in value.try_iter()?.checked().enumerate() {
        let item = item?;
        out.push_str(if index > 0 { ", " } else { "" });
        write(state, out, &item, depth + 1)?;
        if value.kind() == ValueKind::Map {
            out.push_str(": ");
            write(state, out, &value.get_item(&item)?, depth + 1)?;
        }
    }
    out.push_str(close);
    Ok(())
}

fn as_text(state: &mut State<'_, '_>, value: &Value) -> Result<Value, Error> {
    if value.kind() == ValueKind::String { Ok(value.clone()) } else { text(state, value).map(Value::from) }
}

fn print(out: &mut Output<'_>, state: &mut State<'_, '_>, value: &Value) -> Result<(), Error> {
    if value.is_undefined() {
        return Ok(());
    }
    let value = as_text(state, value)?;
    minijinja::escape_formatter(out, state, &value)
}

/// For a format. Numbers stay, and so do maps if `picks_from_maps`.
pub fn for_format(state: &mut State<'_, '_>, value: &Value, picks_from_maps: bool) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::Number => Ok(value.clone()),
        ValueKind::Map if picks_from_maps || value.is_kwargs() => {
            let mut picked = Vec::new();
            for (key, item) in pairs(state, value)?.into_iter().filter(|(_, item)| !item.is_none()) {
                let is_nested = matches!(item.kind(), ValueKind::Map | ValueKind::Seq);
                picked.push((key, if is_nested { item } else { for_format(state, &item, false)? }));
            }
            let named = picked.iter().map(|(key, item)| (key.to_string(), item.clone()));
            Ok(if value.is_kwargs() { Kwargs::from_iter(named).into() } else { Map::value(picked) })
        }
        _ => as_text(state, value),
    }
}

fn format(state: &mut State<'_, '_>, pattern: &Value, arguments: &[Value]) -> Result<Value, Error> {
    let picks = pattern.as_str().is_some_and(|pattern| pattern.contains("%("));
    let mut all = vec![as_text(state, pattern)?];
    for argument in arguments {
        all.push(for_format(state, argument, picks)?);
    }
    Value::from_function(filters::format).call(state, &all)
}

fn percent(state: &mut State<'_, '_>, left: &Value, right: &Value) -> Result<Value, Error> {
    if left.kind() == ValueKind::String {
        let arguments = if right.is_tuple() { items(state, right)? } else { vec![right.clone()] };
        return format(state, left, &arguments);
    }
    // As in Python, the remainder has the sign of the divisor.
    let whole = |value: &Value| i128::try_from(value.clone()).ok().filter(|_| value.is_integer());
    let remainder = match whole(left).zip(whole(right)) {
        Some((a, b)) => {
            a.checked_rem(b).map(|rest| Value::from(if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest }))
        }
        None if left.is_undefined() || right.is_undefined() => return Err(ErrorKind::UndefinedError.into()),
        None => {
            let (a, b) = (f64::try_from(left.clone())?, f64::try_from(right.clone())?);
            (b != 0.0).then(|| (a - b * (a / b).floor()).into())
        }
    };
    remainder.ok_or_else(|| invalid(format!("unable to calculate {left} % {right}")))
}

pub fn join(state: &mut State<'_, '_>, values: &Value, separator: &str) -> Result<String, Error> {
    let mut joined = String::new();
    let values = if values.is_undefined() { Value::from(text(state, values)?) } else { values.clone() };
    for (index, value) in values.try_iter()?.checked().enumerate() {
        charge(state, separator.len())?;
        joined.extend([if index > 0 { separator } else { "" }, &text(state, &value?)?]);
    }
    Ok(joined)
}

fn join_filter(state: &mut State<'_, '_>, values: Value, more: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let arguments = Arguments::new(more, &["d", "attribute"])?;
    let (separator, attribute) = (arguments.raw("d"), arguments.get::<Value>("attribute")?);
    let values = match attribute {
        Some(attribute) => {
            state.apply_filter("map", &[values, Kwargs::from_iter([("attribute", attribute)]).into()])?
        }
        None => values,
    };
    let separator = separator.map(|separator| text(state, &separator)).transpose()?;
    join(state, &values, &separator.unwrap_or_default())
}

fn replace(state: &mut State<'_, '_>, value: Value, more: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let arguments = Arguments::new(more, &["old", "new", "count"])?;
    let mut all = Vec::new();
    for name in ["old", "new"] {
        all.push(as_text(state, &arguments.raw(name).ok_or(ErrorKind::MissingArgument)?)?);
    }
    all.extend(arguments.get::<Value>("count")?);
    let value = as_text(state, &value)?;
    minijinja_contrib::pycompat::unknown_method_callback(state, &value, "replace", &all)
}

/// Jinja's, which keeps a final newline.
fn indent(state: &mut State<'_, '_>, value: Value, more: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let arguments = Arguments::new(more, &["width", "first", "blank"])?;
    let width = arguments.get::<Value>("width")?.unwrap_or(4.into());
    let (first, blank) = (arguments.flag("first", false)?, arguments.flag("blank", false)?);
    charge(state, width.as_usize().unwrap_or(0))?;
    let margin = match width.as_usize() {
        Some(width) => " ".repeat(width),
        None => width.as_str().ok_or_else(|| invalid("`indent` takes a width, or the text to indent with"))?.to_owned(),
    };
    let mut indented = String::new();
    for (index, line) in text(state, &value)?.split('\n').enumerate() {
        charge(state, margin.len())?;
        let has_margin = if index == 0 { first } else { blank || !line.is_empty() };
        indented.extend([if index > 0 { "\n" } else { "" }, if has_margin { &margin } else { "" }, line]);
    }
    Ok(indented)
}

pub fn add_to(environment: &mut Environment<'static>) {
    environment.set_formatter(print);
    environment
        .add_filter(CONCATENATE, |state: &mut State<'_, '_>, Rest(parts): Rest<Value>| join(state, &parts.into(), ""));
    environment.add_filter(PERCENT, percent);
    environment.add_filter("format", |state: &mut State<'_, '_>, pattern: Value, arguments: Rest<ValueOrKwargs>| {
        format(state, &pattern, &arguments.into_values())
    });
    environment.add_filter("indent", indent);
    environment.add_filter("join", join_filter);
    environment.add_filter("replace", replace);
    environment.add_filter("string", as_text);
    for (name, filter) in [
        ("capitalize", Value::from_function(filters::capitalize)),
        ("e", Value::from_function(filters::escape)),
        ("escape", Value::from_function(filters::escape)),
        ("lower", Value::from_function(filters::lower)),
        ("safe", Value::from_function(filters::safe)),
        ("title", Value::from_function(filters::title)),
        ("trim", Value::from_function(filters::trim)),
        ("upper", Value::from_function(filters::upper)),
    ] {
        environment.add_filter(name, move |state: &mut State<'_, '_>, value: Value, Rest(more): Rest<Value>| {
            let arguments = [vec![as_text(state, &value)?], more].concat();
            filter.call(state, &arguments)
        });
    }
}
