//! What minijinja would answer, where Python and Ansible refuse: the order of text and a number, and a missing attribute.

use std::cmp::Ordering;

use minijinja::{
    Environment, Error, State, Value, filters,
    value::{Kwargs, Rest, ValueKind, ValueOrKwargs},
};

use super::{defined, invalid};
use crate::template::collections::items;

type Holds = fn(Ordering) -> bool;

/// `rewrite` turns each operator into the filter that has the first of its names.
const ORDERS: [(&[&str], Holds); 4] = [
    (&["_lt", "<", "lt", "lessthan"], Ordering::is_lt),
    (&["_le", "<=", "le"], Ordering::is_le),
    (&["_gt", ">", "gt", "greaterthan"], Ordering::is_gt),
    (&["_ge", ">=", "ge"], Ordering::is_ge),
];
/// These may be asked of what is undefined.
const TESTS_OF_KIND: [&str; 7] = ["defined", "undefined", "none", "string", "number", "mapping", "boolean"];

pub fn add_to(environment: &mut Environment<'static>) {
    for (names, holds) in ORDERS {
        let compare = move |one: &Value, other: &Value| order(one, other).map(holds);
        environment.add_filter(names[0], compare);
        names[1..].iter().for_each(|name| environment.add_test(*name, compare));
    }
    for (name, keeps) in [("selectattr", true), ("rejectattr", false)] {
        environment.add_filter(
            name,
            move |state: &mut State<'_, '_>, list: &Value, path: &Value, more: Rest<ValueOrKwargs>| {
                select(state, list, &path.to_string(), &more.into_values(), keeps)
            },
        );
    }
    environment.add_filter("sort", |state: &mut State<'_, '_>, list: Value, named: Kwargs| {
        for path in named.peek::<Option<&str>>("attribute")?.into_iter().flat_map(|paths| paths.split(',')) {
            items(state, &list)?.iter().try_for_each(|item| defined(&attribute(item, path.trim())?).map(drop))?;
        }
        Value::from_function(filters::sort).call(state, &[list, named.into()])
    });
}

fn order(one: &Value, other: &Value) -> Result<Ordering, Error> {
    let kind = |value| {
        defined(value).map(|value| match value.kind() {
            ValueKind::Bool => ValueKind::Number,
            ValueKind::Iterable => ValueKind::Seq,
            kind => kind,
        })
    };
    match (kind(one)?, kind(other)?) {
        (first, second) if first == second && first != ValueKind::None => Ok(one.cmp(other)),
        (first, second) => {
            Err(invalid(format!("cannot compare a {first} with a {second}; `int` makes a number of text")))
        }
    }
}

/// Undefined if any part of the path is.
fn attribute(item: &Value, path: &str) -> Result<Value, Error> {
    path.split('.').try_fold(item.clone(), |value, key| match value.is_undefined() {
        true => Ok(value),
        false => value.get_item(&key.parse::<i64>().map_or(key.into(), Value::from)),
    })
}

/// `test` has a test's name and then its arguments, or nothing.
fn select(
    state: &mut State<'_, '_>,
    list: &Value,
    path: &str,
    test: &[Value],
    keeps: bool,
) -> Result<Vec<Value>, Error> {
    let (name, arguments) = test.split_first().map_or(("truthy".into(), test), |(name, rest)| (name.to_string(), rest));
    let mut kept = Vec::new();
    for item in items(state, list)? {
        let value = attribute(&item, path)?;
        if !TESTS_OF_KIND.contains(&&*name) {
            defined(&value)?;
        }
        kept.extend((state.perform_test(&name, &[&[value], arguments].concat())? == keeps).then_some(item));
    }
    Ok(kept)
}
