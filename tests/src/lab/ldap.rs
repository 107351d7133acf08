//! An OpenLDAP server that insists on TLS. It has the accounts of `directory.rs`, in the RFC 2307 schema.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::Result;

use super::Lab;
use super::directory::{self, Account, LOGIN_GROUP, MEMBER, OUTSIDER};
use crate::command::Run;

const NAME: &str = "ldap";
const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 3);
const MANAGER: &str = "cn=manager,dc=lab,dc=test";
const MANAGER_PASSWORD: &str = "M4nages-the-tree";
/// May read everything but passwords. Anonymous clients see only `ou=public`.
pub const READER: Account = Account { name: "cn=reader,dc=lab,dc=test", password: "read #only; $1 = \"x\"" };
/// Lives in `ou=public`, in the group `visitors`.
pub const VISITOR: Account = Account { name: "vera", password: "V3ra-is-public" };

pub fn start(lab: &Lab) -> Result<()> {
    let (certificate, key) = directory::add_server(lab, NAME, ADDRESS)?;
    let (database, configuration) = (lab.path("slapd"), lab.path("slapd.conf"));
    fs::create_dir(&database)?;
    let schemas =
        ["core", "cosine", "nis"].map(|schema| format!("include /etc/ldap/schema/{schema}.schema\n")).concat();
    let settings = format!(
        "{schemas}moduleload back_mdb\nmoduleload ppolicy\nTLSCertificateFile {}\nTLSCertificateKeyFile {}\nsecurity tls=1\n\
         database mdb\nsuffix dc=lab,dc=test\ndirectory {}\n\
         rootdn {MANAGER}\nrootpw {MANAGER_PASSWORD}\n\
         access to attrs=userPassword by * auth\n\
         access to dn.subtree=ou=public,dc=lab,dc=test by * read\n\
         access to * by users read\noverlay ppolicy\n",
        certificate.display(),
        key.display(),
        database.display()
    );
    fs::write(&configuration, settings)?;
    Command::new("slapadd").arg("-f").arg(&configuration).input(&entries())?.run()?;

    let mut slapd = Command::new("slapd");
    slapd.args(["-d", "none", "-h", &format!("ldap://{ADDRESS} ldaps://{ADDRESS}"), "-f"]).arg(configuration);
    lab.daemons().start(NAME, &slapd)?;
    lab.daemons().wait_until(NAME, "the LDAP server answers", || {
        (lab.network().command("ldapwhoami").env("LDAPTLS_CACERT", directory::ca_certificate(lab)))
            .args(["-x", "-H", "ldaps://ldap.lab.test", "-D", READER.name, "-w", READER.password])
            .run()
    })
}

/// Sets an attribute of a user in `ou=staff`, or with no value removes it.
pub fn set(lab: &Lab, account: &Account, attribute: &str, value: Option<&str>) -> Result<()> {
    let value = value.map(|value| format!("{attribute}: {value}\n")).unwrap_or_default();
    let ldif =
        format!("dn: uid={},ou=staff,dc=lab,dc=test\nchangetype: modify\nreplace: {attribute}\n{value}", account.name);
    (lab.network().command("ldapmodify").env("LDAPTLS_CACERT", directory::ca_certificate(lab)))
        .args(["-x", "-H", "ldaps://ldap.lab.test", "-D", MANAGER, "-w", MANAGER_PASSWORD])
        .input(&ldif)?
        .run()
}

pub fn stop(lab: &Lab) -> Result<()> {
    lab.daemons().stop(NAME)
}

fn entries() -> String {
    let user = |Account { name, password }: &Account, unit: &str, id: u32| {
        format!(
            "dn: uid={name},ou={unit},dc=lab,dc=test\nobjectClass: account\nobjectClass: posixAccount\n\
             objectClass: shadowAccount\nuid: {name}\n\
             cn: {name}\nuidNumber: {id}\ngidNumber: {id}\nhomeDirectory: /home/{unit}/{name}\nuserPassword: {password}\n"
        )
    };
    let group = |name: &str, unit: &str, id: u32, member: &Account| {
        let member = member.name;
        format!(
            "dn: cn={name},ou={unit},dc=lab,dc=test\nobjectClass: posixGroup\ncn: {name}\ngidNumber: {id}\nmemberUid: {member}\n"
        )
    };
    let unit = |name: &str| format!("dn: ou={name},dc=lab,dc=test\nobjectClass: organizationalUnit\nou: {name}\n");
    [
        "dn: dc=lab,dc=test\nobjectClass: domain\ndc: lab\n".to_owned(),
        format!(
            "dn: {}\nobjectClass: person\ncn: reader\nsn: reader\nuserPassword: {}\n",
            READER.name, READER.password
        ),
        unit("staff"),
        unit("public"),
        user(&MEMBER, "staff", 20_001),
        user(&OUTSIDER, "staff", 20_002),
        user(&VISITOR, "public", 20_003),
        group(LOGIN_GROUP, "staff", 30_001, &MEMBER),
        group("visitors", "public", 30_002, &VISITOR),
    ]
    .join("\n")
}
