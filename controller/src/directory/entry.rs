//! What LDAP operations take and give, over either transport.

pub type Attribute = (&'static str, Vec<Vec<u8>>);

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub dn: String,
    /// Names and values.
    pub attributes: Vec<(String, String)>,
}

impl Entry {
    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.attributes.iter().filter(move |(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }
}

/// What the server said to a change.
pub struct Reply {
    pub code: u32,
    pub text: String,
}
