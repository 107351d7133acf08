//! What a filter is given.

use minijinja::{
    Error, ErrorKind, Value,
    value::{ArgType, Kwargs, Rest, ValueOrKwargs},
};

/// The arguments after a filter's input. As in Python, each may be given by its place or by its name.
pub struct Arguments {
    pub placed: Vec<Value>,
    pub named: Kwargs,
    pub names: &'static [&'static str],
}

impl Arguments {
    pub fn new(arguments: Rest<ValueOrKwargs>, names: &'static [&'static str]) -> Result<Self, Error> {
        let (placed, named) = placed_and_named(arguments, names)?;
        if placed.len() > names.len() {
            return Err(ErrorKind::TooManyArguments.into());
        }
        Ok(Self { placed, named, names })
    }

    /// It may be null or undefined.
    pub fn raw(&self, name: &str) -> Option<Value> {
        let place = self.names.iter().position(|known| *known == name);
        let named = || self.named.has(name).then(|| self.named.peek::<Value>(name).ok()).flatten();
        place.and_then(|place| self.placed.get(place).cloned()).or_else(named)
    }

    pub fn get<T: for<'a> ArgType<'a, Output = T>>(&self, name: &str) -> Result<Option<T>, Error> {
        self.raw(name).filter(|value| !value.is_none()).map(|value| T::from_value(Some(defined(&value)?))).transpose()
    }

    pub fn needed<T: for<'a> ArgType<'a, Output = T>>(&self, name: &str) -> Result<T, Error> {
        self.get(name)?.ok_or_else(|| invalid(format!("`{name}` is missing")))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool, Error> {
        Ok(self.get::<Value>(name)?.map_or(default, |value| value.is_true()))
    }
}

pub fn placed_and_named(arguments: Rest<ValueOrKwargs>, names: &[&str]) -> Result<(Vec<Value>, Kwargs), Error> {
    let mut placed = arguments.into_values();
    let named = Kwargs::try_from(placed.pop_if(|last| last.is_kwargs()).unwrap_or_default())?;
    if let Some(unknown) = named.args().find(|name| !names.contains(name)) {
        return Err(invalid(format!("unknown argument `{unknown}`; expected `{}`", names.join("`, `"))));
    }
    Ok((placed, named))
}

pub fn defined(value: &Value) -> Result<&Value, Error> {
    if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
}

pub fn invalid(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.into())
}
