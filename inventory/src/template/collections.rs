//! The lists and maps that a template makes. As in Python, a map keeps the order of its keys, and both can be changed.

use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use minijinja::{
    Environment, Error, ErrorKind, State, Value,
    value::{Enumerator, Kwargs, Object, ObjectRepr, Rest, ValueKind, ValueOrKwargs, from_args},
};
use muster_proto::lock;

use crate::yaml::MAX_DEPTH;

/// Methods of a list, which `rewrite` puts after literals. For a map, the list has its keys and values in turn.
pub const LIST: &str = "_list";
pub const MAP: &str = "_map";
/// A filter that gives a list or a map that can be changed.
pub const OWN: &str = "_own";
pub const CHANGING_METHODS: [&str; 9] =
    ["append", "extend", "insert", "pop", "remove", "reverse", "setdefault", "sort", "update"];

#[derive(Debug)]
pub struct List(Mutex<Vec<Value>>);

/// Keys are hashed, so none is a list or a map that could change.
#[derive(Debug)]
pub struct Map(Mutex<IndexMap<Value, Value>>);

fn expected(what: &str, value: &Value) -> Error {
    match value.is_undefined() {
        true => ErrorKind::UndefinedError.into(),
        false => Error::new(ErrorKind::InvalidOperation, format!("expected {what}, and this is a {}", value.kind())),
    }
}

pub fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

pub fn items(state: &State<'_, '_>, list: &Value) -> Result<Vec<Value>, Error> {
    if !is_list(list) && list.kind() != ValueKind::Map {
        return Err(expected("a list", list));
    }
    list.try_iter()?.checked().map(|item| state.consume_fuel(1).and(item)).collect()
}

pub fn pairs(state: &State<'_, '_>, map: &Value) -> Result<Vec<(Value, Value)>, Error> {
    if map.kind() != ValueKind::Map {
        return Err(expected("a map", map));
    }
    items(state, map)?.into_iter().map(|key| map.get_item(&key).map(|value| (key, value))).collect()
}

/// A map, or a list of pairs.
fn entries(state: &State<'_, '_>, value: &Value) -> Result<Vec<(Value, Value)>, Error> {
    if value.kind() == ValueKind::Map {
        return pairs(state, value);
    }
    let pair = |item: Value| <[Value; 2]>::try_from(items(state, &item)?).map_err(|_| expected("a pair", &item));
    items(state, value)?.into_iter().map(|item| pair(item).map(Into::into)).collect()
}

impl List {
    pub fn value(items: Vec<Value>) -> Value {
        Value::from_object(Self(items.into()))
    }
}

impl Map {
    pub fn value(pairs: impl IntoIterator<Item = (Value, Value)>) -> Value {
        Value::from_object(Self(Mutex::new(pairs.into_iter().collect())))
    }
}

/// Nothing may come to hold itself, or printing and comparing it would never end. Returns the value.
fn insertable(state: &State<'_, '_>, value: &Value, into: *const (), depth: usize) -> Result<Value, Error> {
    let (place, within): (*const (), _) =
        match (value.downcast_object_ref::<List>(), value.downcast_object_ref::<Map>()) {
            (Some(list), _) => (std::ptr::from_ref(list).cast(), lock(&list.0).clone()),
            (_, Some(map)) => (std::ptr::from_ref(map).cast(), lock(&map.0).values().cloned().collect()),
            _ if value.is_undefined() => return Err(ErrorKind::UndefinedError.into()),
            _ if is_list(value) => (std::ptr::null(), items(state, value)?),
            _ => return Ok(value.clone()),
        };
    state.consume_fuel(within.len() as u64)?;
    if place == into || depth > MAX_DEPTH {
        return Err(Error::new(ErrorKind::InvalidOperation, "this would hold itself, or be nested too deeply"));
    }
    within.iter().try_for_each(|item| insertable(state, item, into, depth + 1).map(drop))?;
    Ok(value.clone())
}

fn key(value: &Value) -> Result<Value, Error> {
    let is_plain = |value: &Value| value.as_object().is_none() && !value.is_undefined();
    let is_usable = is_plain(value) || value.is_tuple() && value.try_iter()?.all(|item| is_plain(&item));
    if is_usable { Ok(value.clone()) } else { Err(expected("text or a number as a key", value)) }
}

fn missing(what: &str) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("there is no such {what}"))
}

