//! Reaches the `Operator` service: in this process, through a daemon's socket, over SSH, or over mutual TLS.

pub mod credentials;
pub mod watch;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail};
use muster_proto::{Channel, Endpoint, v1::operator_client::OperatorClient};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tonic::{Request, Response, Status, service::interceptor::InterceptedService};

use crate::{
    agents::Agents,
    api::{MAX_OPERATOR_BYTES, SSH_USER_HEADER, Services, USER_HEADER, serve_local_operator},
    audit, console,
    core::Core,
    failure::{bad_input, from_status},
    ssh::Ssh,
    state::{Lock, Reached, StateDir, reach},
};

/// The relay's first line. What comes before it is from a login script.
const GREETING: &[u8] = b"muster relay 1\n";
/// A call may take long, but a controller that lives answers pings meanwhile.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// For the login, and then for the lock at the other end.
const RELAY_TIMEOUT: Duration = Duration::from_secs(100);

pub type Client = OperatorClient<InterceptedService<Channel, Introduction>>;
type Introduction = fn(Request<()>) -> Result<Request<()>, Status>;

/// Where the global options point.
#[derive(Clone)]
pub struct Target {
    pub state: StateDir,
    controller: Option<String>,
}

trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub struct Connection {
    pub client: Client,
    transport: Transport,
}

/// What must live as long as the stream to the service.
enum Transport {
    Socket,
    InProcess(Arc<Core>, Lock),
    Ssh(tokio::process::Child, Box<Ssh>),
}

impl Target {
    pub fn new(state: Option<&Path>, controller: Option<&str>) -> Self {
        Self { state: StateDir::locate(state), controller: controller.filter(|url| !url.is_empty()).map(Into::into) }
    }

    pub fn is_remote(&self) -> bool {
        self.controller.is_some()
    }

    /// `--controller`, unless that is reached over SSH.
    pub fn address(&self) -> Result<Option<Endpoint>> {
        let address = self.controller.as_ref().filter(|text| !text.starts_with("ssh://"));
        address.map(|text| text.parse().map_err(|error| bad_input(format!("--controller: {error}")))).transpose()
    }

    pub fn local(&self, command: &str) -> Result<&StateDir> {
        if self.is_remote() {
            bail!(bad_input(format!("`muster {command}` works on this machine's state; leave out --controller")));
        }
        Ok(&self.state)
    }

    /// One call with one reply.
    pub async fn call<T>(&self, call: impl AsyncFnOnce(&mut Client) -> Result<Response<T>, Status>) -> Result<T> {
        self.with(async |client| Ok(call(client).await?.into_inner())).await
    }

    /// Without a daemon, this holds the state's lock until `work` ends.
    pub async fn with<T>(&self, work: impl AsyncFnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let mut connection = self.connect().await?;
        let result = work(&mut connection.client).await;
        connection.close(result).await
    }

    pub async fn connect(&self) -> Result<Connection> {
        let (io, transport) = self.open().await?;
        let introduction: Introduction = match transport {
            Transport::Ssh(..) => |request| introduce(request, SSH_USER_HEADER, &audit::user_at_host()),
            _ => |request| introduce(request, USER_HEADER, &audit::local_user()),
        };
        let channel = match transport {
            Transport::InProcess(..) => Channel::over(io).await?,
            _ => Channel::with_keepalive(io, PING_INTERVAL, PING_TIMEOUT).await?,
        };
        let client = Client::new(InterceptedService::new(channel, introduction));
        Ok(Connection { client: client.max_decoding_message_size(MAX_OPERATOR_BYTES), transport })
    }

    async fn open(&self) -> Result<(Box<dyn Io>, Transport)> {
        if let Some(address) = self.address()? {
            return Ok((Box::new(credentials::connect(&address).await?), Transport::Socket));
        }
        if let Some(url) = &self.controller {
            let (ssh, command) = Ssh::for_url(url, &self.state).await?;
            let mut child = ssh.spawn(&command)?;
            let pipes = child.stdout.take().zip(child.stdin.take()).ok_or_else(|| anyhow!("ssh has no pipes"))?;
            let mut reader = BufReader::new(pipes.0);
            let (mut line, deadline) = (Vec::new(), Instant::now() + RELAY_TIMEOUT);
            while !line.ends_with(GREETING) {
                line.clear();
                let read = tokio::time::timeout_at(deadline.into(), reader.read_until(b'\n', &mut line)).await;
                if read.ok().with_context(|| format!("{url} did not start `muster` in time"))?? == 0 {
                    drop(pipes.1);
                    ssh.judge(child.wait_with_output().await?)?;
                    bail!("{url} did not start `muster`");
                }
            }
            return Ok((Box::new(tokio::io::join(reader, pipes.1)), Transport::Ssh(child, Box::new(ssh))));
        }
        Ok(match reach(&self.state).await? {
            Reached::Daemon(socket) => (Box::new(socket), Transport::Socket),
            Reached::Files(lock) => {
                let core = Core::open(self.state.path()).await?;
                let (near, far) = tokio::io::duplex(1 << 16);
                tokio::spawn(serve_local_operator(Services::new(core.clone(), Agents::new(None)), far));
                (Box::new(near), Transport::InProcess(core, lock))
            }
        })
    }
}

fn introduce(mut request: Request<()>, header: &'static str, user: &str) -> Result<Request<()>, Status> {
    if let Ok(user) = user.parse() {
        request.metadata_mut().insert(header, user);
    }
    Ok(request)
}

impl Connection {
    /// Returns the result of the work that it was for, with the best account of a failure.
    pub async fn close<T>(self, result: Result<T>) -> Result<T> {
        let result = result.map_err(|error| error.downcast().map_or_else(|error| error, from_status));
        drop(self.client);
        let failure = self.transport.close(result.is_err()).await;
        result.map_err(|error| failure.unwrap_or(error))
    }
}

impl Transport {
    /// Returns what ssh has to say, if it is the reason that a call failed.
    async fn close(self, has_failed: bool) -> Option<anyhow::Error> {
        match self {
            Self::Socket => None,
            Self::InProcess(core, _lock) => {
                core.close().await;
                None
            }
            Self::Ssh(child, ssh) if has_failed => {
                let ended = tokio::time::timeout(Duration::from_secs(2), child.wait_with_output()).await;
                ssh.judge(ended.ok()?.ok()?).err()
            }
            Self::Ssh(..) => None,
        }
    }
}

pub async fn relay(target: &Target) -> Result<()> {
    let (mut io, transport) = target.open().await?;
    console::print(GREETING)?;
    let (mut from_service, mut to_service) = tokio::io::split(&mut io);
    let (mut stdin, mut stdout) = (tokio::io::stdin(), tokio::io::stdout());
    tokio::select! {
        _ = tokio::io::copy(&mut stdin, &mut to_service) => {}
        _ = tokio::io::copy(&mut from_service, &mut stdout) => {}
    }
    transport.close(false).await;
    Ok(())
}
