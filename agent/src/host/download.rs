//! Fetches a URL into a file, which appears only if it has the right checksum.

use std::{
    fs::File,
    io::{self, Read, Seek},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::digest;
use muster_proto::{
    Sha256,
    spec::{Download, Proxy},
};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::{Access, Host};

const CONNECTING: Duration = Duration::from_secs(30);
const ANSWERING: Duration = Duration::from_secs(120);
const RECEIVING: Duration = Duration::from_secs(3600);

/// Fails at its end if the checksum is wrong.
struct Checked<'a, R> {
    source: R,
    wanted: &'a Sha256,
    digest: digest::Context,
    bytes_left: u64,
    is_cancelled: &'a dyn Fn() -> bool,
}

impl<'a, R> Checked<'a, R> {
    fn new(source: R, wanted: &'a Sha256, bytes_left: u64, is_cancelled: &'a dyn Fn() -> bool) -> Self {
        Self { source, wanted, digest: digest::Context::new(&digest::SHA256), bytes_left, is_cancelled }
    }
}

impl<R: Read> Read for Checked<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if (self.is_cancelled)() {
            return Err(io::Error::other("the spec has changed"));
        }
        let length = self.source.read(buffer)?;
        self.digest.update(&buffer[..length]);
        self.bytes_left =
            self.bytes_left.checked_sub(length as u64).ok_or(io::Error::other("it would fill the disk"))?;
        let found = (length == 0).then(|| hex::encode(self.digest.clone().finish()));
        match found.filter(|found| found != self.wanted.as_str()) {
            Some(found) => {
                Err(io::Error::other(format!("the checksum is wrong: its sha256 is {found}, and not {}", self.wanted)))
            }
            None => Ok(length),
        }
    }
}

impl Host {
    /// Keeps what is at `path`, if that has the checksum already.
    pub fn download(
        &self,
        download: &Download,
        proxy: Option<&Proxy>,
        path: &str,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<File> {
        let (url, sha256) = (download.url.as_str(), &download.sha256);
        if let Some(mut kept) = self.open(path)?
            && io::copy(&mut Checked::new(&kept, sha256, u64::MAX, is_cancelled), &mut io::sink()).is_ok()
        {
            kept.rewind()?;
            return Ok(kept);
        }
        let fetch = || {
            let source: Box<dyn Read> = match url.strip_prefix("file:") {
                Some(local) => Box::new(self.open(local)?.context("there is no such file")?),
                None => Box::new(get(url, proxy.filter(|proxy| proxy.is_used_for(url)))?),
            };
            let mut source = Checked::new(
                source,
                sha256,
                self.free_bytes(path.rsplit_once('/').map_or("/", |(directory, _)| directory))? / 10 * 9,
                is_cancelled,
            );
            self.write_stream(path, &mut source, Access::mode(0o600), None)
                .map_err(|error| anyhow!("{}", error.root_cause()))
        };
        fetch().with_context(|| format!("fetch {url}"))?;
        self.open(path)?.context("the download has vanished")
    }
}

/// Trusts the machine's own authorities, which may include the site's.
fn get(url: &str, proxy: Option<&Proxy>) -> Result<impl Read + use<>> {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<_> = roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .root_certs(RootCerts::new_with_certs(&roots));
    let settings = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .proxy(proxy.map(|proxy| ureq::Proxy::new(proxy.url.as_str())).transpose()?)
        .user_agent(concat!("muster-agent/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(CONNECTING))
        .timeout_recv_response(Some(ANSWERING))
        .timeout_recv_body(Some(RECEIVING));
    Ok(settings.build().new_agent().get(url).call()?.into_body().into_reader())
}
