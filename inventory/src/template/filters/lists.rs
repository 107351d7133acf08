//! Filters and tests of lists and maps.

use indexmap::{IndexMap, IndexSet};
use minijinja::{
    Environment, Error, State, Value,
    value::{Rest, Tuple, ValueKind, ValueOrKwargs},
};

use super::{Arguments, defined, invalid, placed_and_named};
use crate::{
    template::collections::{List, Map, is_list, items, pairs},
    yaml::MAX_DEPTH,
};

type Set = IndexSet<Value>;
type Operation = fn(&Set, &Set) -> Set;

pub fn add_to(environment: &mut Environment<'static>) {
    environment.add_filter("combine", combine);
    environment.add_filter("dict2items", map_to_items);
    environment.add_filter("items2dict", items_to_map);
    environment.add_filter("product", product);
    environment.add_filter("flatten", |state: &State<'_, '_>, list: &Value, more: Rest<ValueOrKwargs>| {
        let arguments = Arguments::new(more, &["levels", "skip_nulls"])?;
        let levels = arguments.get::<usize>("levels")?.unwrap_or(MAX_DEPTH).min(MAX_DEPTH);
        flatten(state, list, levels, arguments.flag("skip_nulls", true)?)
    });
    environment.add_filter("extract", |state: &State<'_, '_>, key: &Value, from: &Value, deeper: Option<&Value>| {
        let deeper = deeper.map(|it| if is_list(it) { items(state, it) } else { Ok(vec![it.clone()]) }).transpose()?;
        [key].into_iter().chain(deeper.iter().flatten()).try_fold(from.clone(), |value, key| value.get_item(key))
    });
    let operations: [(_, Operation); 4] = [
        ("union", |one, other| one | other),
        ("intersect", |one, other| one & other),
        ("difference", |one, other| one - other),
        ("symmetric_difference", |one, other| one ^ other),
    ];
    for (name, operation) in operations {
        environment.add_filter(name, move |state: &State<'_, '_>, one: &Value, other: &Value| {
            Ok::<_, Error>(Vec::from_iter(operation(&set(state, one)?, &set(state, other)?)))
        });
    }
    for (name, is_subset) in [("subset", true), ("superset", false)] {
        environment.add_test(name, move |state: &State<'_, '_>, one: &Value, other: &Value| {
            let (one, other) = (set(state, one)?, set(state, other)?);
            Ok::<_, Error>(if is_subset { one.is_subset(&other) } else { one.is_superset(&other) })
        });
    }
    environment.add_test("contains", |state: &mut State<'_, '_>, whole: &Value, part: &Value| {
        state.perform_test("in", &[part.clone(), defined(whole)?.clone()])
    });
    environment.add_test("all", |state: &State<'_, '_>, list: &Value| {
        items(state, list).map(|it| it.iter().all(Value::is_true))
    });
    environment.add_test("any", |state: &State<'_, '_>, list: &Value| {
        items(state, list).map(|it| it.iter().any(Value::is_true))
    });
}

fn set(state: &State<'_, '_>, list: &Value) -> Result<Set, Error> {
    Ok(items(state, list)?.into_iter().collect())
}

fn flatten(state: &State<'_, '_>, list: &Value, levels: usize, skips_nulls: bool) -> Result<Vec<Value>, Error> {
    let mut flat = Vec::new();
    for item in items(state, list)?.into_iter().filter(|item| !(skips_nulls && item.is_none())) {
        flat.extend(if is_list(&item) && levels > 0 {
            flatten(state, &item, levels - 1, skips_nulls)?
        } else {
            vec![item]
        });
    }
    Ok(flat)
}

fn product(state: &State<'_, '_>, Rest(lists): Rest<Value>) -> Result<Vec<Value>, Error> {
    let mut rows = vec![Vec::new()];
    for list in &lists {
        let items = items(state, list)?;
        state.consume_fuel(rows.len().saturating_mul(items.len()).saturating_mul(lists.len() + 1) as u64)?;
        rows = rows
            .iter()
            .flat_map(|row| items.iter().map(|item| [&row[..], std::slice::from_ref(item)].concat()))
            .collect();
    }
    Ok(rows.into_iter().map(|row| Tuple::from(row).into()).collect())
}

fn field_names(more: Rest<ValueOrKwargs>) -> Result<[Value; 2], Error> {
    let arguments = Arguments::new(more, &["key_name", "value_name"])?;
    Ok([arguments.get("key_name")?.unwrap_or("key".into()), arguments.get("value_name")?.unwrap_or("value".into())])
}

fn map_to_items(state: &State<'_, '_>, map: &Value, more: Rest<ValueOrKwargs>) -> Result<Vec<Value>, Error> {
    let names = field_names(more)?;
    Ok(pairs(state, map)?
        .into_iter()
        .map(|pair| Map::value(names.clone().into_iter().zip(<[_; 2]>::from(pair))))
        .collect())
}

fn items_to_map(state: &State<'_, '_>, list: &Value, more: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let [key, value] = field_names(more)?;
    let entry = |item: &Value| Ok((defined(&item.get_item(&key)?)?.clone(), defined(&item.get_item(&value)?)?.clone()));
    Ok(Map::value(items(state, list)?.iter().map(entry).collect::<Result<Vec<_>, Error>>()?))
}

fn combine(state: &State<'_, '_>, arguments: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let names = &["recursive", "list_merge"];
    let (maps, named) = placed_and_named(arguments, names)?;
    let arguments = Arguments { placed: Vec::new(), named, names };
    let depth = if arguments.flag("recursive", false)? { MAX_DEPTH } else { 0 };
    let lists = arguments.get::<String>("list_merge")?.unwrap_or("replace".into());
    let ways = ["replace", "keep", "append", "prepend", "append_rp", "prepend_rp"];
    if !ways.contains(&&*lists) {
        return Err(invalid(format!("`list_merge` must be one of `{}`", ways.join("`, `"))));
    }
    flatten(state, &maps.into(), 1, true)?
        .iter()
        .try_fold(Map::value([]), |under, over| merge(state, &under, over, depth, &lists))
}

fn merge(state: &State<'_, '_>, under: &Value, over: &Value, depth: usize, lists: &str) -> Result<Value, Error> {
    let mut merged: IndexMap<_, _> = pairs(state, under)?.into_iter().collect();
    for (key, new) in pairs(state, over)? {
        let value = match merged.get(&key) {
            Some(old) if depth > 0 && [old, &new].iter().all(|it| it.kind() == ValueKind::Map) => {
                merge(state, old, &new, depth - 1, lists)?
            }
            Some(old) if is_list(old) && is_list(&new) => {
                let (mut old, new) = (items(state, old)?, items(state, &new)?);
                if lists.ends_with("_rp") {
                    let repeated: Set = new.iter().cloned().collect();
                    old.retain(|item| !repeated.contains(item));
                }
                List::value(match lists.trim_end_matches("_rp") {
                    "keep" => old,
                    "append" => [old, new].concat(),
                    "prepend" => [new, old].concat(),
                    _ => new,
                })
            }
            _ => new,
        };
        merged.insert(key, value);
    }
    Ok(Map::value(merged))
}
