//! A Samba Active Directory domain controller, with its DNS, a certificate and the lab's accounts.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Lab;
use super::network::{HOST_ADDRESS, PREFIX_LENGTH};
use crate::command::{Run, eventually};

pub const DOMAIN: &str = "lab.test";
pub const DC_NAME: &str = "dc1";
pub const LOGIN_GROUP: &str = "Lab Users";
const NODES_OU: &str = "OU=Nodes,DC=lab,DC=test";
const COMPUTER_CLASS: &str = "bf967a86-0de6-11d0-a285-00aa003049e2";
const TLS: &str = "dc/private/tls";
const DAEMON: &str = "samba";

pub struct Account {
    pub name: &'static str,
    pub password: &'static str,
}

/// May create computers in the nodes' OU, and nothing else.
pub const JOINER: Account = Account { name: "joiner", password: "J0in-only-4f9c2e7b" };
/// In the login group.
pub const MEMBER: Account = Account { name: "alice", password: "Al1ce-in-the-lab" };
/// In no login group.
pub const OUTSIDER: Account = Account { name: "bob", password: "B0b-stays-outside" };
pub const ADMINISTRATOR: Account = Account { name: "Administrator", password: "Adm1n-of-the-lab" };

pub(super) fn start(lab: &Lab) -> Result<()> {
    provision(lab)?;
    issue_certificate(lab)?;
    add_accounts(lab)?;
    serve(lab, &["samba"])?;
    lab.daemons().wait_until(DAEMON, "the domain controller answers", || check_password(lab, &JOINER))
}

/// As a default Windows install is, and with its clock so many minutes fast.
pub fn restart_without_tls(lab: &Lab, clock_error_minutes: u32) -> Result<()> {
    lab.daemons().stop(DAEMON)?;
    let answers = || samba_tool(lab, &["domain", "info", &HOST_ADDRESS.to_string()]).run();
    eventually("Samba's ports are free", Duration::from_secs(60), || {
        ensure!([53, 88, 389, 445].iter().all(|port| lab.network().listens_on(*port).is_err()));
        Ok(())
    })?;
    // Otherwise Samba's database modules would go past faketime to the real clock.
    let (same_symbols, offset) = ("LDB_MODULES_DISABLE_DEEPBIND=1", format!("+{clock_error_minutes}m"));
    serve(lab, &["env", same_symbols, "faketime", "-f", &offset, "samba", "--option=tls enabled=no"])?;
    lab.daemons().wait_until(DAEMON, "the domain controller answers", answers)
}

fn serve(lab: &Lab, samba: &[&str]) -> Result<()> {
    // Samba's logins break if winbindd's socket moves, so the usual place gets a private tmpfs.
    let script = "mkdir -p /run/samba; mount -t tmpfs -o mode=755 run /run/samba; mount -t tmpfs shm /dev/shm
                  exec \"$@\" --foreground --no-process-group --debug-stdout --configfile \"$0\"";
    lab.daemons().start(DAEMON, Command::new("sh").args(["-ec", script]).arg(configuration(lab)).args(samba))
}

/// Puts a name in the domain's DNS.
pub fn add_record(lab: &Lab, name: &str, address: Ipv4Addr) -> Result<()> {
    samba_tool(lab, &["dns", "add", &HOST_ADDRESS.to_string(), DOMAIN, name, "A", &address.to_string()])
        .args(["--username", ADMINISTRATOR.name, "--password", ADMINISTRATOR.password])
        .run()
}

/// As an administrator does when someone leaves. The user stays in their groups.
pub fn disable_user(lab: &Lab, account: &Account) -> Result<()> {
    samba_tool(lab, &["user", "disable", account.name]).run()
}

pub fn enable_user(lab: &Lab, account: &Account) -> Result<()> {
    samba_tool(lab, &["user", "enable", account.name]).run()
}

/// Makes changes, given as LDIF, as the domain's administrator.
pub fn modify(lab: &Lab, ldif: &str) -> Result<()> {
    (lab.network().command("ldapmodify").env("LDAPTLS_CACERT", ca_certificate(lab)))
        .args(["-x", "-H", &format!("ldaps://{DC_NAME}.{DOMAIN}")])
        .args(["-D", &format!("{}@{DOMAIN}", ADMINISTRATOR.name), "-w", ADMINISTRATOR.password])
        .input(ldif)?
        .run()
}

/// Gives another service an address, a name, and a certificate from the lab's CA. Returns that and its key.
pub(super) fn add_server(lab: &Lab, name: &str, address: Ipv4Addr) -> Result<(PathBuf, PathBuf)> {
    lab.network().add_address(address)?;
    add_record(lab, name, address)?;
    let (certificate, key) = (format!("{name}.pem"), format!("{name}.key"));
    certify(lab, name, &certificate, &key)?;
    Ok((lab.path(TLS).join(certificate), lab.path(TLS).join(key)))
}

