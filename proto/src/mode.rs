//! A file's permission bits.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Invalid;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mode(u32);

impl Mode {
    pub const PUBLIC_FILE: Self = Self(0o644);
    pub const PRIVATE_FILE: Self = Self(0o600);
    pub const PUBLIC_PROGRAM: Self = Self(0o755);
    pub const PRIVATE_PROGRAM: Self = Self(0o700);

    pub fn bits(self) -> u32 {
        self.0
    }
}

impl FromStr for Mode {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let digits = text.strip_prefix("0o").unwrap_or(text);
        let well_formed = (3..=5).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit());
        match u32::from_str_radix(digits, 8) {
            Ok(bits) if well_formed && bits <= 0o7777 => Ok(Self(bits)),
            _ => Err(Invalid::new(text, "a mode", "write three or four octal digits, such as \"0640\"")),
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

stored_as_text!(Mode);
