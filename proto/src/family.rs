//! The two families of Linux distributions that Muster runs on.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    Debian,
    RedHat,
}

impl Family {
    pub const ALL: [Self; 2] = [Self::Debian, Self::RedHat];

    /// Its key under a role's `os`, and its name in the protocol and the store.
    pub const fn word(self) -> &'static str {
        match self {
            Self::Debian => "debian",
            Self::RedHat => "rhel",
        }
    }

    pub fn named(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|family| family.word() == word)
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}
