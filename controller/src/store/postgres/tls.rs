//! libpq's TLS settings, and the files that they name.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::{
    ClientConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::verifier::{Trust, Verifier};

/// Each can also be an environment variable, such as `PGSSLMODE`.
pub const SETTINGS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
enum Roots {
    Default,
    System,
    File(PathBuf),
}

#[derive(Clone)]
pub struct Tls {
    pub mode: Mode,
    roots: Roots,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Tls {
    /// `setting` looks up one of `SETTINGS`.
    pub fn new(setting: impl Fn(&str) -> Option<String>, is_local: bool) -> Result<Self> {
        let path = |name: &str| match setting(name) {
            Some(path) if !path.starts_with('/') => Err(anyhow!("{name} needs a full path")),
            path => Ok(path.map(PathBuf::from)),
        };
        let roots = match setting("sslrootcert").as_deref() {
            Some("system") => Roots::System,
            _ => path("sslrootcert")?.map_or(Roots::Default, Roots::File),
        };
        let mode = match setting("sslmode").as_deref() {
            None if is_local && !matches!(roots, Roots::File(_)) => Mode::Allow,
            // libpq would check nothing, but whoever can pose as the database rules every node.
            None | Some("verify-full") => Mode::VerifyFull,
            Some("disable") => Mode::Disable,
            Some("allow") => Mode::Allow,
            Some("prefer") => Mode::Prefer,
            Some("require") => Mode::Require,
            Some("verify-ca") => Mode::VerifyCa,
            Some(_) => bail!("sslmode is disable, allow, prefer, require, verify-ca or verify-full"),
        };
        Ok(Self { mode, roots, certificate: path("sslcert")?, key: path("sslkey")? })
    }

    /// Reads the files each time, so that a renewed certificate needs no restart.
    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let provider = aws_lc_rs::default_provider();
        let verifier = Verifier { trust: self.trust()?, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        Ok(MakeRustlsConnect::new(match self.identity()? {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        }))
    }

    fn trust(&self) -> Result<Trust> {
        let file = match &self.roots {
            Roots::File(path) => Some(path.clone()),
            Roots::Default => default_file("root.crt"),
            Roots::System => return Ok(Trust::System),
        };
        Ok(match file {
            Some(path) => Trust::File { roots: certificates(&path)?, checks_name: self.mode == Mode::VerifyFull },
            None if matches!(self.mode, Mode::Allow | Mode::Prefer) => Trust::Anyone,
            None => Trust::System,
        })
    }

    fn identity(&self) -> Result<Option<CertifiedKey>> {
        let Some(path) = self.certificate.clone().or_else(|| default_file("postgresql.crt")) else { return Ok(None) };
        let (chain, shown) = (certificates(&path)?, path.display());
        let key_path = self.key.clone().or_else(|| default_file("postgresql.key"));
        let key_path = key_path.with_context(|| format!("{shown} needs its private key; name that with sslkey"))?;
        let key = private_key(&key_path).and_then(|key| Ok(aws_lc_rs::sign::any_supported_type(&key)?));
        let key = key.with_context(|| format!("read {}", key_path.display()))?;
        // rustls's own comparison refuses the version 1 certificates that `openssl x509 -req` makes.
        let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0]).with_context(|| format!("read {shown}"))?;
        let is_a_pair = key.public_key().is_none_or(|public| *public == *leaf.public_key().raw);
        ensure!(is_a_pair, "{} is not the key of {shown}", key_path.display());
        Ok(Some(CertifiedKey::new(chain, key)))
    }
}

fn default_file(name: &str) -> Option<PathBuf> {
    Some(env::home_dir()?.join(".postgresql").join(name)).filter(|path| path.exists())
}

/// At least one.
fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let certificates = read.map_err(|error| anyhow!("read {}: {error}", path.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no certificate", path.display());
    Ok(certificates)
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let file = fs::metadata(path)?;
    let forbidden = if file.uid() == 0 { 0o037 } else { 0o077 };
    ensure!(file.mode() & forbidden == 0, "others have access to it; give it mode 600, or 640 if root owns it");
    let bytes = fs::read(path)?;
    let key = PrivateKeyDer::from_pem_slice(&bytes).ok().or_else(|| PrivateKeyDer::try_from(bytes).ok());
    key.context("it holds no private key, or one with a passphrase, which `openssl pkey` removes")
}
