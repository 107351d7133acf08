//! Every gRPC method and every HTTP route, called by every kind of caller.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use anyhow::{Context, Result};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_proto::{CONTROLLER_NAME, Channel};
use muster_tests::{
    command::Run,
    sandbox::{Cluster, Dashboard, RawNode, block_on, fetch, free_address},
};
use tonic::Code;

use crate::Remote;

const INVENTORY: &str = "nodes: {'n[1-2]': {}, head: {config: {launches: p}}}
pools: {p: {names: p1, name_from: claim, allow_from: anywhere}}";
const READERS: &str = "reader writer admin elevated local";
const WRITERS: &str = "writer admin elevated local";
const ADMINS: &str = "admin elevated local";
/// These ask for a token or a known key, and no certificate.
const ANYONE: &str = "stranger node head revoked launcher reader writer admin elevated removed";

/// Methods, and who gets past their check of the caller.
const METHODS: [(&str, &str, &str); 8] = [
    ("Node", "Enrol ChallengeTpm MoveKey Renew", ANYONE),
    ("Access", "Login FollowRoot", ANYONE),
    ("Node", "Session FetchParts PrepareJoin ClaimDomain GetFirstPasswords FetchAgent", "node head"),
    ("Operator", "GetStatus GetNode", "head launcher reader writer admin elevated local"),
    ("Operator", "Claim Release", "head launcher writer admin elevated local"),
    (
        "Operator",
        "GetSpec ExplainSpec GetFacts GetLog GetEvents GetHistory GetInventory Doctor Export \
         ExportKnownHosts GetSshLogin GetIdentity ListSecrets ListUsers ListOperators GetDrift GetRotation GetLeftovers Elevate",
        READERS,
    ),
    (
        "Operator",
        "Plan Apply GetUserData GetBakeUserData SetSecret RotateSecret Reset Admit Revoke RotateHostKeys UpgradeAgents LockUsers \
         Hold Unhold Run StartMaintenance CancelMaintenance",
        WRITERS,
    ),
    (
        "Operator",
        "GetSecret GetUserPasswords Snapshot ConfirmBackup AddOperator RemoveOperator RotateKeys GetBastionAccess",
        ADMINS,
    ),
];

/// Routes as the code spells them, and what each listener answers: the controller's port, its metrics, and the
/// dashboard with no token, a wrong one and the right one. The port answers 200 and no body where it has nothing.
const ROUTES: [(&str, [u16; 5]); 10] = [
    ("/v1/agent/{architecture}", [200, 404, 404, 404, 404]),
    ("/healthz", [200, 200, 404, 404, 404]),
    ("/metrics", [401, 200, 404, 404, 404]),
    ("/targets", [401, 404, 404, 404, 404]),
    ("/", [0, 404, 200, 200, 200]),
    ("/files/{name}", [0, 404, 200, 200, 200]),
    ("/api/overview/{seen}", [0, 404, 401, 401, 200]),
    ("/api/nodes/{name}", [0, 404, 401, 401, 200]),
    ("/api/nodes/{name}/log", [0, 404, 401, 401, 200]),
    ("/api/events", [0, 404, 401, 401, 200]),
];

fn sources(directory: &Path, found: &mut String) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() { sources(&path, found)? } else { found.push_str(&fs::read_to_string(path)?) }
    }
    Ok(())
}

fn source_text(directory: &str) -> Result<String> {
    let mut text = String::new();
    sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(directory), &mut text).map(|()| text)
}

fn listed_methods() -> impl Iterator<Item = (String, &'static str)> {
    METHODS.into_iter().flat_map(|(service, methods, callers)| {
        methods.split_whitespace().map(move |method| (format!("/muster.v1.{service}/{method}"), callers))
    })
}

#[test]
fn the_tables_lack_no_method_and_no_route() -> Result<()> {
    let (mut declared, mut service) = (BTreeSet::new(), String::new());
    for line in source_text("proto/proto")?.lines() {
        match line.trim().split([' ', '(']).collect::<Vec<_>>()[..] {
            ["service", name, ..] => service = name.into(),
            ["rpc", method, ..] => drop(declared.insert(format!("/muster.v1.{service}/{method}"))),
            _ => {}
        }
    }
    assert_eq!(declared, listed_methods().map(|(path, _)| path).collect());

    let code = source_text("controller/src")?.replace("{}{{architecture}}", "/v1/agent/{architecture}");
    let routed: BTreeSet<_> = code.split(".route(").skip(1).filter_map(|rest| rest.split('"').nth(1)).collect();
    assert_eq!(routed, ROUTES.iter().map(|(route, _)| *route).chain(["/muster.v1.Operator/{method}"]).collect());
    assert!([".nest(", ".route_service(", ".fallback("].iter().all(|way| !code.contains(way)), "list those routes too");
    Ok(())
}

