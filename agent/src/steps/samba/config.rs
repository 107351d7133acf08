//! Samba's settings and its certificate.

use anyhow::Result;
use muster_proto::{
    spec::{HostedServer, Samba},
    v1::DomainGrant,
};

use crate::{
    host::{Access, Host},
    plan::{Plan, Undo},
    steps::firewall::directory::REPLICATION_PORTS,
};

/// The domain's short name, which only Windows would show. It must differ from every server's.
pub const WORKGROUP: &str = "MUSTERDOMAIN";
const CONFIG: &str = "/etc/samba/smb.conf";
/// That of the certificate, once it is not zero.
const KEY_SERIAL: &str = "/etc/samba/muster-key-serial";
const TLS_FILES: [(&str, u32); 3] = [("ca.pem", 0o644), ("certificate.pem", 0o644), ("key.pem", 0o600)];

fn tls_path(name: &str) -> String {
    format!("/etc/samba/muster-{name}")
}

pub fn has_certificate(host: &Host) -> bool {
    TLS_FILES.iter().all(|(name, _)| host.exists(&tls_path(name)))
}

/// Whether the cluster's keys have been rotated since the certificate was issued.
pub fn has_outdated_certificate(host: &Host, samba: &Samba) -> Result<bool> {
    Ok(host.read_text(KEY_SERIAL)?.trim().parse().unwrap_or(0) != samba.key_serial)
}

pub fn is_current(host: &Host, samba: &Samba, own: &HostedServer) -> Result<bool> {
    Ok(host.read_text(CONFIG)?.ends_with(&smb_conf(samba, own)))
}

pub fn plan(plan: &mut Plan, samba: &Samba, own: &HostedServer, grant: Option<&DomainGrant>) -> Result<()> {
    plan.config(CONFIG, &smb_conf(samba, own))?;
    let issued = grant.filter(|grant| !grant.private_key.is_empty());
    let texts = issued.map(|grant| [&grant.ca_certificate, &grant.certificate, &grant.private_key]);
    for (index, (name, mode)) in TLS_FILES.into_iter().enumerate() {
        let path = tls_path(name);
        let text = match texts {
            Some(texts) => Some(texts[index].clone().into_bytes()),
            None => plan.host.read_bytes(&path)?,
        };
        text.map_or(Ok(()), |text| plan.file(&path, text, Access::root(mode), Undo::Remove))?;
    }
    let serial = match issued {
        Some(grant) => (grant.key_serial != 0).then(|| format!("{}\n", grant.key_serial).into_bytes()),
        None => plan.host.read_bytes(KEY_SERIAL)?,
    };
    serial.map_or(Ok(()), |text| plan.file(KEY_SERIAL, text, Access::root(0o644), Undo::Remove))
}

fn smb_conf(samba: &Samba, own: &HostedServer) -> String {
    let (domain, name) = (&samba.domain, &own.computer_name);
    let realm = domain.as_str().to_ascii_uppercase();
    let [ca, certificate, key] = TLS_FILES.map(|(name, _)| tls_path(name));
    format!(
        "[global]
    server role = active directory domain controller
    realm = {realm}
    workgroup = {WORKGROUP}
    netbios name = {name}
    server services = s3fs, rpc, ldap, cldap, kdc, drepl, winbindd, kcc, dnsupdate
    # That service also keeps up the server's names in Kerberos.
    dns update command = /bin/true
    rpc server dynamic port range = {REPLICATION_PORTS}
    tls cafile = {ca}
    tls certfile = {certificate}
    tls keyfile = {key}
    # By default a password goes on working for an hour after it is changed.
    old password allowed period = 0
    # A changed password reaches the other servers within seconds, also one that has just started.
    dreplsrv:notify_interval = 1
    dreplsrv:periodic_startup_interval = 1
    dreplsrv:periodic_interval = 10
    load printers = no
    disable spoolss = yes
    printcap name = /dev/null

[sysvol]
    path = /var/lib/samba/sysvol
    read only = no

[netlogon]
    path = /var/lib/samba/sysvol/{domain}/scripts
    read only = no
"
    )
}
