//! How Ansible's `template` module treats white space, which a `.j2` file expects.

use std::collections::HashMap;

use minijinja::syntax::SyntaxConfig;

use crate::yaml::boolean;

pub const SUFFIX: &str = ".j2";
/// Starts a first line such as `#jinja2: lstrip_blocks: True`.
pub const HEADER: &str = "#jinja2:";

#[derive(Clone)]
pub struct WhiteSpace {
    pub syntax: SyntaxConfig,
    pub header_bytes: usize,
    final_newlines: usize,
}

fn final_newlines(text: &str) -> usize {
    text.len() - text.trim_end_matches('\n').len()
}

impl WhiteSpace {
    pub fn of(text: &str) -> Result<Self, String> {
        let header = text.split_inclusive('\n').next().filter(|line| line.starts_with(HEADER)).unwrap_or_default();
        let mut settings = HashMap::new();
        for setting in header.trim_start_matches(HEADER).split(',').filter(|setting| !setting.trim().is_empty()) {
            let (name, value) =
                setting.split_once(':').ok_or(format!("`{HEADER}` takes `NAME: VALUE`, with commas"))?;
            settings.insert(name.trim(), value.trim());
        }
        // Python takes any text in quotes for true, even "False".
        let mut flag =
            |name, default| settings.remove(name).map_or(default, |value| boolean(value).unwrap_or(value.len() > 2));
        let mut syntax = SyntaxConfig::builder();
        syntax.trim_blocks(flag("trim_blocks", true)).lstrip_blocks(flag("lstrip_blocks", false));
        syntax.keep_trailing_newline(flag("keep_trailing_newline", false));
        let mut pair = |kind: &str, defaults: [&str; 2]| {
            let mut get = |end, default: &str| {
                let given = settings.remove(&*format!("{kind}_{end}_string"));
                given.map_or(default, |value| value.trim_matches(['\'', '"'])).to_owned()
            };
            (get("start", defaults[0]), get("end", defaults[1]))
        };
        let (block, variable) = (pair("block", ["{%", "%}"]), pair("variable", ["{{", "}}"]));
        let comment = pair("comment", ["{#", "#}"]);
        syntax.block_delimiters(block.0, block.1).variable_delimiters(variable.0, variable.1);
        syntax.comment_delimiters(comment.0, comment.1);
        if let Some(name) = settings.keys().min() {
            return Err(format!("`{HEADER}` cannot set `{name}`"));
        }
        let syntax = syntax.build().map_err(|error| format!("`{HEADER}` gives {}", error.kind()))?;
        Ok(Self { syntax, header_bytes: header.len(), final_newlines: final_newlines(&text[header.len()..]) })
    }

    /// The result ends with at least as many newlines as the template.
    pub fn finish(&self, rendered: &mut String) {
        let missing = self.final_newlines.saturating_sub(final_newlines(rendered));
        rendered.extend(std::iter::repeat_n('\n', missing));
    }
}
