//! Whether sshd's settings let an account in with its key, as sshd_config(5) describes them.

use std::net::Ipv4Addr;

use anyhow::{Result, bail, ensure};
use wildmatch::WildMatch;

use crate::{
    host::{Command, Host, sshd::Effective},
    plan::Context,
    steps::accounts::admin,
};

/// sshd's settings for the admin. Fails if the admin could not log in.
pub fn admin_settings(context: &Context) -> Result<Effective> {
    let admin = context.desired.spec.admin.as_ref().map(|admin| admin.user.as_str());
    let effective = Effective::for_login(&context.host, admin.unwrap_or("root"), Ipv4Addr::LOCALHOST.into())?;
    if let Some(admin) = admin {
        let groups = context.host.output(&Command::new("id", ["--name", "--groups", "--", admin]))?.stdout;
        // An account that is yet to be made gets this group.
        let groups: Vec<_> = if groups.is_empty() { vec![admin::GROUP] } else { groups.split_whitespace().collect() };
        if let Some(keyword) = obstacle(&effective, admin, &groups) {
            bail!("sshd's {keyword} would lock {admin} out");
        }
        let keys = context.desired.spec.admin.iter().flat_map(|admin| &admin.ssh_keys).map(|key| key.as_str());
        let mut own = keys.filter(|key| !key.ends_with(" muster-deploy"));
        ensure!(
            own.any(|key| accepts_key(&effective, key)),
            "sshd's PubkeyAcceptedAlgorithms would lock {admin} out: it takes none of the types in `admin.ssh_keys`"
        );
    }
    Ok(effective)
}

/// The keyword that keeps the user out. Where the operator calls from is not known, so a rule that names a host counts
/// in the user's favour.
pub fn obstacle(settings: &Effective, user: &str, groups: &[&str]) -> Option<&'static str> {
    let words = |keyword| settings.values(keyword).flat_map(str::split_whitespace).collect::<Vec<_>>();
    let matches = |pattern: &str, names: &[&str]| names.iter().any(|name| WildMatch::new(pattern).matches(name));
    let leaves_out = |patterns: Vec<&str>, names: &[&str]| {
        !patterns.is_empty() && !patterns.iter().any(|it| matches(it.split('@').next().unwrap_or(it), names))
    };
    let names = |patterns: Vec<&str>, names: &[&str]| patterns.iter().any(|pattern| matches(pattern, names));
    let is_key_enough = |methods: &&str| *methods == "any" || methods.split(',').all(|method| method == "publickey");
    let is_usual_file = |file: &&str| file.trim_start_matches("%h/") == ".ssh/authorized_keys";
    let is_set = |keyword| words(keyword).iter().any(|value| *value != "none");
    [
        ("DenyUsers", names(words("DenyUsers"), &[user])),
        ("AllowUsers", leaves_out(words("AllowUsers"), &[user])),
        ("DenyGroups", names(words("DenyGroups"), groups)),
        ("AllowGroups", leaves_out(words("AllowGroups"), groups)),
        ("PubkeyAuthentication", words("PubkeyAuthentication") == ["no"]),
        (
            "AuthenticationMethods",
            is_set("AuthenticationMethods") && !words("AuthenticationMethods").iter().any(is_key_enough),
        ),
        (
            "AuthorizedKeysFile",
            !is_set("AuthorizedKeysCommand") && !words("AuthorizedKeysFile").iter().any(is_usual_file),
        ),
        ("MaxAuthTries", words("MaxAuthTries") == ["0"]),
        ("MaxSessions", words("MaxSessions") == ["0"]),
        ("ChrootDirectory", is_set("ChrootDirectory")),
        ("ForceCommand", words("ForceCommand").first() == Some(&"internal-sftp")),
    ]
    .into_iter()
    .find_map(|(keyword, keeps_out)| keeps_out.then_some(keyword))
}

/// Whether sshd takes the key of this line of `authorized_keys`, by its type.
pub fn accepts_key(settings: &Effective, line: &str) -> bool {
    // The second is its name before OpenSSH 8.5.
    let lists = ["PubkeyAcceptedAlgorithms", "PubkeyAcceptedKeyTypes"].into_iter().flat_map(|it| settings.values(it));
    let mut types = lists
        .flat_map(|list| list.split(','))
        .map(|it| if it.starts_with("rsa-sha2-") && !it.contains('@') { "ssh-rsa" } else { it });
    line.contains("cert-authority") || types.any(|accepted| line.split_whitespace().any(|word| word == accepted))
}

