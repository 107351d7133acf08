//! Filters and tests of text: quoting, encodings, paths, comments, versions, sizes and nodesets.

use std::cmp::Ordering;

use aws_lc_rs::digest;
use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::{
    Environment, Error, State, Value,
    value::{Rest, Tuple, ValueKind, ValueOrKwargs},
};
use muster_proto::nodeset;

use super::{Arguments, invalid};
use crate::template::{
    collections::{is_list, items},
    methods,
    text::{charge, text},
};

type OfText = fn(&str, &Arguments) -> Result<Value, Error>;

pub fn add_to(environment: &mut Environment<'static>) {
    let filters: [(_, &'static [&'static str], OfText); 10] = [
        ("quote", &[], |text, _| Ok(quote(text).into())),
        ("b64encode", &[], |text, _| Ok(BASE64_STANDARD.encode(text).into())),
        ("b64decode", &[], |text, _| {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
            let decoded = String::from_utf8(bytes.map_err(|why| invalid(format!("this is not base64: {why}")))?);
            Ok(decoded.map_err(|_| invalid("this is not text once decoded; give a file its `base64` instead"))?.into())
        }),
        ("basename", &[], |text, _| Ok(split_path(text).1.into())),
        ("dirname", &[], |text, _| Ok(split_path(text).0.into())),
        ("splitext", &[], |text, _| {
            let name = split_path(text).1.trim_start_matches('.');
            let (stem, extension) =
                text.split_at(name.rfind('.').map_or(text.len(), |dot| text.len() - name.len() + dot));
            Ok(Tuple::from([stem.into(), Value::from(extension)]).into())
        }),
        ("hash", &["hashtype"], |text, more| hash(text, &more.get::<String>("hashtype")?.unwrap_or("sha1".into()))),
        ("checksum", &[], |text, _| hash(text, "sha1")),
        ("human_to_bytes", &["default_unit"], bytes),
        ("wordcount", &[], |text, _| {
            Ok(text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).count().into())
        }),
    ];
    for (name, names, filter) in filters {
        environment.add_filter(name, move |state: &mut State<'_, '_>, value: &Value, more: Rest<ValueOrKwargs>| {
            filter(&text(state, value)?, &Arguments::new(more, names)?)
        });
    }
    environment.add_filter("center", |state: &mut State<'_, '_>, value: &Value, width: Option<usize>| {
        let text = text(state, value)?.into();
        methods::call(state, &text, "center", &[width.unwrap_or(80).into()])
    });
    environment.add_filter("comment", comment);
    environment.add_filter("nodeset", fold);
    environment.add_filter("path_join", |state: &mut State<'_, '_>, parts: &Value| {
        let parts = if is_list(parts) { items(state, parts)? } else { vec![parts.clone()] };
        let path: std::path::PathBuf = parts.iter().map(|part| text(state, part)).collect::<Result<_, _>>()?;
        Ok::<_, Error>(path.to_string_lossy().into_owned())
    });
    environment.add_test("version", is_version);
}

