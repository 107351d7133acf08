//! Finds the secrets that a spec names. A node is sent those and no others.

use std::collections::{BTreeMap, BTreeSet};

use crate::{AbsolutePath, DnsName, Label, Line, SecretName, blob::Shared};

/// The type of each step's field has this.
pub(super) trait UsesSecrets {
    fn add_secrets<'a>(&'a self, found: &mut BTreeSet<&'a SecretName>);
}

macro_rules! secrets_of {
    ($($type:ty: |$it:ident| $secrets:expr;)+) => {$(
        impl UsesSecrets for $type {
            fn add_secrets<'a>(&'a self, found: &mut BTreeSet<&'a SecretName>) {
                let $it = self;
                found.extend($secrets);
            }
        }
    )+};
}

macro_rules! no_secrets_in {
    ($($type:ty),+) => {$(
        impl UsesSecrets for $type {
            fn add_secrets<'a>(&'a self, _: &mut BTreeSet<&'a SecretName>) {}
        }
    )+};
}

pub(super) use no_secrets_in;
pub(super) use secrets_of;

no_secrets_in!(AbsolutePath, DnsName, Label, Line, bool);

impl<T: UsesSecrets> UsesSecrets for Option<T> {
    fn add_secrets<'a>(&'a self, found: &mut BTreeSet<&'a SecretName>) {
        self.iter().for_each(|value| value.add_secrets(found));
    }
}

impl<T: UsesSecrets> UsesSecrets for Shared<T> {
    fn add_secrets<'a>(&'a self, found: &mut BTreeSet<&'a SecretName>) {
        T::add_secrets(self, found);
    }
}

impl<K, T: UsesSecrets> UsesSecrets for BTreeMap<K, T> {
    fn add_secrets<'a>(&'a self, found: &mut BTreeSet<&'a SecretName>) {
        self.values().for_each(|value| value.add_secrets(found));
    }
}
