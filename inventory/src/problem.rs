//! What is wrong with an inventory, and where.

use std::{collections::BTreeMap, fmt};

use muster_proto::plain_text;

/// Lines and columns count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// Its index in `FileNames`. The main file is the first.
    pub file: usize,
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self::new(1, 1);

    /// In the main file.
    pub const fn new(line: usize, column: usize) -> Self {
        Self { file: 0, line, column }
    }

    /// Of what follows `before`, which is the start of a file.
    pub fn after(before: &str) -> Self {
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        Self::new(before.matches('\n').count() + 1, column)
    }
}

#[derive(Debug, serde::Serialize)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub message: String,
    #[serde(skip)]
    excerpt: String,
}

/// Every problem of one inventory, in the order of its files and lines.
#[derive(Debug, serde::Serialize)]
pub struct Problems(pub Vec<Problem>);

/// Problems as they are found. A role is read once for each of its nodes, so each is kept only the first time.
#[derive(Debug, Default)]
pub struct Findings {
    context_by_problem: BTreeMap<(Position, String), String>,
    reported: usize,
}

impl Findings {
    pub fn add(&mut self, at: Position, message: impl Into<String>) {
        self.add_with_context(at, message.into(), String::new());
    }

    pub fn add_with_context(&mut self, at: Position, message: String, context: String) {
        self.reported += 1;
        self.context_by_problem.entry((at, message)).or_insert(context);
    }

    /// Counts repeats too.
    pub fn count(&self) -> usize {
        self.reported
    }

    /// For findings in one file.
    pub fn into_problems(self, file: &str, text: &str) -> Problems {
        self.into_problems_of(|_| (file.to_owned(), text))
    }

    /// `file` gives the name and the text of each file.
    pub fn into_problems_of<'a>(self, file: impl Fn(usize) -> (String, &'a str)) -> Problems {
        let mut files = BTreeMap::new();
        let problem = |((at, message), context): ((Position, String), String)| {
            let (name, lines) = files.entry(at.file).or_insert_with(|| {
                let (name, text) = file(at.file);
                (name, text.lines().collect::<Vec<_>>())
            });
            Problem {
                file: name.clone(),
                line: at.line,
                column: at.column,
                message: plain_text(&(message + &context), 600),
                excerpt: excerpt(lines.get(at.line.saturating_sub(1)).unwrap_or(&""), at.column),
            }
        };
        Problems(self.context_by_problem.into_iter().map(problem).collect())
    }
}

/// The part of the line around the column, and a caret under it.
fn excerpt(line: &str, column: usize) -> String {
    if line.trim().is_empty() {
        return String::new();
    }
    let skipped = column.saturating_sub(70);
    let shown: String = line.chars().skip(skipped).take(110).map(|c| if c.is_control() { ' ' } else { c }).collect();
    format!("    {shown}\n    {:>width$}\n", '^', width = column - skipped)
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Problem { file, line, column, message, excerpt } in &self.0 {
            write!(f, "{file}:{line}:{column}: {message}\n{excerpt}")?;
        }
        let only = self.0.first().map(|problem| &problem.file).filter(|file| self.0.iter().all(|it| it.file == **file));
        let file = only.map_or("the inventory", String::as_str);
        write!(f, "{file} has {}", crate::words::count(self.0.len(), "error"))
    }
}

impl std::error::Error for Problems {}