fn operator(cluster: &Cluster, name: &str, options: &str) -> Result<RawNode> {
    Remote::invited(cluster, name, options)?;
    let file: serde_json::Value = serde_json::from_slice(&fs::read(cluster.path(format!("{name}.json")))?)?;
    let decode = |field: &str| BASE64_STANDARD.decode(file[field].as_str().unwrap_or_default());
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &decode("key")?)?;
    Ok(RawNode { key, certificate: Some(decode("certificate")?), ..RawNode::new(cluster, "n1")? })
}

async fn enrolled(cluster: &Cluster, name: &str) -> Result<RawNode> {
    let mut node = RawNode::new(cluster, name)?;
    node.enrol().await.map(|_| node)
}

/// The message is empty, so a call that gets through does no harm.
async fn gets_through(channel: Channel, path: &str) -> Result<bool> {
    let mut client = tonic::client::Grpc::new(channel);
    let codec = tonic_prost::ProstCodec::<(), ()>::default();
    let reply = async {
        client.ready().await.map_err(|error| tonic::Status::unknown(error.to_string()))?;
        client.server_streaming(tonic::Request::new(()), path.parse().unwrap_or_else(|_| unreachable!()), codec).await
    };
    let Err(status) = reply.await else { return Ok(true) };
    Ok(match status.code() {
        Code::InvalidArgument | Code::NotFound => true,
        Code::PermissionDenied => [
            "the proof of the key",
            "claim is not valid",
            "joins the directory",
            "is not a server",
            "may use only the names",
            "no reboot or patch is under way",
        ]
        .iter()
        .any(|later| status.message().contains(later)),
        _ => false,
    })
}