/// As Python's `shlex.quote`.
fn quote(text: &str) -> String {
    let is_safe = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "@%+=:,./-_".contains(c));
    if is_safe { text.to_owned() } else { format!("'{}'", text.replace('\'', r#"'"'"'"#)) }
}

/// As Python's `os.path.split`.
fn split_path(path: &str) -> (&str, &str) {
    let (directory, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    (Some(directory.trim_end_matches('/')).filter(|rest| !rest.is_empty()).unwrap_or(directory), name)
}

fn hash(text: &str, kind: &str) -> Result<Value, Error> {
    let algorithm = match kind {
        "sha1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        "sha256" => &digest::SHA256,
        "sha384" => &digest::SHA384,
        "sha512" => &digest::SHA512,
        _ => return Err(invalid("`hash` takes `sha1`, `sha256`, `sha384` or `sha512`")),
    };
    Ok(hex::encode(digest::digest(algorithm, text.as_bytes())).into())
}

/// Each unit is 1,024 times the one before.
fn bytes(text: &str, arguments: &Arguments) -> Result<Value, Error> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = if unit.is_empty() { arguments.get("default_unit")?.unwrap_or("B".into()) } else { unit.to_owned() };
    let power = unit.chars().next().and_then(|first| "BKMGTPE".find(first.to_ascii_uppercase()));
    let size = number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * 1024_f64.powi(power as i32));
    Ok((size.ok_or_else(|| invalid(format!("{text:?} is not a size such as `500G`")))?.round() as i64).into())
}

fn comment(state: &mut State<'_, '_>, value: &Value, more: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let names = &["style", "decoration", "beginning", "end", "prefix", "postfix", "prefix_count", "postfix_count"];
    let arguments = Arguments::new(more, names)?;
    let (beginning, decoration, end) = match arguments.get::<String>("style")?.as_deref().unwrap_or("plain") {
        "plain" => ("", "# ", ""),
        "erlang" => ("", "% ", ""),
        "c" => ("", "// ", ""),
        "cblock" => ("/*", " * ", " */"),
        "xml" => ("<!--", " - ", "-->"),
        _ => return Err(invalid("a comment's style is `plain`, `c`, `cblock`, `erlang` or `xml`")),
    };
    let setting = |name, default: &str| Ok::<String, Error>(arguments.get(name)?.unwrap_or_else(|| default.into()));
    let decoration = setting("decoration", decoration)?;
    let text = text(state, value)?;
    let border = |line: String, count| {
        let count = arguments.get::<usize>(count)?.unwrap_or(1);
        charge(state, count.saturating_mul(64 + line.len()))?;
        Ok::<_, Error>(vec![line; count])
    };
    charge(state, text.lines().count().saturating_mul(decoration.len()))?;
    let prefix = setting("prefix", decoration.trim_end())?;
    let mut lines = vec![setting("beginning", beginning)?];
    lines.extend(border(prefix, "prefix_count")?);
    lines.retain(|line| !line.is_empty());
    let mut body = text.split('\n').peekable();
    while let Some(line) = body.next() {
        let is_inner_blank = line.is_empty() && body.peek().is_some();
        lines.push(if is_inner_blank { decoration.trim_end().to_owned() } else { format!("{decoration}{line}") });
    }
    lines.extend(border(setting("postfix", decoration.trim_end())?, "postfix_count")?);
    lines.extend(Some(setting("end", end)?).filter(|end| !end.is_empty()));
    Ok(lines.join("\n"))
}

/// Takes nodes, names or nodesets.
fn fold(state: &mut State<'_, '_>, value: &Value) -> Result<String, Error> {
    let mut names = Vec::new();
    for item in if value.kind() == ValueKind::String { vec![value.clone()] } else { items(state, value)? } {
        let name = text(state, &if item.kind() == ValueKind::Map { item.get_attr("name")? } else { item })?;
        let more = if name.contains(['[', ',']) { nodeset::expand(&name).map_err(invalid)? } else { vec![name] };
        state.consume_fuel(more.len() as u64)?;
        names.extend(more.into_iter().filter(|name| !name.is_empty()));
    }
    names.sort_unstable();
    names.dedup();
    Ok(nodeset::fold(names.iter().map(String::as_str)))
}

/// Numbers compare as numbers and the rest as text, as in Python's `LooseVersion`.
fn is_version(state: &mut State<'_, '_>, value: &Value, more: Rest<ValueOrKwargs>) -> Result<bool, Error> {
    let arguments = Arguments::new(more, &["version", "operator"])?;
    let parts = |version: String| {
        let runs =
            version.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit() && ![a, b].contains(&&b'.'));
        let runs = runs.filter(|run| *run != b".").map(String::from_utf8_lossy);
        runs.map(|run| run.parse::<u128>().map_err(|_| run.into_owned())).collect::<Vec<_>>()
    };
    let order = parts(text(state, value)?).cmp(&parts(text(state, &arguments.needed("version")?)?));
    let holds = match arguments.get::<String>("operator")?.as_deref().unwrap_or("eq") {
        "<" | "lt" => Ordering::is_lt,
        "<=" | "le" => Ordering::is_le,
        ">" | "gt" => Ordering::is_gt,
        ">=" | "ge" => Ordering::is_ge,
        "==" | "=" | "eq" => Ordering::is_eq,
        "!=" | "<>" | "ne" => Ordering::is_ne,
        other => return Err(invalid(format!("`{other}` is not an operator such as `>=`"))),
    };
    Ok(holds(order))
}
