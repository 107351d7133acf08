//! Generates the gRPC code with a compiler written in Rust, so that a build needs no `protoc`.

/// The commands print these as JSON.
const PRINTED_MESSAGES: &str = "Facts Os Disk Interface MountedFilesystem Gpu InfinibandPort Cloud StepReport \
    ApplyReply Exposure ClusterStatus NodeStatus PoolStatus NodeDetail SecretList SecretInfo Outcome \
    Rollout History Generation PlanReply PlanGroup Difference Origin AgentRollout AgentProgram AgentOffer \
    RootCause Span Event Checkup Finding Log LogLine OperatorList OperatorInfo UserList UserInfo LockedUsers \
    NodeHold MaintenanceReport Maintenance MaintenanceReply Drift RepairGroup DueGroup CommandOutput \
    Rotation Leftovers";

/// An operator's machine stores these as JSON, so their fields keep their names.
const STORED_MESSAGES: [&str; 2] = ["BastionAccess", "BastionNode"];

const PRINTED_FIELDS: [(&str, &str); 11] = [
    ("Rotation.stage", r#"#[serde(serialize_with = "crate::rotation::stage_word")]"#),
    ("Span.state", r#"#[serde(serialize_with = "crate::report::step_state_word")]"#),
    ("StepReport.state", r#"#[serde(serialize_with = "crate::report::step_state_word")]"#),
    ("NodeStatus.state", r#"#[serde(serialize_with = "crate::report::node_state_word")]"#),
    ("MaintenanceReport.stage", r#"#[serde(serialize_with = "crate::operations::stage_word")]"#),
    ("CommandOutput.outcome", r#"#[serde(serialize_with = "crate::operations::outcome_word")]"#),
    ("MaintenanceReport.boot_id", "#[serde(skip)]"),
    ("MaintenanceReport.undo", "#[serde(skip)]"),
    ("MaintenanceReport.attempt", "#[serde(skip)]"),
    ("ClusterStatus.version", "#[serde(skip)]"),
    ("NodeDetail.status", "#[serde(flatten)]"),
];

/// These carry secrets. `redacted.rs` gives them their `Debug`.
const SECRET_MESSAGES: [&str; 13] = [
    "BastionAccess",
    "DomainGrant",
    "FirstPassword",
    "Part",
    "LoginRequest",
    "Invitation",
    "EnrolRequest",
    "Assignment",
    "HostKey",
    "JoinTicket",
    "UserData",
    "SecretValue",
    "SnapshotChunk",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files =
        protox::compile(["muster/v1/node.proto", "muster/v1/operator.proto", "muster/v1/peers.proto"], ["proto"])?;
    let path = |message: &str| format!(".muster.v1.{message}");
    let mut builder = tonic_prost_build::configure()
        .build_transport(false)
        .codec_path("crate::codec::Frugal")
        .btree_map(".")
        .bytes(path("Part.data"))
        .skip_debug(SECRET_MESSAGES.map(path));
    for message in PRINTED_MESSAGES.split_whitespace() {
        builder = builder.message_attribute(path(message), "#[derive(serde::Serialize)]");
    }
    for message in STORED_MESSAGES {
        builder = builder.message_attribute(path(message), "#[derive(serde::Serialize, serde::Deserialize)]");
    }
    for (field, attribute) in PRINTED_FIELDS {
        builder = builder.field_attribute(path(field), attribute);
    }
    Ok(builder.compile_fds(files)?)
}
