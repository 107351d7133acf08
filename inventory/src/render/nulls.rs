//! Finds null that a template turns into text: `rm -rf {{ vars.d }}/*` must not become `rm -rf /*`.
//!
//! Testing for null is fine, and so is `tojson`. minijinja has no hook on `~`, so a template that has met null is run
//! once more, with a filter in place of that instruction.

use std::sync::LazyLock;

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, Value,
    machinery::{CodeGenerator, Instruction, eval, make_string_output, parse},
    value::{Kwargs, Rest, ValueKind, ValueOrKwargs},
};

/// The filters that make text of any value.
const TEXT_FILTERS: [&str; 13] = [
    "capitalize",
    "e",
    "escape",
    "format",
    "indent",
    "join",
    "lower",
    "replace",
    "safe",
    "string",
    "title",
    "trim",
    "upper",
];
const CONCATENATE: &str = "concatenate";
/// Set in the errors that this check makes.
const DETAIL: &str = "null as text";

static BUILT_IN: LazyLock<Environment<'static>> = LazyLock::new(Environment::new);

/// For a template that `environment` has rendered from `context` with no error.
pub fn first_printed(environment: &Environment<'static>, text: &str, context: Value) -> Option<Error> {
    let strict = strict(environment);
    let mut generator = CodeGenerator::new("", text);
    generator.compile_stmt(&parse(text, "", strict.syntax().clone()).ok()?);
    let (mut instructions, mut blocks) = generator.finish();
    for instructions in blocks.values_mut().chain([&mut instructions]) {
        for index in 0.. {
            match instructions.get_mut(index) {
                // The last number says that the filter has no slot in a cache.
                Some(found @ Instruction::StringConcat) => *found = Instruction::ApplyFilter(CONCATENATE, Some(2), !0),
                Some(_) => {}
                None => break,
            }
        }
    }
    let mut output = String::new();
    let error =
        eval(&strict, &instructions, context, &blocks, &mut make_string_output(&mut output), AutoEscape::None).err()?;
    let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.any(|cause| cause.downcast_ref().and_then(Error::detail) == Some(DETAIL)).then_some(error)
}

fn strict<'a>(environment: &Environment<'a>) -> Environment<'a> {
    let mut strict = environment.clone();
    // The first run has shown that it ends, and this one takes more steps.
    strict.set_fuel(None);
    strict.set_formatter(|out, state, value| {
        refuse_null(value)?;
        crate::template::print(out, state, value)
    });
    strict.add_filter(CONCATENATE, |left: Value, right: Value| {
        refuse_null(&left).and(refuse_null(&right)).map(|()| format!("{left}{right}"))
    });
    for name in TEXT_FILTERS {
        strict.add_filter(name, move |arguments: Rest<ValueOrKwargs>| {
            let (arguments, mut state) = (arguments.into_values(), BUILT_IN.empty_state());
            match (name, joined_attribute(&arguments)) {
                ("join", Some(attribute)) => {
                    let by = Kwargs::from_iter([("attribute", attribute)]);
                    refuse_null(&state.apply_filter("map", &[arguments[0].clone(), by.into()])?)?;
                }
                _ => arguments.iter().try_for_each(refuse_null)?,
            }
            state.apply_filter(name, &arguments)
        });
    }
    strict
}

/// `join` may print one attribute of each item, and leave the others alone.
fn joined_attribute(arguments: &[Value]) -> Option<Value> {
    let named = arguments.last().filter(|last| last.is_kwargs()).and_then(|last| last.get_attr("attribute").ok());
    named.or_else(|| arguments.get(2).cloned()).filter(|attribute| attribute.as_str().is_some())
}

fn refuse_null(value: &Value) -> Result<(), Error> {
    // A namespace can hold itself.
    fn holds_null(value: &Value, depth: usize) -> bool {
        let mut items = value.try_iter().into_iter().flatten();
        match value.kind() {
            ValueKind::None => true,
            _ if depth == 0 => false,
            ValueKind::Seq | ValueKind::Iterable => items.any(|item| holds_null(&item, depth - 1)),
            ValueKind::Map => items.any(|key| value.get_item(&key).is_ok_and(|item| holds_null(&item, depth - 1))),
            _ => false,
        }
    }
    if holds_null(value, 4) { Err(Error::new(ErrorKind::InvalidOperation, DETAIL)) } else { Ok(()) }
}
