//! The local files that an inventory names. Each is fetched once, when a role first asks for it.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, OnceLock},
};

use bytes::Bytes;
use muster_proto::{lock, parts::Shared};

use crate::{
    private_keys,
    problem::Position,
    template::{Templates, is_template},
    yaml::{Style, Value, Yaml},
};

type Fetch = Box<dyn Fn(&str) -> Result<Fetched, String> + Send + Sync>;

pub struct Fetched {
    pub bytes: Vec<u8>,
    pub is_executable: bool,
}

pub struct LocalFiles {
    fetch: Fetch,
    fetched: Mutex<BTreeMap<String, Result<Arc<LocalFile>, String>>>,
}

pub struct LocalFile {
    pub path: String,
    pub bytes: Shared<Bytes>,
    pub is_executable: bool,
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
    /// `fetch` gives a file's bytes, or says why it cannot.
    pub fn new(fetch: impl Fn(&str) -> Result<Fetched, String> + Send + Sync + 'static) -> Self {
        Self { fetch: Box::new(fetch), fetched: Mutex::default() }
    }

    pub fn get(&self, path: &str) -> Result<Arc<LocalFile>, String> {
        let file = |Fetched { bytes, is_executable }| LocalFile {
            path: path.to_owned(),
            bytes: bytes.into(),
            is_executable,
            form: OnceLock::new(),
            private_key_at: OnceLock::new(),
        };
        lock(&self.fetched).entry(path.to_owned()).or_insert_with(|| (self.fetch)(path).map(file).map(Arc::new)).clone()
    }

    /// Those that were asked for so far.
    pub fn fetched(&self) -> Vec<Arc<LocalFile>> {
        lock(&self.fetched).values().flatten().cloned().collect()
    }
}

impl fmt::Debug for LocalFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(lock(&self.fetched).keys()).finish()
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
            (text, None) if !is_template(&text) => Form::Text(text.as_str().into()),
            (text, None) => {
                let yaml = Yaml { at: Position::START, value: Value::Scalar(text.into(), Style::Block) };
                let mut templates = Templates::of_file(&self.path);
                templates.compile_all(&yaml);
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
