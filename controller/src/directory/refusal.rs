//! Why a directory turned the join account away. Only a wrong password counts towards a lockout, so only that one
//! stops the joins. The others may end without a word to Muster.

use anyhow::anyhow;
use muster_inventory::JoinAccount;
use muster_proto::{DnsName, plain_text};

/// Trying again would only lock the account out.
#[derive(Debug, thiserror::Error)]
#[error("{server} refused the password of {user}: {reason}")]
pub struct WrongPassword {
    server: DnsName,
    user: String,
    reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    WrongPassword,
    ExpiredPassword,
    ExpiredAccount,
    /// Locked out or disabled, which Kerberos does not tell apart.
    Locked,
    /// Not at this hour, or not from this machine.
    Restricted,
    UnknownAccount,
}

impl Refusal {
    /// Nothing, if the fault is not the account's.
    pub fn of_kinit(said: &str) -> Option<Self> {
        let signs = [
            ("Password incorrect", Self::WrongPassword),
            ("Preauthentication failed", Self::WrongPassword),
            // It asked for a new one.
            ("Cannot read password", Self::ExpiredPassword),
            ("Password has expired", Self::ExpiredPassword),
            ("entry in database has expired", Self::ExpiredAccount),
            ("credentials have been revoked", Self::Locked),
            ("KDC policy rejects", Self::Restricted),
            ("not found in Kerberos database", Self::UnknownAccount),
        ];
        signs.into_iter().find(|(sign, _)| said.contains(sign)).map(|(_, refusal)| refusal)
    }

    /// Active Directory answers each with "invalid credentials", and puts a Windows error code in the text.
    pub fn of_bind(text: &str) -> Self {
        match text.split_once(", data ").and_then(|(_, rest)| rest.split(',').next()) {
            Some("532" | "773") => Self::ExpiredPassword,
            Some("701") => Self::ExpiredAccount,
            Some("533" | "775") => Self::Locked,
            Some("530" | "531") => Self::Restricted,
            _ => Self::WrongPassword,
        }
    }

    /// FreeIPA gives the reason `invalid-password` for any failure of its own `kinit`, whose words are on the page.
    pub fn of_freeipa(reason: &str, page: &str) -> Option<Self> {
        match reason {
            "password-expired" => Some(Self::ExpiredPassword),
            "krbprincipal-expired" => Some(Self::ExpiredAccount),
            "user-locked" => Some(Self::Locked),
            "invalid-password" if page.contains("kinit: ") => Self::of_kinit(page),
            "invalid-password" => Some(Self::WrongPassword),
            _ => None,
        }
    }

    pub fn error(self, server: &DnsName, account: &JoinAccount, said: &str) -> anyhow::Error {
        let (user, secret) = (account.user.to_string(), &account.secret);
        match self {
            Self::WrongPassword => WrongPassword { server: server.clone(), user, reason: plain_text(said, 200) }.into(),
            Self::ExpiredPassword => anyhow!(
                "password: {server} says that that of {user} has expired; change it, then run `muster secret set {secret}`"
            ),
            Self::ExpiredAccount => anyhow!("password: {server} says that the account {user} has expired"),
            Self::Locked => {
                anyhow!("password: {server} says that {user} is locked or disabled; joins go on once it is not")
            }
            Self::Restricted => {
                anyhow!("rights: {server} does not let {user} log in at this hour, or from this machine")
            }
            Self::UnknownAccount => anyhow!("password: {server} has no account {user}; check `directory.account.user`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Refusal::{self, *};

    #[test]
    fn what_is_not_known_to_be_harmless_counts_as_a_wrong_password() {
        let bind =
            |code| Refusal::of_bind(&format!("80090308: LdapErr: AcceptSecurityContext error, data {code}, v1db1"));
        assert_eq!(["52e", "775", "532", "x"].map(bind), [WrongPassword, Locked, ExpiredPassword, WrongPassword]);
        let ipa = |page| Refusal::of_freeipa("invalid-password", page);
        assert_eq!(["<p>kinit: Password incorrect while getting", "<p>No</p>"].map(ipa), [Some(WrongPassword); 2]);
        assert_eq!(ipa("kinit: Cannot contact any KDC for realm"), None);
    }
}
