//! Small helpers that several steps use.

use anyhow::{Context as _, Result};
use muster_proto::{SecretName, spec::Content};

use crate::{engine::Waiting, plan::Context};

/// The items of a step that has one part.
pub fn one_item_if(named: bool) -> Vec<String> {
    if named { vec![String::new()] } else { Vec::new() }
}

/// For a program that nearly every image has. Where it is there, the step need not queue behind an installation.
pub fn package_unless_present(context: &Context, program: &str, package: &'static str) -> Vec<&'static str> {
    if context.host.has_program(program) { Vec::new() } else { vec![package] }
}

pub fn not_set(name: &SecretName) -> Waiting {
    Waiting::because(format!("the secret {name} is not set: run `muster secret set {name}`"))
}

pub fn filled(context: &Context, content: &Content) -> Result<Vec<u8>> {
    Ok(content.fill(&context.desired.assignment().secrets).map_err(not_set)?)
}

/// A secret's value, for a program that reads it as one line.
pub fn password(context: &Context, name: &SecretName) -> Result<String> {
    let value = context.desired.assignment().secrets.get(name.as_str()).ok_or_else(|| not_set(name))?;
    let text = str::from_utf8(value).ok().filter(|text| !text.contains(char::is_control));
    text.map(str::to_owned)
        .with_context(|| format!("the secret {name} cannot be a password: it is not one line of text"))
}

pub fn joined(values: &[impl ToString], separator: &str) -> String {
    values.iter().map(ToString::to_string).collect::<Vec<_>>().join(separator)
}

/// 32 hexadecimal digits that depend on `text` alone.
pub fn fingerprint(text: &str) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    hex::encode(&digest.as_ref()[..16])
}