/// Python's None, which Ansible prints as nothing.
fn nothing() -> Value {
    "".into()
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        lock(&self.0).get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(lock(&self.0).clone())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(lock(&self.0).len())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        let (own, length) = (Arc::as_ptr(self).cast(), lock(&self.0).len());
        let place = |index: i64| {
            if index < 0 { length.checked_sub(index.unsigned_abs() as usize) } else { Some(index as usize) }
        };
        if matches!(method, "insert" | "pop" | "remove" | "reverse") {
            state.consume_fuel(length as u64 / 8)?;
        }
        match method {
            "append" | "insert" => {
                let (index, value) = match method {
                    "append" => (length, from_args::<(&Value,)>(arguments)?.0),
                    _ => from_args::<(i64, &Value)>(arguments)
                        .map(|(index, value)| (place(index).unwrap_or(0), value))?,
                };
                let value = insertable(state, value, own, 0)?;
                lock(&self.0).insert(index.min(length), value);
            }
            "extend" => {
                let more = items(state, from_args::<(&Value,)>(arguments)?.0)?;
                let more: Vec<_> = more.iter().map(|item| insertable(state, item, own, 0)).collect::<Result<_, _>>()?;
                lock(&self.0).extend(more);
            }
            "pop" => {
                let index =
                    place(from_args::<(Option<i64>,)>(arguments)?.0.unwrap_or(-1)).filter(|index| *index < length);
                return Ok(lock(&self.0).remove(index.ok_or_else(|| missing("item"))?));
            }
            "remove" => {
                let (unwanted, copy) = (from_args::<(&Value,)>(arguments)?.0, lock(&self.0).clone());
                let index = copy.iter().position(|item| item == unwanted).ok_or_else(|| missing("item"))?;
                lock(&self.0).remove(index);
            }
            "reverse" => lock(&self.0).reverse(),
            "sort" => {
                let (named,): (Kwargs,) = from_args(arguments)?;
                let reverse = named.get::<Option<bool>>("reverse")?.unwrap_or(false);
                named.assert_all_used()?;
                let how = Kwargs::from_iter([("case_sensitive", true.into()), ("reverse", Value::from(reverse))]);
                let copy = lock(&self.0).clone();
                let sorted = state.apply_filter("sort", &[copy.into(), how.into()])?;
                *lock(&self.0) = items(state, &sorted)?;
            }
            _ => return Err(ErrorKind::UnknownMethod.into()),
        }
        Ok(nothing())
    }
}

impl Object for Map {
    fn get_value(self: &Arc<Self>, wanted: &Value) -> Option<Value> {
        let wanted = key(wanted).ok()?;
        lock(&self.0).get(&wanted).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(lock(&self.0).keys().cloned().collect())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(lock(&self.0).len())
    }

    fn call_method(
        self: &Arc<Self>,
        state: &mut State<'_, '_>,
        method: &str,
        arguments: &[Value],
    ) -> Result<Value, Error> {
        let own = Arc::as_ptr(self).cast();
        match method {
            "update" => {
                for argument in arguments {
                    for (name, value) in entries(state, argument)? {
                        let (name, value) = (key(&name)?, insertable(state, &value, own, 0)?);
                        lock(&self.0).insert(name, value);
                    }
                }
                Ok(nothing())
            }
            "setdefault" => {
                let (name, value): (&Value, Option<&Value>) = from_args(arguments)?;
                let (name, value) = (key(name)?, insertable(state, value.unwrap_or(&().into()), own, 0)?);
                Ok(lock(&self.0).entry(name).or_insert(value).clone())
            }
            "pop" => {
                let (name, fallback): (&Value, Rest<Value>) = from_args(arguments)?;
                let name = key(name)?;
                state.consume_fuel(lock(&self.0).len() as u64 / 8)?;
                lock(&self.0).shift_remove(&name).or(fallback.first().cloned()).ok_or_else(|| missing("key"))
            }
            _ => Err(ErrorKind::UnknownMethod.into()),
        }
    }
}

fn checked_map(pairs: impl IntoIterator<Item = (Value, Value)>) -> Result<Value, Error> {
    let pairs: Vec<_> =
        pairs.into_iter().map(|(name, value)| Ok((key(&name)?, value))).collect::<Result<_, Error>>()?;
    Ok(Map::value(pairs))
}

pub fn map_literal(state: &State<'_, '_>, keys_and_values: &Value) -> Result<Value, Error> {
    checked_map(items(state, keys_and_values)?.as_chunks().0.iter().cloned().map(<[Value; 2]>::into))
}

pub fn copy(state: &State<'_, '_>, value: &Value) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::Map => checked_map(pairs(state, value)?),
        _ => items(state, value).map(List::value),
    }
}

fn own(state: &State<'_, '_>, value: &Value) -> Result<Value, Error> {
    let is_own = value.downcast_object_ref::<List>().is_some() || value.downcast_object_ref::<Map>().is_some();
    let is_namespace = || value.as_object().is_some_and(|object| object.type_name().ends_with("Namespace"));
    let is_copied =
        !is_own && (is_list(value) && !value.is_tuple() || value.kind() == ValueKind::Map && !is_namespace());
    if is_copied { copy(state, value) } else { Ok(value.clone()) }
}

pub fn add_to(environment: &mut Environment<'static>) {
    environment.add_filter(OWN, own);
    environment.add_function("dict", |state: &State<'_, '_>, sources: Rest<ValueOrKwargs>| {
        let sources: Vec<_> = sources.into_values().iter().map(|it| entries(state, it)).collect::<Result<_, _>>()?;
        checked_map(sources.concat())
    });
}
