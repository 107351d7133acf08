//! Keeps secret values out of `Debug`, and so out of logs and errors.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::v1;

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret<T>(T);

impl<T> Secret<T> {
    pub fn new(value: T) -> Self {
        Self(value)
    }

    pub fn expose(&self) -> &T {
        &self.0
    }
}

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

macro_rules! debug_shows_only {
    ($($message:ident { $($field:ident),* })*) => {$(
        impl fmt::Debug for v1::$message {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($message))$(.field(stringify!($field), &self.$field))*.finish_non_exhaustive()
            }
        }
    )*};
}

debug_shows_only! {
    EnrolRequest { name, hostname }
    Assignment { digest, capabilities }
    HostKey { public_key }
    Part { name, packing }
    JoinTicket { server }
    DomainGrant { task, founding, servers }
    FirstPassword { name }
    UserData { name }
    SecretValue { name }
    SnapshotChunk {}
    BastionAccess { cluster_id, user }
    LoginRequest { name }
    Invitation { cluster, name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_hides_values_at_any_depth() {
        let key = v1::HostKey { private_key: "hunter2".into(), public_key: "shown".into(), ..Default::default() };
        let assignment = v1::Assignment { host_keys: vec![key.clone()], ..Default::default() };
        let update = v1::Update { assignment: Some(assignment), ..Default::default() };
        let ticket = v1::JoinTicket { one_time_password: "hunter2".into(), ..Default::default() };
        let request = v1::EnrolRequest { token: "hunter2".into(), ..Default::default() };
        let printed = format!("{:?}", (key, update, ticket, request, Secret::new("hunter2")));
        assert!(printed.contains("shown") && !printed.contains("hunter2"), "{printed}");
    }
}
