//! The language of templates in each edition.

use std::sync::LazyLock;

use minijinja::{AutoEscape, Environment, UndefinedBehavior, syntax::SyntaxConfig, value::ValueKind};

use super::{FUEL, collections, data, filters, methods, secrets, text};
use crate::edition::Edition;

static FIRST: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default());
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment.set_debug(true);
    environment.remove_global("debug");
    environment.add_function("secret", secrets::mark);
    environment.set_formatter(|out, state, value| match value.kind() {
        ValueKind::Bool => Ok(out.write_str(if value.is_true() { "true" } else { "false" })?),
        ValueKind::None => Ok(()),
        _ => minijinja::escape_formatter(out, state, value),
    });
    environment
});

static SECOND: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = FIRST.clone();
    environment.set_unknown_method_callback(methods::call);
    text::add_to(&mut environment);
    collections::add_to(&mut environment);
    data::add_to(&mut environment);
    filters::add_to(&mut environment);
    environment
});

pub fn of(edition: Edition) -> Environment<'static> {
    match edition {
        Edition::First => FIRST.clone(),
        Edition::Second => SECOND.clone(),
    }
}
