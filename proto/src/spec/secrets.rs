//! Which secrets each part of a spec names. A node is sent those and no others.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Check, Content, Directory, Disk, Dns, Expect, Export, File, Group, Hook, Kernel, Mount, PackageState, Repository,
    Rule, Service, Ssh, Time, Upgrade, User,
};
use crate::{AbsolutePath, DnsName, Line, SecretName};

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

secrets_of! {
    Content: |content| content.secrets();
    Directory: |directory| directory.secret();
    File: |file| file.content.secrets();
    Hook: |hook| hook.env.values().flat_map(Content::secrets);
    Mount: |mount| mount.credentials.iter().map(|account| &account.secret);
    User: |user| user.password.iter().map(|password| &password.secret);
}

no_secrets_in!(Check, Disk, Dns, Expect, Export, Group, Kernel, PackageState, Repository, Rule, Service, Ssh, Time);
no_secrets_in!(AbsolutePath, BTreeSet<u16>, DnsName, Line, Upgrade, bool);

impl<T: UsesSecrets> UsesSecrets for Option<T> {
    fn add_secrets<'a>(&'a self, found: &mut BTreeSet<&'a SecretName>) {
        self.iter().for_each(|value| value.add_secrets(found));
    }
}

impl<K, T: UsesSecrets> UsesSecrets for BTreeMap<K, T> {
    fn add_secrets<'a>(&'a self, found: &mut BTreeSet<&'a SecretName>) {
        self.values().for_each(|value| value.add_secrets(found));
    }
}
