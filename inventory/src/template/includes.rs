//! `include`, `import` and `extends`, which name local files.

use std::{collections::HashSet, sync::Arc};

use minijinja::{
    Environment, Error, ErrorKind,
    machinery::{Token, tokenize},
    syntax::SyntaxConfig,
};

use super::{rewrite::Rewritten, secrets};
use crate::{file_names::beside, problem::Position};

/// Gives the text of a local file, or `None` if there is none. An error says why it must not be used.
pub type Loader = Arc<dyn Fn(&str) -> Result<Option<String>, String> + Send + Sync>;

/// `top` is the path of the template that is being rendered.
pub fn allow(environment: &mut Environment<'static>, top: &str, loader: &Loader) {
    let (top, finder) = (top.to_owned(), loader.clone());
    environment.set_path_join_callback(move |name, parent| find(name, parent, &top, &finder).into());
    let (syntax, loader) = (environment.syntax().clone(), loader.clone());
    environment.set_loader(move |path| {
        let refused = |why: String| Error::new(ErrorKind::InvalidOperation, why);
        let Some(text) = loader(path).map_err(refused)? else { return Ok(None) };
        let tokens: Vec<_> = tokenize(&text, false, syntax.clone()).flatten().collect();
        if let Some(offset) = secrets::first_misuse(&tokens) {
            return Err(refused(format!("{path}:{}: {}", Position::after(&text[..offset]).line, secrets::MISUSE)));
        }
        Ok(Some(Rewritten::of(&text, &syntax).text()))
    });
}

/// Looks beside the file that names it, then beside the template that is being rendered, then beside the inventory.
fn find(name: &str, parent: &str, top: &str, loader: &Loader) -> String {
    let mut candidates = [parent, top, ""].into_iter().map(|file| beside(file, name));
    candidates.find(|path| !matches!(loader(path), Ok(None))).unwrap_or_else(|| beside(parent, name))
}

/// A generation must hold every file that its templates may come to need, also in a branch that no node takes yet.
pub fn fetch_ahead(top: &str, text: &str, syntax: &SyntaxConfig, loader: &Loader) {
    /// Ends a chain such as `./a`, `././a` and so on.
    const MAX_FILES: usize = 1000;
    let (mut open, mut seen) = (vec![(top.to_owned(), text.to_owned())], HashSet::new());
    while let Some((parent, text)) = open.pop().filter(|_| seen.len() < MAX_FILES) {
        let tokens: Vec<_> = tokenize(&text, false, syntax.clone()).flatten().map(|(token, _)| token).collect();
        for window in tokens.windows(3) {
            if let [Token::BlockStart, Token::Ident("include" | "import" | "from" | "extends"), Token::Str(name)] =
                window
            {
                let path = find(name, &parent, top, loader);
                if seen.insert(path.clone()) {
                    open.extend(loader(&path).ok().flatten().map(|text| (path, text)));
                }
            }
        }
    }
}
