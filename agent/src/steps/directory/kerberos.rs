//! `krb5.conf`, for Active Directory. On a hosted directory's server, Samba and sssd both ask for these same lines.

use anyhow::Result;
use muster_proto::DnsName;

use crate::plan::{Block, Plan, Position};

pub const CONFIG: &str = "/etc/krb5.conf";

pub fn plan(plan: &mut Plan, domain: &DnsName) -> Result<()> {
    let realm = domain.as_str().to_ascii_uppercase();
    // Clouds' reverse DNS gives names that no KDC knows.
    let mut text = format!("[libdefaults]\n    default_realm = {realm}\n    rdns = false\n");
    if let Some(hosted) = plan.spec.hosted_directory() {
        let mut servers = Vec::from_iter(&hosted.servers);
        servers.sort_by_key(|server| server.node != plan.spec.name);
        let lines = |service| servers.iter().map(move |server| format!("        {service} = {}\n", server.dns_name));
        let lines: String = lines("kdc").chain(lines("kpasswd_server")).collect();
        text += &format!("[realms]\n    {realm} = {{\n{lines}    }}\n");
    }
    let displaces = |words: &[&str]| {
        matches!(words.first().and_then(|word| word.split('=').next()), Some("default_realm" | "rdns"))
    };
    plan.block(CONFIG, &Block { text: &text, position: Position::Bottom, displaces: &displaces })
}
