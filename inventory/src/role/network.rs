//! `dns`, `time` and `proxy`.

use std::net::IpAddr;

use muster_proto::{
    DnsName, Line,
    spec::{Dns, Proxy, Time},
};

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
pub const PROXY: Keys = Keys {
    of: "`proxy`",
    known: &[
        key("url", Text, "Such as http://squid:3128."),
        key("except", Texts, "Domains and addresses that are reached directly."),
    ],
};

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

pub fn read_proxy(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Proxy> {
    let proxy = r.fields(yaml, &PROXY)?;
    let except = r.list(proxy.get("except"), |item| read_exception(r, item));
    let yaml = r.required(proxy, "url", PROXY.of)?;
    if r.text(yaml)?.contains('@') {
        return r
            .fail(yaml.at, "every user of the node could read this password; let the proxy admit nodes by address");
    }
    let url = r.expect(yaml, "a URL such as `http://squid:3128`", |url| {
        let url = url.strip_suffix('/').unwrap_or(url);
        let address = url.strip_prefix("http://")?;
        // curl would take port 1080, and apt port 80.
        let (host, port) = address.rsplit_once(':')?;
        let is_ip = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')?.parse::<IpAddr>().ok()).is_some();
        let is_port = port.parse::<u16>().is_ok_and(|number| number > 0 && number.to_string() == port);
        let is_host = is_ip || host.parse::<std::net::Ipv4Addr>().is_ok() || host.parse::<DnsName>().is_ok();
        url.parse().ok().filter(|_| is_host && is_port)
    })?;
    Some(Proxy { url, except })
}

fn read_exception(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Line> {
    let text = r.text(yaml)?;
    if text.contains('/') {
        return r.fail(yaml.at, "apt and many other programs cannot except a network; list its addresses, or a domain");
    }
    match text.parse::<IpAddr>() {
        Ok(address) => address.to_string().parse().ok(),
        Err(_) => r
            .parse_text::<DnsName>(yaml.at, text.trim_start_matches('*').trim_start_matches('.'))?
            .as_str()
            .parse()
            .ok(),
    }
}