/// Succeeds if the domain controller accepts the account's password, over verified TLS.
pub fn check_password(lab: &Lab, account: &Account) -> Result<()> {
    (lab.network().command("ldapsearch"))
        .env("LDAPTLS_CACERT", ca_certificate(lab))
        .env("LDAPTLS_REQCERT", "demand")
        .args(["-x", "-H", &format!("ldaps://{DC_NAME}.{DOMAIN}"), "-b", "", "-s", "base", "dn"])
        .args(["-D", &format!("{}@{DOMAIN}", account.name), "-w", account.password])
        .run()
}

pub fn ca_certificate(lab: &Lab) -> PathBuf {
    lab.path(TLS).join("ca.pem")
}

pub fn samba_tool(lab: &Lab, arguments: &[&str]) -> Command {
    let mut command = lab.network().command("samba-tool");
    command.args(arguments).arg("--configfile").arg(configuration(lab));
    command
}

fn configuration(lab: &Lab) -> PathBuf {
    lab.path("dc/etc/smb.conf")
}

fn provision(lab: &Lab) -> Result<()> {
    for directory in ["dc/etc", "dc/run", "dc/log"] {
        fs::create_dir_all(lab.path(directory))?;
    }
    fs::write(configuration(lab), "")?;
    let dc = lab.path("dc").display().to_string();
    let options = [
        format!("interfaces={HOST_ADDRESS}/{PREFIX_LENGTH} 127.0.0.1"),
        "bind interfaces only=yes".to_owned(),
        format!("pid directory={dc}/run"),
        format!("ncalrpc dir={dc}/run/ncalrpc"),
        format!("ntp signd socket directory={dc}/run/ntp"),
        format!("log file={dc}/log/%m.log"),
    ];
    samba_tool(lab, &["domain", "provision", "--server-role=dc", "--dns-backend=SAMBA_INTERNAL", "--domain=LAB"])
        .args(["--realm", &DOMAIN.to_uppercase(), "--targetdir", &dc, "--adminpass", ADMINISTRATOR.password])
        .args(["--host-name", DC_NAME, "--host-ip", &HOST_ADDRESS.to_string()])
        .args(options.map(|option| format!("--option={option}")))
        .run()?;

    // Provisioning takes the namespace's resolver, which is Samba itself, as a forwarder.
    let provisioned = fs::read_to_string(configuration(lab))?;
    let settings: String = provisioned.split_inclusive('\n').filter(|line| !line.contains("dns forwarder")).collect();
    Ok(fs::write(configuration(lab), settings.replace("[global]\n", "[global]\n\told password allowed period = 0\n"))?)
}

/// The certificate that Samba would make for itself has no subject alternative name.
fn issue_certificate(lab: &Lab) -> Result<()> {
    fs::create_dir_all(lab.path(TLS))?;
    openssl(lab, "-keyout ca.key -out ca.pem -subj /CN=lab-ca")?;
    certify(lab, DC_NAME, "cert.pem", "key.pem")
}

fn certify(lab: &Lab, name: &str, certificate: &str, key: &str) -> Result<()> {
    let arguments = format!(
        "-keyout {key} -out {certificate} -subj /CN={name}.{DOMAIN} -CA ca.pem -CAkey ca.key
         -addext subjectAltName=DNS:{name}.{DOMAIN} -addext basicConstraints=CA:FALSE"
    );
    openssl(lab, &arguments)
}

fn openssl(lab: &Lab, arguments: &str) -> Result<()> {
    let common = "req -x509 -newkey rsa:2048 -nodes -days 365";
    Command::new("openssl").current_dir(lab.path(TLS)).args(common.split(' ')).args(arguments.split_whitespace()).run()
}

fn add_accounts(lab: &Lab) -> Result<()> {
    for account in [JOINER, MEMBER, OUTSIDER] {
        samba_tool(lab, &["user", "add", account.name, account.password]).run()?;
    }
    samba_tool(lab, &["group", "add", LOGIN_GROUP]).run()?;
    samba_tool(lab, &["group", "addmembers", LOGIN_GROUP, MEMBER.name]).run()?;
    samba_tool(lab, &["ou", "add", NODES_OU]).run()?;

    grant_joiner(lab, &format!("OA;CI;CC;{COMPUTER_CLASS};"))
}

/// Lets the joiner write any attribute of the computers in the nodes' OU.
pub fn let_joiner_write_computers(lab: &Lab) -> Result<()> {
    grant_joiner(lab, &format!("OA;CIIO;WP;;{COMPUTER_CLASS}"))
}

/// `entry` is one of an access list in SDDL, less its trustee.
fn grant_joiner(lab: &Lab, entry: &str) -> Result<()> {
    let joiner = samba_tool(lab, &["user", "show", JOINER.name, "--attributes=objectSid"]).text()?;
    let sid = joiner.lines().find_map(|line| line.strip_prefix("objectSid: ")).context("find the joiner's SID")?;
    samba_tool(lab, &["dsacl", "set", "--objectdn", NODES_OU, "--sddl", &format!("({entry};{sid})")]).run()
}
