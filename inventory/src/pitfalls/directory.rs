//! A directory that cannot be joined, or whose passwords anyone on the way could take.

use crate::{
    model::{Backend, DirectorySettings},
    problem::Findings,
    yaml::Yaml,
};

pub fn check(yaml: &Yaml, settings: &DirectorySettings, findings: &mut Findings) {
    let domain = yaml
        .get("domain")
        .filter(|domain| domain.as_str().is_some_and(|text| text.parse() == Ok(settings.domain.clone())));
    if let Some(domain) =
        domain.filter(|_| !matches!(settings.backend, Backend::Ldap(_)) && !settings.domain.as_str().contains('.'))
    {
        findings.add(domain.at, "give the domain's full DNS name, such as `corp.example.org`, and not its short name");
    }
    let options = yaml.get("sssd_options").and_then(Yaml::as_map).into_iter().flatten();
    let options: Vec<_> = options
        .filter_map(|(key, entry)| {
            Some((key.to_lowercase(), entry.value.as_str()?.trim().to_lowercase(), entry.key_at))
        })
        .collect();
    let is_plain_server = |key: &str, value: &str| key.ends_with("_uri") && value.contains("ldap://");
    // Active Directory and FreeIPA encrypt with Kerberos, and `ldaps://` needs no StartTLS.
    let needs_start_tls = matches!(&settings.backend, Backend::Ldap(ldap)
        if ldap.servers.iter().any(|server| server.start_tls) || options.iter().any(|(key, value, _)| is_plain_server(key, value)));
    for (key, value, at) in &options {
        let harm = match (key.as_str(), value.as_str()) {
            ("ldap_tls_reqcert", "never" | "allow" | "try") => "lets any server pass for the directory",
            ("ldap_id_use_start_tls", "false") if needs_start_tls => "turns TLS off for searches and for `bind`",
            ("ldap_auth_disable_tls_never_use_in_production", "true") => "sends users' passwords with no TLS",
            _ => continue,
        };
        findings.add(*at, format!("`{key}: {value}` {harm}; remove it, and name the servers' CA in `ca_file`"));
    }
}
