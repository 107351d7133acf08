//! Python's methods of text, lists and maps, where minijinja-contrib lacks them or would make text in its own way.

use minijinja::{
    Error, ErrorKind, State, Value,
    value::{Rest, ValueKind, from_args},
};
use minijinja_contrib::pycompat::unknown_method_callback;

use super::{
    arguments::invalid,
    collections::{self, CHANGING_METHODS, LIST, List, MAP, is_list, items},
    text::{charge, for_format, join},
};

/// `a._get(b)` is `a[b]`, also for an `a` that is undefined.
pub const GET: &str = "_get";

pub fn call(state: &mut State<'_, '_>, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    let is_collection = is_list(value) || value.kind() == ValueKind::Map;
    match (method, value.as_str(), arguments) {
        (GET, ..) if value.is_undefined() => Ok(value.clone()),
        (GET, _, [key]) => value.get_item(key),
        _ if value.is_undefined() => Err(ErrorKind::UndefinedError.into()),
        (LIST, ..) => items(state, value).map(List::value),
        (MAP, ..) => collections::map_literal(state, value),
        (_, Some(text), _) => of_text(state, value, text, method, arguments),
        ("copy", _, []) if is_collection => collections::copy(state, value),
        ("index", _, [wanted]) if is_list(value) => {
            let index = items(state, value)?.iter().position(|item| item == wanted);
            index.map(Value::from).ok_or_else(|| invalid(format!("{wanted:?} is not in the list")))
        }
        _ if is_collection && CHANGING_METHODS.contains(&method) => {
            Err(invalid(format!("`{method}` cannot change this value; `set` a variable to it, and change that")))
        }
        _ => unknown_method_callback(state, value, method, arguments),
    }
}

fn of_text(
    state: &mut State<'_, '_>,
    value: &Value,
    text: &str,
    method: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    Ok(match method {
        "join" => join(state, from_args::<(&Value,)>(arguments)?.0, text)?.into(),
        "format" => {
            // A width is paid for before it is used.
            let fields = text.split('{').skip(1).filter_map(|field| field.split('}').next()?.split_once(':'));
            let widths = fields.flat_map(|(_, how)| how.split(|c: char| !c.is_ascii_digit()));
            widths.filter_map(|width| width.parse().ok()).try_for_each(|width| charge(state, width))?;
            let picks = text
                .split('{')
                .skip(1)
                .any(|field| field.split(['}', ':']).next().is_some_and(|name| name.contains(['.', '['])));
            let convert = |argument: &Value| match picks && is_list(argument) {
                true => Ok(argument.clone()),
                false => for_format(state, argument, picks),
            };
            let arguments: Vec<_> = arguments.iter().map(convert).collect::<Result<_, _>>()?;
            unknown_method_callback(state, value, method, &arguments)?
        }
        "ljust" | "rjust" | "center" | "zfill" => {
            let (width, fill): (usize, Option<char>) = from_args(arguments)?;
            charge(state, width)?;
            pad(text, method, width, fill).into()
        }
        "rsplit" => {
            let (separator, most): (Option<&str>, Option<i64>) = from_args(arguments)?;
            let most = most.and_then(|most| usize::try_from(most).ok()).map_or(usize::MAX, |most| most + 1);
            let mut parts: Vec<_> = match separator {
                Some(separator) => text.rsplitn(most, separator).collect(),
                None => last_words(text, most),
            };
            parts.reverse();
            parts.into_iter().collect()
        }
        "partition" | "rpartition" => {
            let (separator,): (&str,) = from_args(arguments)?;
            let (found, missing) = match method {
                "partition" => (text.split_once(separator), [text, "", ""]),
                _ => (text.rsplit_once(separator), ["", "", text]),
            };
            let parts = found.map_or(missing, |(before, after)| [before, separator, after]);
            minijinja::value::Tuple::from(parts.map(Value::from)).into()
        }
        "removeprefix" => text.strip_prefix(from_args::<(&str,)>(arguments)?.0).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(from_args::<(&str,)>(arguments)?.0).unwrap_or(text).into(),
        "index" => {
            let (Rest(wanted),): (Rest<Value>,) = from_args(arguments)?;
            let found = unknown_method_callback(state, value, "find", &wanted)?;
            if found.as_i64() == Some(-1) {
                return Err(invalid("the text does not hold what `index` looks for"));
            }
            found
        }
        _ => unknown_method_callback(state, value, method, arguments)?,
    })
}

/// Last first. The final one has all that is left.
fn last_words(text: &str, most: usize) -> Vec<&str> {
    let (mut words, mut rest) = (Vec::new(), text.trim_end());
    while let Some((before, word)) = rest.rsplit_once(char::is_whitespace).filter(|_| words.len() + 1 < most) {
        words.push(word);
        rest = before.trim_end();
    }
    words.extend((!rest.is_empty()).then_some(rest));
    words
}

fn pad(text: &str, method: &str, width: usize, fill: Option<char>) -> String {
    let missing = width.saturating_sub(text.chars().count());
    let filler = |count| fill.unwrap_or(' ').to_string().repeat(count);
    let before = match method {
        "zfill" => {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            return format!("{sign}{}{digits}", "0".repeat(missing));
        }
        "ljust" => 0,
        "rjust" => missing,
        // Python puts the odd one on the left only if the width is odd too.
        _ => missing / 2 + (missing & width & 1),
    };
    format!("{}{text}{}", filler(before), filler(missing - before))
}
