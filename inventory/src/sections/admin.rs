//! `admin`: the account that user data creates on every node.

use muster_proto::{NodeName, spec::Admin};

use crate::{
    keys::{Keys, Shape::*, key, required},
    model::Node,
    public_keys::read_key,
    reader::{Literal, Read},
    spelling,
    yaml::Yaml,
};

pub const ADMIN: Keys = Keys {
    of: "`admin`",
    known: &[
        required("user", Text, "The account's name."),
        required("ssh_keys", Texts, "Lines for authorized_keys."),
        key(
            "jump",
            Text,
            "The node that the others are reached through. Default: the first with role `bastion` and a `public_ip`.",
        ),
    ],
};

pub fn read(r: &Literal<'_>, yaml: &Yaml) -> Option<Admin> {
    let admin = r.fields(yaml, &ADMIN)?;
    let ssh_keys = r.non_empty_list(r.required(admin, "ssh_keys", ADMIN.of), |key| read_key(r, key));
    let expected = "a user name other than root: up to 32 small letters, digits, `-` and `_`, starting with a letter";
    let user = r.expect(r.required(admin, "user", ADMIN.of)?, expected, |name| {
        name.parse().ok().filter(|_| can_be_admin(name))
    })?;
    Some(Admin { user, ssh_keys })
}

pub fn can_be_admin(user: &str) -> bool {
    let is_portable = user.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c));
    is_portable && user.len() <= 32 && user.starts_with(|c: char| c.is_ascii_lowercase()) && user != "root"
}

pub fn read_jump(r: &Literal<'_>, admin: Option<&Yaml>, nodes: &[Node]) -> Option<NodeName> {
    let mut named = nodes.iter().filter(|node| node.pool.is_none());
    let Some(yaml) = admin.and_then(|admin| admin.get("jump")) else {
        return named.find(|node| node.has_role("bastion") && node.public_ip.is_some()).map(|node| node.name.clone());
    };
    let name: NodeName = r.parse(yaml)?;
    if !named.clone().any(|node| node.name == name) {
        let hint = spelling::hint(name.as_str(), named.map(|node| node.name.as_str()));
        return r.fail(yaml.at, format!("`{name}` is not one of `nodes`{hint}"));
    }
    Some(name)
}
