//! `muster login`: makes a key, and trades an invitation for its certificate.

use std::{
    fs,
    io::{self, IsTerminal, Read},
    path::Path,
};

use anyhow::{Context, Result, bail};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use muster_proto::{
    Channel, Endpoint,
    v1::{Invitation, LoginRequest, access_client::AccessClient},
};
use prost::Message;
use serde_json::json;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::{Output, Target};
use crate::{
    client::credentials::{self, Credentials, save_private},
    console,
    dial::{dial, prove},
    failure::{bad_input, from_status},
    identity::digest,
};

const PREFIX: &str = "muster-invitation-1.";
const CHECK_BYTES: usize = 4;
const MAX_INVITATION_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Options {
    /// The invitation that `muster operator add` printed
    /// [default: read from a prompt or standard input, which other users cannot see]
    invitation: Option<String>,
}

/// It ends in a checksum, so that one which was cut short in a chat is known for that.
pub fn spell(invitation: &Invitation) -> String {
    let bytes = invitation.encode_to_vec();
    PREFIX.to_owned() + &BASE64_URL_SAFE_NO_PAD.encode([&bytes, &digest([&bytes[..]])[..CHECK_BYTES]].concat())
}

/// Mail may have wrapped it.
fn parse(text: &str) -> Result<Invitation> {
    let text: String = text.chars().filter(|c| !c.is_whitespace() && *c != '\u{feff}').collect();
    let Some(encoded) = text.strip_prefix(PREFIX) else {
        bail!(bad_input(format!("this is not an invitation: one starts with `{PREFIX}`")));
    };
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).unwrap_or_default();
    let whole = bytes.split_last_chunk::<CHECK_BYTES>().filter(|(body, check)| digest([*body]).starts_with(*check));
    let invitation = whole.and_then(|(body, _)| Invitation::decode(body).ok());
    invitation.ok_or_else(|| bad_input("the invitation is damaged or cut short; copy all of it"))
}

fn ask() -> Result<String> {
    if io::stdin().is_terminal() {
        return Ok(rpassword::prompt_password("Invitation: ")?);
    }
    io::read_to_string(io::stdin().take(MAX_INVITATION_BYTES))
        .map_err(|error| bad_input(format!("read the invitation: {error}")))
}

pub async fn run(target: &Target, options: Options, output: Output) -> Result<()> {
    let invitation = parse(&options.invitation.map_or_else(ask, Ok)?)?;
    let addresses = match target.address()? {
        Some(address) => vec![address],
        None => invitation.addresses.iter().filter_map(|address| address.parse().ok()).collect(),
    };
    let (controller, stream) = reach(addresses, &invitation.root).await?;
    let path = credentials::path_for(&controller)?;
    if path.exists() {
        let held = Credentials::load(&path).context("it is left alone")?;
        if !held.are_of(&controller, &invitation.name).await {
            bail!(bad_input(format!(
                "{} has another operator's key; delete it, or name a new file in MUSTER_CREDENTIALS. The invitation is \
                 not spent",
                path.display()
            )));
        }
    }
    // On disk before the invitation is spent, so that a lost reply can be asked for again.
    let pending = path.with_added_extension(hex::encode(&digest([invitation.token.as_bytes()])[..4]));
    let key = pending_key(&pending)?;
    let proof = Some(prove(&stream, &key).with_context(|| format!("read {}", pending.display()))?);
    let Invitation { cluster, name, token, root, .. } = invitation;
    let reply = AccessClient::new(Channel::over(stream).await?).login(LoginRequest { name, token, proof }).await;
    if reply.as_ref().is_err_and(|status| status.code() == tonic::Code::PermissionDenied) {
        let _ = fs::remove_file(&pending);
    }
    let reply = reply.map_err(from_status)?.into_inner();
    Credentials::new(&root, &key, &reply.certificate).save(&path)?;
    let _ = fs::remove_file(&pending);

    let operator = reply.operator.unwrap_or_default();
    let result = json!({"cluster": cluster, "controller": controller, "credentials": path.to_string_lossy(), "operator": operator});
    let cluster = muster_proto::plain_text(&cluster, 64);
    output.result(&result, || format!("{} has the role {} in {cluster}\n", operator.name, operator.role))?;
    console::note(format_args!("Your key is in {}. Next:\n  export MUSTER_CONTROLLER='{controller}'", path.display()));
    if std::env::var_os("MUSTER_CREDENTIALS").is_some_and(|file| !file.is_empty()) {
        console::note("Keep MUSTER_CREDENTIALS set to that file.");
    }
    Ok(())
}

async fn reach(addresses: Vec<Endpoint>, root: &[u8]) -> Result<(Endpoint, TlsStream<TcpStream>)> {
    let mut failures = Vec::new();
    for address in addresses {
        match dial(&address, root, None).await {
            Ok(stream) => return Ok((address, stream)),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    bail!("{}; --controller ADDR names another way in. The invitation is not spent", failures.join("; "))
}

fn pending_key(path: &Path) -> Result<Vec<u8>> {
    if let Ok(key) = fs::read(path) {
        return Ok(key);
    }
    let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING)?.to_pkcs8v1()?.as_ref().to_vec();
    save_private(path, &key).map(|()| key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invitation_survives_wrapping_and_no_cut() {
        let invitation = Invitation {
            name: "ada".into(),
            token: "t".repeat(48),
            addresses: vec!["a:1".into()],
            ..Default::default()
        };
        let text = spell(&invitation);
        assert_eq!(parse(&format!(" {}\r\n{}\r\n", &text[..30], &text[30..])).unwrap(), invitation);
        assert!((0..text.len()).all(|length| parse(&text[..length]).is_err()));
    }

    #[test]
    fn fuzz_invitations() {
        muster_fuzz::bytes(&[b"\x0a\x01a\x12\x01b"], |body| {
            let encoded = BASE64_URL_SAFE_NO_PAD.encode([body, &digest([body])[..CHECK_BYTES]].concat());
            assert_eq!(parse(&format!("{PREFIX}\n{encoded}")).ok(), Invitation::decode(body).ok());
            assert!(
                parse(&format!("{PREFIX}{}", String::from_utf8_lossy(body)))
                    .err()
                    .is_none_or(|error| crate::failure::is_bad_input(&error))
            );
        });
    }
}
