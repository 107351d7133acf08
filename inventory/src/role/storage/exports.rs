//! `exports`, and which of them a mount is served by.

use std::{cell::RefCell, path::Path};

use muster_proto::spec::{Export, NfsSource};

use crate::{
    keys::{Keys, Shape::*, key},
    model::{Node, admits},
    problem::Position,
    reader::Read,
    role::{
        RoleReader,
        peers::{self, Peers},
    },
    spelling,
    yaml::Yaml,
};

pub const EXPORT: Keys = Keys {
    of: "an export",
    known: &[
        key("to", Texts, "Each `@role` or network that may mount it."),
        key("root_squash", Flag, "Default: true."),
        key("read_only", Flag, "Default: false."),
        key("mode", Text, "Octal, such as \"0640\"."),
        key("homes", Flag, "Creates users' homes here."),
    ],
};

pub fn read_export(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Export> {
    let export = r.fields(yaml, &EXPORT)?;
    let clients = peers::read(r, r.required(export, "to", EXPORT.of));
    let read = Export {
        to: peers::networks(r, clients),
        root_squash: r.flag(export.get("root_squash"), true),
        read_only: r.flag(export.get("read_only"), false),
        mode: export.get("mode").and_then(|mode| r.mode(mode)),
        homes: r.flag(export.get("homes"), false),
    };
    if let Some(homes) = export.get("homes").filter(|_| read.homes && r.is_complete()) {
        if read.read_only {
            r.report(homes.at, "`homes` needs an export that is not `read_only`".into());
        } else if read.mode.is_some_and(|mode| mode.bits() & 0o022 != 0) {
            r.report(homes.at, "`homes` needs a `mode` in which only root may write".into());
        }
    }
    Some(read)
}

pub struct Serving {
    pub export: String,
    /// The source is the top of an export with `homes`.
    pub homes: bool,
}

/// The export of a node of this inventory that lets the client mount the source.
pub fn find_export(
    r: &RoleReader<'_>,
    at: Position,
    client: &Node,
    server: &Node,
    source: &NfsSource,
) -> Option<Serving> {
    // The server's own errors are reported when it is read.
    let findings = RefCell::default();
    let as_server = RoleReader::new(r.resolver, Some(server), &findings);
    let config = as_server.config(&["exports"]);
    let exports = config.get("exports").and_then(Yaml::as_map).into_iter().flatten();
    let holding = exports.clone().filter(|(path, _)| source.path().starts_with(&***path));
    let Some((path, export)) = holding.max_by_key(|(path, _)| path.len()) else {
        let wanted = source.path().to_string_lossy();
        let hint = spelling::hint(&wanted, exports.map(|(path, _)| &**path));
        return r.fail(at, format!("{} does not export {wanted}{hint}", server.name));
    };
    let clients = peers::read(&as_server, export.value.get("to"));
    let lets_in = |clients: &Peers| match clients {
        Peers::Role(role) => client.has_role(role),
        Peers::Networks(networks) => client.ip.is_none_or(|ip| admits(Some(networks), ip)),
    };
    let is_certain = findings.borrow().count() == 0 && !as_server.reads_known_nodes.get();
    if is_certain && !clients.is_empty() && !clients.iter().any(lets_in) {
        return r.fail(at, format!("{} exports {path}, but its `to` leaves out this node", server.name));
    }
    let homes = source.path() == Path::new(&**path) && as_server.flag(export.value.get("homes"), false);
    Some(Serving { export: path.to_string(), homes })
}
