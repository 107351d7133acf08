//! Opens a TLS connection to whichever of the controller's addresses answers first.

use std::{
    collections::BTreeSet,
    future::pending,
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant, UNIX_EPOCH},
};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use muster_proto::{
    Bootstrap, CONTROLLER_NAME, Channel, Endpoint, KEY_PROOF_BYTES, KEY_PROOF_LABEL, MAX_UPDATE_BYTES,
    v1::{node_client::NodeClient, operator_client::OperatorClient},
};
use rustls::{
    CertificateError, ClientConfig, RootCertStore,
    client::Resumption,
    pki_types::{ServerName, UnixTime},
    sign::SingleCertAndKey,
};
use tokio::{net::TcpStream, task::JoinSet, time::timeout};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{Identity, Patience, Trouble, spread::Spread, tpm::fault_in};

const STAGGER: Duration = Duration::from_millis(300);
const RESOLVE_DEADLINE: Duration = Duration::from_secs(15);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

pub struct Connection {
    pub client: NodeClient<Channel>,
    pub endpoint: Endpoint,
    /// What a key proof on this connection signs.
    pub exported: [u8; KEY_PROOF_BYTES],
}

/// Trusts `roots` alone. Without an identity it presents no certificate.
pub fn tls_config(roots: &[String], identity: Option<&Identity>) -> anyhow::Result<Arc<ClientConfig>> {
    let mut store = RootCertStore::empty();
    for root in roots {
        let der = BASE64_STANDARD.decode(root).context("a root certificate is not base64")?;
        store.add(der.into()).context("a root certificate is malformed")?;
    }
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(store);
    let mut config = match identity.map(Identity::for_tls).transpose()? {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

/// A controller that has taken the call.
struct Call {
    endpoint: Endpoint,
    address: SocketAddr,
    tcp: TcpStream,
}

/// All that it takes to reach a controller as this node.
pub struct Dialler {
    pub settings: Bootstrap,
    pub identity: Identity,
    pub patience: Patience,
}

/// `of_spec` is where the node's spec says that the controllers are.
impl Dialler {
    /// In base64. Those that the controller last sent replace those of the settings.
    pub(crate) fn roots(&self) -> &[String] {
        let sent = self.identity.credential.as_ref().map(|credential| &credential.roots);
        sent.filter(|roots| !roots.is_empty()).unwrap_or(&self.settings.roots)
    }

    pub(super) fn with_certificate(&self) -> anyhow::Result<Arc<ClientConfig>> {
        tls_config(self.roots(), Some(&self.identity))
    }

    /// The spec's first. The others stay, so that a mistake in the inventory can still be taken back.
    fn endpoints(&self, of_spec: Vec<Endpoint>) -> Vec<Endpoint> {
        let spread = self.identity.spread();
        let mut endpoints = spread.endpoints(of_spec);
        for endpoint in self.identity.last_reached.iter().chain(&spread.endpoints(self.settings.controllers.clone())) {
            endpoints.extend((!endpoints.contains(endpoint)).then(|| endpoint.clone()));
        }
        endpoints
    }

    pub(super) async fn dial(
        &mut self,
        config: Arc<ClientConfig>,
        of_spec: Vec<Endpoint>,
    ) -> Result<Connection, Trouble> {
        let (endpoint, stream) = Box::pin(self.shake_hands(config, of_spec)).await?;
        let exported = (stream.get_ref().1.export_keying_material([0; KEY_PROOF_BYTES], KEY_PROOF_LABEL, None))
            .map_err(|error| Trouble::Failed(format!("bind to the TLS session: {error}")))?;
        let client = NodeClient::new(over(stream).await?).max_decoding_message_size(MAX_UPDATE_BYTES);
        Ok(Connection { client, endpoint, exported })
    }

    /// For the few calls of the `Operator` service that a node may make.
    pub async fn dial_as_launcher(&mut self, of_spec: Vec<Endpoint>) -> Result<OperatorClient<Channel>, Trouble> {
        let config = self.with_certificate().map_err(|error| Trouble::Failed(format!("{error:#}")))?;
        let channel = over(self.shake_hands(config, of_spec).await?.1).await?;
        Ok(OperatorClient::new(channel).max_decoding_message_size(MAX_UPDATE_BYTES))
    }

    /// With one controller at a time, so that several do not multiply a storm.
    async fn shake_hands(
        &mut self,
        config: Arc<ClientConfig>,
        of_spec: Vec<Endpoint>,
    ) -> Result<(Endpoint, TlsStream<TcpStream>), Trouble> {
        let (endpoints, spread) = (self.endpoints(of_spec), self.identity.spread());
        let (mut tried, mut troubles) = (Vec::new(), Vec::new());
        let mut next = call_any(&endpoints, spread, &tried).await;
        loop {
            let Call { endpoint, address, tcp } = match next {
                Ok(call) => call,
                Err(trouble) => return Err(gather(troubles.into_iter().chain([trouble]))),
            };
            tried.push(address);
            let (patience, began) = (self.patience, Instant::now());
            let handshake = within(patience.alone(), async {
                let name = ServerName::try_from(CONTROLLER_NAME).map_err(io::Error::other)?;
                TlsConnector::from(config.clone()).connect(name, tcp).await
            });
            let another = async {
                tokio::time::sleep(patience.before_another()).await;
                let Ok(call) = call_any(&endpoints, spread, &tried).await else { return pending().await };
                call
            };
            let (outcome, another) = tokio::select! {
                biased;
                outcome = handshake => (outcome, None),
                call = another => (Err(io::ErrorKind::TimedOut.into()), Some(call)),
            };
            self.patience = Patience::after(began.elapsed());
            match outcome {
                Ok(stream) => return Ok((endpoint, stream)),
                Err(error) => troubles.push(explain(address, &error)),
            }
            next = if let Some(call) = another { Ok(call) } else { call_any(&endpoints, spread, &tried).await };
        }
    }
}

async fn over(stream: TlsStream<TcpStream>) -> Result<Channel, Trouble> {
    Channel::over(stream).await.map_err(|error| Trouble::Unreachable(format!("start HTTP/2: {error}")))
}

/// The first success of attempts that start one after another.
async fn race<T, F>(attempts: Vec<F>) -> Result<T, Trouble>
where
    T: Send + 'static,
    F: Future<Output = Result<T, Trouble>> + Send + 'static,
{
    let mut running = JoinSet::new();
    for (place, attempt) in (0..).zip(attempts) {
        running.spawn(async move {
            if place > 0 {
                tokio::time::sleep(STAGGER * place).await;
            }
            attempt.await
        });
    }
    let mut troubles = Vec::new();
    while let Some(finished) = running.join_next().await {
        match finished {
            Ok(Ok(winner)) => return Ok(winner),
            Ok(Err(trouble)) => troubles.push(trouble),
            Err(error) => troubles.push(Trouble::Unreachable(error.to_string())),
        }
    }
    Err(gather(troubles))
}

/// A wrong clock or a failing TPM says more than any number of addresses that did not answer.
fn gather(troubles: impl IntoIterator<Item = Trouble>) -> Trouble {
    let mut reasons = BTreeSet::new();
    for trouble in troubles {
        let Trouble::Unreachable(reason) = trouble else { return trouble };
        reasons.extend(Some(reason).filter(|reason| !reason.is_empty()));
    }
    Trouble::Unreachable(Vec::from_iter(reasons).join("; "))
}

async fn within<T>(deadline: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(deadline, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

async fn call_any(endpoints: &[Endpoint], spread: Spread, except: &[SocketAddr]) -> Result<Call, Trouble> {
    race(endpoints.iter().map(|endpoint| call(endpoint.clone(), spread, except.to_vec())).collect()).await
}

async fn call(endpoint: Endpoint, spread: Spread, except: Vec<SocketAddr>) -> Result<Call, Trouble> {
    let addresses = within(RESOLVE_DEADLINE, tokio::net::lookup_host(endpoint.to_string()))
        .await
        .map_err(|error| Trouble::Unreachable(format!("{endpoint}: {error}")))?;
    let addresses = spread.addresses(addresses.filter(|address| !except.contains(address)).collect());
    let connect = |address| async move {
        let tcp = within(CONNECT_DEADLINE, TcpStream::connect(address)).await;
        tcp.and_then(|tcp| tcp.set_nodelay(true).map(|()| (address, tcp))).map_err(|error| explain(address, &error))
    };
    let (address, tcp) = race(addresses.into_iter().map(connect).collect()).await?;
    Ok(Call { endpoint, address, tcp })
}

fn explain(address: SocketAddr, error: &io::Error) -> Trouble {
    let of_tls = error.get_ref().and_then(|inner| inner.downcast_ref());
    let Some(rustls::Error::InvalidCertificate(problem)) = of_tls else {
        return of_tls
            .and_then(fault_in)
            .map_or_else(|| Trouble::Unreachable(format!("{address}: {error}")), Trouble::Tpm);
    };
    let clock = |now: &UnixTime, verdict: &str, limit: &UnixTime| {
        let (now, limit) = (date(now), date(limit));
        Trouble::Clock(format!("this node's clock says {now}, and the controller's certificate {verdict} {limit}"))
    };
    match problem {
        CertificateError::ExpiredContext { time, not_after } => clock(time, "expired at", not_after),
        CertificateError::NotValidYetContext { time, not_before } => clock(time, "is valid only from", not_before),
        _ => Trouble::Unreachable(format!("{address} is not this cluster's controller: {error}")),
    }
}

fn date(time: &UnixTime) -> String {
    const END_OF_9999: u64 = 253_402_300_799;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs().min(END_OF_9999))).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_clock_is_named_with_both_times() {
        let day = |days: u64| UnixTime::since_unix_epoch(Duration::from_secs(days * 86_400));
        let problem = CertificateError::ExpiredContext { time: day(2), not_after: day(1) };
        let error = io::Error::other(rustls::Error::InvalidCertificate(problem));
        assert_eq!(
            explain(([127, 0, 0, 1], 1).into(), &error).to_string(),
            "this node's clock says 1970-01-03T00:00:00Z, and the controller's certificate expired at 1970-01-02T00:00:00Z"
        );
    }

    #[tokio::test]
    async fn an_address_that_never_answers_does_not_hold_up_the_next() {
        let attempt = |answers: bool| async move { if answers { Ok(2) } else { pending().await } };
        assert_eq!(race(vec![attempt(false), attempt(true)]).await, Ok(2));
    }
}