#[test]
fn each_method_admits_exactly_its_callers() -> Result<()> {
    let (cluster, other) = (Cluster::new(INVENTORY)?, Cluster::new(INVENTORY)?);
    let _daemons = (cluster.serve()?, other.serve()?);
    block_on(async {
        // Operators are called as a node is, and the stranger from elsewhere as an admin is.
        let foreign =
            RawNode { settings: RawNode::new(&cluster, "n1")?.settings, ..operator(&other, "admin", "--role admin")? };
        let callers = [
            ("stranger", Some(RawNode::new(&cluster, "n1")?)),
            ("foreign", Some(foreign)),
            ("node", Some(enrolled(&cluster, "n1").await?)),
            ("head", Some(enrolled(&cluster, "head").await?)),
            ("revoked", Some(enrolled(&cluster, "n2").await?)),
            ("launcher", Some(operator(&cluster, "launcher", "--role launcher --pool p")?)),
            ("reader", Some(operator(&cluster, "n1", "--may-elevate-to admin")?)),
            ("writer", Some(operator(&cluster, "writer", "--role writer")?)),
            ("admin", Some(operator(&cluster, "admin", "--role admin")?)),
            ("elevated", Some(operator(&cluster, "elevated", "--may-elevate-to admin")?)),
            ("removed", Some(operator(&cluster, "removed", "--role admin")?)),
            ("local", None),
        ];
        cluster.ok("revoke n2")?;
        cluster.ok("operator remove removed")?;
        for (path, expected) in listed_methods() {
            let mut admitted = Vec::new();
            // An empty Elevate ends the elevation.
            Remote { cluster: &cluster, name: "elevated" }.ok("elevate --reason test")?;
            for (kind, caller) in &callers {
                let channel = match caller {
                    Some(caller) => caller.connect().await.map(|(channel, _)| channel).ok(),
                    None => Channel::over(tokio::net::UnixStream::connect(cluster.path("state/operator.sock")).await?)
                        .await
                        .ok(),
                };
                if let Some(channel) = channel
                    && gets_through(channel, &path).await?
                {
                    admitted.push(*kind);
                }
            }
            assert_eq!(admitted.join(" "), expected, "{path}");
        }
        Ok(())
    })
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

/// The status, or 0 where there is no body.
fn ask_the_port(cluster: &Cluster, caller: &RawNode, path: &str) -> Result<u16> {
    fs::write(cluster.path("root.pem"), pem("CERTIFICATE", &BASE64_STANDARD.decode(&caller.settings.roots[0])?))?;
    let mut curl = Command::new("curl");
    curl.current_dir(cluster.path("")).args(["-sS", "--noproxy", "*", "--cacert", "root.pem", "-o", "/dev/null"]);
    if let Some(certificate) = &caller.certificate {
        fs::write(
            cluster.path("own.pem"),
            pem("CERTIFICATE", certificate) + &pem("PRIVATE KEY", caller.key.to_pkcs8v1()?.as_ref()),
        )?;
        curl.args(["--cert", "own.pem"]);
    }
    curl.args(["-w", "%{http_code} %{size_download}", "--connect-to", &format!("::{}", cluster.address)]);
    let answer = curl.arg(format!("https://{CONTROLLER_NAME}{path}")).text()?;
    let (status, size) = answer.split_once(' ').context("curl wrote no status")?;
    Ok(if size == "0" { 0 } else { status.parse()? })
}

#[test]
#[ignore = "needs curl: run make test as root"]
fn each_route_answers_only_where_and_to_whom_it_should() -> Result<()> {
    let (cluster, metrics) = (Cluster::new(INVENTORY)?, free_address());
    let _daemon = cluster.serve_with(&format!("--metrics {metrics}"))?;
    let _agent = cluster.machine("n1")?.start()?;
    cluster.wait("n1")?;
    let dashboard = Dashboard::start(&cluster)?;
    let callers = [
        RawNode::new(&cluster, "n2")?,
        block_on(enrolled(&cluster, "n2"))?,
        operator(&cluster, "admin", "--role admin")?,
    ];
    for (route, expected) in ROUTES {
        let name = if route.starts_with("/files") { "main.js" } else { "n1" };
        let path =
            route.replace("{architecture}", std::env::consts::ARCH).replace("{name}", name).replace("{seen}", "0");
        let get = |address, token: &str| {
            let header = if token.is_empty() { String::new() } else { format!("Authorization: Bearer {token}\r\n") };
            fetch(address, &format!("GET {path}"), &header, "").map(|(status, _)| status)
        };
        let ui = dashboard.address;
        for caller in &callers {
            let port = ask_the_port(&cluster, caller, &path)?;
            assert_eq!(
                [port, get(metrics, "")?, get(ui, "")?, get(ui, "00")?, get(ui, &dashboard.token)?],
                expected,
                "{route}"
            );
        }
        let authorised = format!("Authorization: Bearer {}\r\n", dashboard.token);
        assert!(
            [404, 405].contains(&fetch(ui, &format!("POST {path}"), &authorised, "")?.0),
            "{route} is not read-only"
        );
    }
    assert_eq!(fetch(dashboard.address, "GET /files/..%2fCargo.toml", "", "")?.0, 404);
    Ok(())
}

#[test]
#[ignore = "needs curl: run make test as root"]
fn the_metrics_token_opens_metrics_and_targets_until_it_is_rotated() -> Result<()> {
    let cluster = Cluster::new("nodes: {n1: {roles: [muster/prometheus], ip: 10.0.0.1}, n2: {}}")?;
    let _daemon = cluster.serve()?;
    let root = BASE64_STANDARD.decode(&RawNode::new(&cluster, "n1")?.settings.roots[0])?;
    fs::write(cluster.path("root.pem"), pem("CERTIFICATE", &root))?;
    let get = |token: &str, path: &str| {
        let mut curl = Command::new("curl");
        curl.current_dir(cluster.path("")).args([
            "-sS",
            "--noproxy",
            "*",
            "--cacert",
            "root.pem",
            "-w",
            "%{http_code}",
        ]);
        curl.args(["--oauth2-bearer", token.trim(), "--connect-to", &format!("::{}", cluster.address)]);
        curl.arg(format!("https://{CONTROLLER_NAME}{path}")).text()
    };
    let token = cluster.ok("secret get metrics_token")?;
    assert!(get(&token, "/metrics")?.contains("muster_nodes_online 0"));
    let targets = get(&token, "/targets?nodes=@muster/monitored&port=9200")?;
    assert!(targets.contains("10.0.0.1:9200") && !targets.contains("n2"), "{targets}");
    for path in ["/targets?nodes=@none", "/targets?port=0"] {
        assert!(get(&token, path)?.ends_with("400"));
    }
    assert!(get(&token[..8], "/metrics")?.ends_with("401"));
    cluster.ok("secret rotate metrics_token")?;
    assert!(get(&token, "/metrics")?.ends_with("401"));
    Ok(())
}
