//! `secret("NAME")` in a template. It leaves a mark where the value will go, so that no value is ever rendered.

use std::{hash::BuildHasher, sync::LazyLock};

use minijinja::{
    Error, ErrorKind, State,
    machinery::{Span, Token},
};
use muster_proto::{
    SecretName,
    spec::{Content, Part},
};

pub const MISUSE: &str = "a secret is opaque: write `{{ secret(\"NAME\") }}` by itself, with no filter or condition on \
                          it, and outside `set`, `filter`, `macro` and `call` blocks";

/// Unpredictable, so that text in `vars` cannot pass for a mark.
static MARK: LazyLock<String> = LazyLock::new(|| format!("\0{:x}\0", std::hash::RandomState::new().hash_one(0)));

struct MarksMade(usize);

/// A mark in an included file can still be captured. It then fails to reach the output whole.
pub fn marks_made(state: &State<'_, '_>) -> usize {
    state.get_extension::<MarksMade>().map_or(0, |made| made.0)
}

pub fn mark(state: &mut State<'_, '_>, name: &str) -> Result<String, Error> {
    state.get_or_insert_extension(MarksMade(0)).0 += 1;
    let name = name.parse::<SecretName>().map_err(|why| Error::new(ErrorKind::InvalidOperation, why.to_string()))?;
    Ok(format!("{0}{name}{0}", *MARK))
}

pub fn split(rendered: &str) -> Content {
    let part = |(index, piece): (usize, &str)| {
        let name = (index % 2 == 1).then(|| piece.parse().ok()).flatten();
        name.map_or_else(|| Part::Text(piece.into()), Part::Secret)
    };
    Content(rendered.split(&*MARK).enumerate().filter(|(_, piece)| !piece.is_empty()).map(part).collect())
}

/// The offset of the first `secret` whose mark anything but the output could see.
pub fn first_misuse(tokens: &[(Token<'_>, Span)]) -> Option<usize> {
    let mut capturing = 0_usize;
    for (index, (token, span)) in tokens.iter().enumerate() {
        let Token::Ident(word) = token else { continue };
        let before = index.checked_sub(1).map(|index| &tokens[index].0);
        let after = || tokens[index + 1..].iter().map(|(token, _)| token);
        let assigns =
            || after().take_while(|t| !matches!(t, Token::BlockEnd | Token::Pipe)).any(|t| matches!(t, Token::Assign));
        match (before, *word) {
            (Some(Token::BlockStart), "filter" | "macro" | "call" | "block") => capturing += 1,
            (Some(Token::BlockStart), "set") if !assigns() => capturing += 1,
            (Some(Token::BlockStart), "endfilter" | "endmacro" | "endcall" | "endblock" | "endset") => {
                capturing = capturing.saturating_sub(1);
            }
            (Some(Token::Dot), _) => {}
            (Some(Token::VariableStart), "secret") if capturing == 0 && is_lone_call(after()) => {}
            (_, "secret") => return Some(span.start_offset as usize),
            _ => {}
        }
    }
    None
}

/// Whether these tokens are one pair of parentheses, and then the end of the `{{ }}`.
fn is_lone_call<'a>(mut tokens: impl Iterator<Item = &'a Token<'a>>) -> bool {
    if !matches!(tokens.next(), Some(Token::ParenOpen)) {
        return false;
    }
    let mut depth = 1;
    while depth > 0 {
        match tokens.next() {
            Some(Token::ParenOpen) => depth += 1,
            Some(Token::ParenClose) => depth -= 1,
            Some(_) => {}
            None => return false,
        }
    }
    matches!(tokens.next(), Some(Token::VariableEnd))
}