/// Whether a rule of sshd's, pam_access's or tcpd's lets the user in from some places, of which loopback may not be one.
pub fn depends_on_origin(host: &Host, user: &str) -> Result<bool> {
    let settings = Effective::for_login(host, user, Ipv4Addr::LOCALHOST.into())?;
    let mut allowed = settings.values("AllowUsers").flat_map(str::split_whitespace).filter_map(|it| it.split_once('@'));
    let groups = host.output(&Command::new("id", ["--name", "--groups", "--", user]))?.stdout;
    let names: Vec<_> = groups.split_whitespace().chain([user, "ALL"]).collect();
    let drop_ins = std::fs::read_dir(host.rooted("/etc/security/access.d")).into_iter().flatten().flatten();
    let mut access = host.read_text("/etc/security/access.conf")?;
    for entry in drop_ins {
        access = access + "\n" + &host.read_text(&entry.path().to_string_lossy())?;
    }
    Ok(allowed.any(|(name, _)| WildMatch::new(name).matches(user))
        || access.lines().any(|line| admits_from_somewhere(line, &names))
        || host.read_text("/etc/hosts.allow")?.lines().any(|line| line.starts_with("sshd") || line.starts_with("ALL")))
}

/// For a line of access.conf(5).
fn admits_from_somewhere(line: &str, names: &[&str]) -> bool {
    let fields: Vec<_> = line.splitn(3, ':').map(str::trim).collect();
    let [permission, users, origins] = fields[..] else { return false };
    let is_named = users.split([' ', ',', '\t']).any(|word| names.contains(&word.trim_matches(['(', ')'])));
    let admits = permission == "+" || permission == "-" && origins.contains("EXCEPT");
    is_named && admits && origins.contains(['.', ':'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_keeping_the_admin_out_is_named() {
        for (setting, keyword) in [
            ("authenticationmethods any\nchrootdirectory none\ndenyusers ops@192.0.2.1", None),
            ("allowusers alice\nallowusers o?s@192.0.2.*", None),
            ("authenticationmethods publickey,password publickey", None),
            ("allowusers alice", Some("AllowUsers")),
            ("denyusers o*", Some("DenyUsers")),
            ("allowgroups wheel", Some("AllowGroups")),
            ("denygroups users", Some("DenyGroups")),
            ("pubkeyauthentication no", Some("PubkeyAuthentication")),
            ("authenticationmethods publickey,keyboard-interactive", Some("AuthenticationMethods")),
            ("forcecommand internal-sftp -R", Some("ForceCommand")),
        ] {
            let settings = Effective(format!("authorizedkeysfile .ssh/authorized_keys .ssh/other\n{setting}\n"));
            assert_eq!(obstacle(&settings, "ops", &["users"]), keyword, "{setting}");
        }
        let moved = Effective("authorizedkeysfile /etc/keys/%u\nauthorizedkeyscommand none\n".into());
        assert_eq!(obstacle(&moved, "ops", &[]), Some("AuthorizedKeysFile"));
    }

    #[test]
    fn a_key_counts_only_if_sshd_takes_its_type() {
        let settings = Effective("pubkeyacceptedalgorithms rsa-sha2-512,ssh-ed25519-cert-v01@openssh.com\n".into());
        let keys = ["restrict ssh-rsa AAAA", "ssh-ed25519 AAAA", "cert-authority ssh-ed25519 AAAA"];
        assert_eq!(keys.map(|line| accepts_key(&settings, line)), [true, false, true]);
    }

    #[test]
    fn only_a_rule_that_admits_the_user_from_a_network_excuses_a_refusal() {
        for (line, excuses) in [
            ("+ : root (wheel) : 10.0.0.0/8", true),
            ("-:ALL:ALL EXCEPT .example.org", true),
            ("+:ann:10.0.0.0/8", false),
            ("+:ops:LOCAL", false),
            ("-:ALL:ALL", false),
            ("#+:ops:10.0.0.0/8", false),
        ] {
            assert_eq!(admits_from_somewhere(line, &["wheel", "ops", "ALL"]), excuses, "{line}");
        }
    }

    #[test]
    fn fuzz_sshd_settings() {
        muster_fuzz::text(
            &["allowusers a*@10.* b?\ndenygroups x\nauthenticationmethods publickey,password any\n"],
            |text| {
                assert_eq!(
                    obstacle(&Effective(format!("{text}\ndenyusers ann\n")), "ann", &["hpc"]),
                    Some("DenyUsers")
                );
            },
        );
    }
}
