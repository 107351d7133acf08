//! The local files that an inventory names. Each is fetched once, when a role first asks for it.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, OnceLock},
};

use bytes::Bytes;
use muster_proto::{lock, parts::Shared};

use crate::{
    edition::Edition,
    file_names::plain_path,
    private_keys,
    problem::Position,
    template::{Loader, Templates},
    yaml::{Style, Value, Yaml},
};

/// Where they come from: the operator's disk, or a generation.
pub trait Store: Send + Sync {
    fn fetch(&self, path: &str) -> Result<Fetched, String>;

    /// The same for every name of one file.
    fn identity(&self, path: &str) -> String {
        plain_path(path)
    }

    /// The files that lie at most `depth` levels down, relative to `directory`. None if it is no directory.
    fn list(&self, directory: &str, depth: usize) -> Result<Vec<String>, String>;
}

pub struct Fetched {
    pub bytes: Vec<u8>,
    pub is_executable: bool,
}

type Listing = Result<Arc<[String]>, String>;

#[derive(Clone)]
pub struct LocalFiles(Arc<Cache>);

struct Cache {
    store: Box<dyn Store>,
    edition: Edition,
    fetched: Mutex<BTreeMap<String, Result<Arc<LocalFile>, String>>>,
    listed: Mutex<BTreeMap<(String, usize), Listing>>,
}

pub struct LocalFile {
    pub path: String,
    pub bytes: Shared<Bytes>,
    pub is_executable: bool,
    edition: Edition,
    loader: Loader,
    form: OnceLock<Form>,
    private_key_at: OnceLock<Option<Position>>,
}

pub enum Form {
    Text(Shared<Arc<str>>),
    /// The text as a value whose positions are those of its file.
    Template(Yaml, Box<Templates>),
    /// It was meant as a template, and this is the first byte that is not text.
    BrokenTemplate(Position),
    Binary,
}

impl LocalFiles {
    /// Also ends a walk through a link that leads back to its own directory.
    pub const MAX_DEPTH: usize = 32;

    pub fn new(store: impl Store + 'static, edition: Edition) -> Self {
        let (fetched, listed) = Default::default();
        Self(Cache { store: Box::new(store), edition, fetched, listed }.into())
    }

    pub fn get(&self, path: &str) -> Result<Arc<LocalFile>, String> {
        let file = |Fetched { bytes, is_executable }| LocalFile {
            path: path.to_owned(),
            bytes: bytes.into(),
            is_executable,
            edition: self.0.edition,
            loader: self.loader(),
            form: OnceLock::new(),
            private_key_at: OnceLock::new(),
        };
        let fetch = || self.0.store.fetch(path).map(file).map(Arc::new);
        lock(&self.0.fetched).entry(path.to_owned()).or_insert_with(fetch).clone()
    }

    /// As `Store::list`, in order, and without what editors and git leave. `directory` is empty or ends with `/`.
    pub fn list(&self, directory: &str, depth: usize) -> Listing {
        let list = || {
            let mut paths = self.0.store.list(directory, depth)?;
            paths.retain(|path| !path.split('/').any(is_left_out));
            paths.sort();
            Ok(paths.into())
        };
        lock(&self.0.listed).entry((directory.to_owned(), depth)).or_insert_with(list).clone()
    }

    /// `None` for a path that is no directory, or holds no file.
    pub fn directory(&self, path: &str) -> Option<Listing> {
        if path.is_empty() || self.get(path).is_ok() {
            return None;
        }
        let listing = self.list(&format!("{}/", path.trim_end_matches('/')), Self::MAX_DEPTH);
        (!listing.as_ref().is_ok_and(|paths| paths.is_empty())).then_some(listing)
    }

    pub fn identity(&self, path: &str) -> String {
        self.0.store.identity(path)
    }

    /// Those that were asked for so far.
    pub fn fetched(&self) -> Vec<Arc<LocalFile>> {
        lock(&self.0.fetched).values().flatten().cloned().collect()
    }

    /// For a template's `include` and `import`.
    pub fn loader(&self) -> Loader {
        // Each file holds one, and this holds the files.
        let cache = Arc::downgrade(&self.0);
        Arc::new(move |path| {
            let Some(file) = cache.upgrade().and_then(|cache| Self(cache).get(path).ok()) else { return Ok(None) };
            if let Some(Position { line, .. }) = file.private_key_at() {
                return Err(format!("line {line} of {path} holds {}", private_keys::ADVICE));
            }
            file.text().map(Some).ok_or_else(|| format!("{path} is not UTF-8 text"))
        })
    }
}

/// For one part of a path.
pub fn is_left_out(name: &str) -> bool {
    let is_editors = name.starts_with('.') && name.ends_with(".swp")
        || name.starts_with('#') && name.ends_with('#')
        || name.starts_with(".#")
        || name.ends_with('~');
    is_editors || ["", ".", "..", ".git", ".gitkeep", ".DS_Store", "Thumbs.db"].contains(&name)
}

impl fmt::Debug for LocalFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(lock(&self.0.fetched).keys()).finish()
    }
}

impl LocalFile {
    /// With no byte order mark and no CRLF, and the offset of the first character that text cannot hold.
    fn decode(&self) -> (String, Option<usize>) {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&self.bytes);
        let text = text.replace("\r\n", "\n");
        let is_control = |c: char| c.is_ascii_control() && !"\t\n\r\x0c\x1b".contains(c);
        let flaw = text.find(|c| is_control(c) || malformed && c == char::REPLACEMENT_CHARACTER);
        (text, flaw)
    }

    /// Spares a large program from being decoded. UTF-16 has zero bytes too.
    fn is_plainly_binary(&self) -> bool {
        encoding_rs::Encoding::for_bom(&self.bytes).is_none() && self.bytes.contains(&0)
    }

    /// As a clean file would read. `None` for a binary file.
    pub fn text(&self) -> Option<String> {
        let (text, flaw) = self.decode();
        flaw.is_none().then_some(text)
    }

    pub fn form(&self) -> &Form {
        self.form.get_or_init(|| if self.is_plainly_binary() { Form::Binary } else { self.decoded_form() })
    }

    fn decoded_form(&self) -> Form {
        match self.decode() {
            (text, None) if !Templates::is_needed_for(&self.path, &text) => Form::Text(text.as_str().into()),
            (text, None) => {
                let yaml = Yaml { at: Position::START, value: Value::Scalar(text.into(), Style::Block) };
                let templates = Templates::of_file(&self.path, &yaml, self.edition, self.loader.clone());
                Form::Template(yaml, templates.into())
            }
            (text, Some(flaw)) if !text.contains('\0') && has_whole_tag(&text) => {
                Form::BrokenTemplate(Position::after(&text[..flaw]))
            }
            _ => Form::Binary,
        }
    }

    pub fn private_key_at(&self) -> Option<Position> {
        *self
            .private_key_at
            .get_or_init(|| if self.is_plainly_binary() { None } else { private_keys::in_file(&self.decode().0) })
    }
}

fn has_whole_tag(text: &str) -> bool {
    let has = |(open, close): &(&str, &str)| text.split_once(open).is_some_and(|(_, rest)| rest.contains(close));
    [("{{", "}}"), ("{%", "%}"), ("{#", "#}")].iter().any(has)
}
