//! `dns` and `time`.

use muster_proto::spec::{Dns, Time};

use super::RoleReader;
use crate::{
    keys::{Keys, Shape::*, key},
    reader::Read,
    yaml::Yaml,
};

pub const DNS: Keys = Keys {
    of: "`dns`",
    known: &[key("servers", Texts, "Resolvers' addresses."), key("search", Texts, "Search domains.")],
};
pub const TIME: Keys = Keys { of: "`time`", known: &[key("servers", Texts, "NTP servers.")] };

pub fn read_dns(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Dns> {
    let dns = r.fields(yaml, &DNS)?;
    let servers = r.list(dns.get("servers"), |server| r.address(server));
    let search = r.list(dns.get("search"), |domain| r.parse(domain));
    (!servers.is_empty() || !search.is_empty()).then_some(Dns { servers, search })
}

pub fn read_time(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Time> {
    let servers = r.list(r.fields(yaml, &TIME)?.get("servers"), |server| r.parse(server));
    (!servers.is_empty()).then_some(Time { servers })
}
