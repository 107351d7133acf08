//! An operator's key and certificate, in one file that only its owner can read.

use std::{
    env, fs,
    io::{ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_proto::{
    Channel, Endpoint,
    v1::{FollowRootRequest, access_client::AccessClient},
};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use crate::{
    clock, console,
    dial::{dial, prove},
    failure::{bad_input, from_status},
    identity::{Holder, is_issuer},
};

const VERSION: u32 = 1;

/// Keys and certificates are DER, in base64.
#[derive(Serialize, Deserialize)]
pub struct Credentials {
    version: u32,
    root: String,
    key: String,
    certificate: String,
}

/// `MUSTER_CREDENTIALS`, or else a file for each address, so that several clusters need no setting.
pub fn path_for(controller: &Endpoint) -> Result<PathBuf> {
    let given = |variable| env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    let settings = || given("XDG_CONFIG_HOME").or_else(|| Some(env::home_dir()?.join(".config")));
    let usual = || Some(settings()?.join(format!("muster/{controller}.json")));
    given("MUSTER_CREDENTIALS").or_else(usual).ok_or_else(|| bad_input("there is no home; set MUSTER_CREDENTIALS"))
}

/// Replaces the file whole.
pub fn save_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let save = || {
        let directory = std::path::absolute(path)?.parent().context("it is no file")?.to_owned();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        anyhow::Ok(file.persist(path).map(drop)?)
    };
    save().with_context(|| format!("write {}", path.display()))
}

impl Credentials {
    pub fn new(root: &[u8], key: &[u8], certificate: &[u8]) -> Self {
        let [root, key, certificate] = [root, key, certificate].map(|der| BASE64_STANDARD.encode(der));
        Self { version: VERSION, root, key, certificate }
    }

    pub fn load(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => bad_input(format!(
                "there are no credentials in {}; run `muster login` with an invitation, or set MUSTER_CREDENTIALS",
                path.display()
            )),
            _ => bad_input(format!("read {}: {error}", path.display())),
        })?;
        // The parser's own message could quote the key.
        match serde_json::from_str::<Self>(text.trim_start_matches('\u{feff}')) {
            Ok(credentials) if credentials.version == VERSION => Ok(credentials),
            Ok(_) => bail!(bad_input(format!("{} is from a newer Muster", path.display()))),
            Err(_) => bail!(bad_input(format!("{} is not a file that `muster login` wrote", path.display()))),
        }
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        save_private(path, &serde_json::to_vec_pretty(self)?)
    }

    fn operator(&self) -> Option<String> {
        let Holder::Operator(held) = Holder::parse(&decode(&self.certificate).ok()?)? else { return None };
        Some(held.name.to_string())
    }

    /// The cluster's root may have been rotated since, so its controller is asked.
    pub async fn are_of(&self, controller: &Endpoint, operator: &str) -> bool {
        let Some(root) = decode(&self.root).ok().filter(|_| self.operator().as_deref() == Some(operator)) else {
            return false;
        };
        dial(controller, &root, None).await.is_ok()
    }

    async fn dial(&self, controller: &Endpoint) -> Result<TlsStream<TcpStream>> {
        let certificate = decode(&self.certificate)?;
        // TLS would only break the connection.
        let parsed = x509_parser::parse_x509_certificate(&certificate);
        if parsed.is_ok_and(|(_, parsed)| parsed.validity().not_after.timestamp() < clock::now()) {
            bail!(crate::failure::refusal("your certificate has expired; ask an admin for a new invitation"));
        }
        dial(controller, &decode(&self.root)?, Some((&certificate, &decode(&self.key)?))).await
    }

    /// Trades these for credentials under the controller's present root, and stores those if it can.
    async fn follow_root(self, controller: &Endpoint, path: &Path) -> Result<Self> {
        let (root, key, name) = (decode(&self.root)?, decode(&self.key)?, self.operator().unwrap_or_default());
        let stream = dial(controller, &root, None).await?;
        let request = FollowRootRequest { name, proof: Some(prove(&stream, &key)?), stored_root: root };
        let mut client = AccessClient::new(Channel::over(stream).await?);
        let reply = client.follow_root(request.clone()).await.map_err(from_status)?.into_inner();
        let new = Self::new(&reply.root, &key, &reply.certificate);
        // A link may lead to where the file is kept.
        match new.save(&fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())) {
            Ok(()) => {
                client
                    .follow_root(FollowRootRequest { stored_root: reply.root, ..request })
                    .await
                    .map_err(from_status)?;
                console::note(format_args!(
                    "The cluster has a new root, and {} now trusts only that. Replace any copy of the file.",
                    path.display()
                ));
            }
            Err(error) => console::note(format_args!(
                "The cluster has a new root, and your credentials still trust the old. Run a command with a copy that can be \
                 written, and put that in their place ({}).",
                error.root_cause()
            )),
        }
        Ok(new)
    }
}

fn decode(text: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(text).map_err(|_| bad_input("the credentials are damaged"))
}

/// Connects as the operator, and follows a rotation of the root on the way.
pub async fn connect(controller: &Endpoint) -> Result<TlsStream<TcpStream>> {
    let path = path_for(controller)?;
    let credentials = Credentials::load(&path)?;
    let (stream, root) = (credentials.dial(controller).await?, decode(&credentials.root)?);
    let controllers = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    if controllers.is_none_or(|certificate| is_issuer(&root, certificate)) {
        return Ok(stream);
    }
    drop(stream);
    credentials.follow_root(controller, &path).await?.dial(controller).await
}
