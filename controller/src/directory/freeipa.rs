//! Adds and disables hosts in FreeIPA, through its JSON-RPC interface.

use std::{sync::Arc, time::UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{HeaderMap, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use muster_inventory::Joinable;
use muster_proto::{DnsName, Secret, plain_text};
use rustls::ClientConfig;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{
    Computer, foreign,
    network::{self, CALL_TIMEOUT},
    refusal::Refusal,
};

/// That of FreeIPA 4.4. Later servers answer as it would.
const API_VERSION: &str = "2.213";
const MAX_REPLY_BYTES: usize = 4 << 20;

pub struct FreeIpa {
    server: DnsName,
    user: String,
    tls: Arc<ClientConfig>,
    cookie: Secret<String>,
    /// The server's clock at its last reply.
    pub time_ms: Option<i64>,
}

#[derive(Deserialize)]
struct Reply {
    #[serde(default)]
    result: Value,
    error: Option<Fault>,
}

#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{}", plain_text(.message, 300))]
struct Fault {
    name: String,
    message: String,
}

fn is_fault(error: &anyhow::Error, name: &str) -> bool {
    error.downcast_ref::<Fault>().is_some_and(|fault| fault.name == name)
}

fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

impl FreeIpa {
    pub async fn open(server: &DnsName, join: &Joinable, password: &Secret<String>) -> Result<Self> {
        let (user, tls) = (join.account.user.to_string(), network::tls(join.ca.as_deref())?);
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("user", &user), ("password", password.expose())])
            .finish();
        let mut ipa = Self { server: server.clone(), user, tls, cookie: Secret::new(String::new()), time_ms: None };
        let response = ipa.post("login_password", "application/x-www-form-urlencoded", form).await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(reason) = header_text(response.headers(), "x-ipa-rejection-reason")
        {
            let page = String::from_utf8_lossy(response.body());
            let said = page.find("kinit: ").and_then(|start| page[start..].split(['<', '\n']).next()).unwrap_or(reason);
            return Err(match Refusal::of_freeipa(reason, &page) {
                Some(refusal) => refusal.error(server, &join.account, said),
                None => anyhow!("{server} could not log {} in: {}", ipa.user, plain_text(said, 300)),
            });
        }
        ensure!(response.status().is_success(), "log in to {server}: {}", response.status());
        let cookies = response.headers().get_all(header::SET_COOKIE).iter();
        let mut cookies = cookies.filter_map(|cookie| cookie.to_str().ok()?.split(';').next());
        let cookie = cookies.rfind(|cookie| cookie.starts_with("ipa_session="));
        ipa.cookie = Secret::new(cookie.with_context(|| format!("{server} opened no session"))?.to_owned());
        Ok(ipa)
    }

    pub async fn prepare(&mut self, computer: &Computer, one_time_password: &str) -> Result<()> {
        let Computer { fqdn, mark, .. } = computer;
        let Some(host) = self.show(fqdn).await? else {
            // `force`, because the node registers itself in DNS only once it has enrolled.
            let options = json!({"description": mark, "userpassword": one_time_password, "force": true});
            return self.call("host_add", fqdn, options).await.map(drop);
        };
        if !bears(&host, mark) {
            return Err(foreign(&format!("the host {fqdn}")));
        }
        // An enrolled host takes no password.
        self.remove_keys(fqdn, &host).await?;
        self.call("host_mod", fqdn, json!({"userpassword": one_time_password})).await.map(drop)
    }

    pub async fn disable(&mut self, computer: &Computer) -> Result<()> {
        let Computer { fqdn, mark, .. } = computer;
        let Some(host) = self.show(fqdn).await?.filter(|host| bears(host, mark)) else { return Ok(()) };
        self.remove_keys(fqdn, &host).await?;
        // `host_disable` leaves an unused one-time password working.
        if host["has_password"] == true {
            self.call("host_mod", fqdn, json!({"random": true})).await?;
        }
        Ok(())
    }

    async fn show(&mut self, fqdn: &str) -> Result<Option<Value>> {
        match self.call("host_show", fqdn, json!({})).await {
            Err(error) if is_fault(&error, "NotFound") => Ok(None),
            shown => Ok(Some(shown?["result"].clone())),
        }
    }

    async fn remove_keys(&mut self, fqdn: &str, host: &Value) -> Result<()> {
        if host["has_keytab"] == false {
            return Ok(());
        }
        match self.call("host_disable", fqdn, json!({})).await {
            Err(error) if !is_fault(&error, "AlreadyInactive") => Err(error),
            _ => Ok(()),
        }
    }

    async fn call(&mut self, method: &str, fqdn: &str, mut options: Value) -> Result<Value> {
        options["version"] = API_VERSION.into();
        let request = json!({"method": method, "params": [[fqdn], options], "id": 0});
        let response = self.post("json", "application/json", request.to_string()).await?;
        let operation = format!("{method} {fqdn} on {}", self.server);
        ensure!(response.status().is_success(), "{operation}: {}", response.status());
        let reply: Reply =
            serde_json::from_slice(response.body()).map_err(|_| anyhow!("{operation}: the reply is not FreeIPA's"))?;
        match reply.error {
            None => Ok(reply.result),
            Some(fault) if fault.name == "ACIError" => bail!("rights: {} may not {operation}: {fault}", self.user),
            Some(fault) => Err(anyhow!(fault).context(operation)),
        }
    }

    async fn post(&mut self, path: &str, content_type: &str, body: String) -> Result<Response<Bytes>> {
        let server = &self.server;
        let mut request = Request::post(format!("/ipa/session/{path}"))
            .header(header::HOST, server.as_str())
            // The server turns away a request that names no page of its own.
            .header(header::REFERER, format!("https://{server}/ipa"))
            .header(header::CONTENT_TYPE, content_type);
        if !self.cookie.expose().is_empty() {
            request = request.header(header::COOKIE, self.cookie.expose());
        }
        let exchange = async {
            let stream = network::connect(server, 443).await?;
            let stream = TlsConnector::from(self.tls.clone()).connect(server.to_string().try_into()?, stream).await;
            let stream = stream.map_err(|error| network::handshake_error(server, error))?;
            let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            let sent = sender.send_request(request.body(body)?).await;
            let (head, body) = sent.with_context(|| format!("reachability: {server} did not answer"))?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await;
            let body = body.map_err(|error| anyhow!("read the reply of {server}: {error}"))?;
            anyhow::Ok(Response::from_parts(head, body.to_bytes()))
        };
        let response =
            timeout(CALL_TIMEOUT, exchange).await.map_err(|_| anyhow!("reachability: {server} did not answer"))??;
        let date = header_text(response.headers(), "date").and_then(|date| httpdate::parse_http_date(date).ok());
        self.time_ms = date.and_then(|date| date.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok());
        Ok(response)
    }
}

/// A single value comes as a list of one or as itself, by the server's version.
fn bears(host: &Value, mark: &str) -> bool {
    let description = &host["description"];
    description.as_str().or(description[0].as_str()).is_some_and(|text| text.contains(mark))
}
