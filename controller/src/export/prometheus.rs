//! Targets for Prometheus's `file_sd_configs`.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{Host, Listing};

const NODE_EXPORTER_PORT: u32 = 9100;

pub fn targets(listing: &Listing<'_>, port: Option<u32>) -> Value {
    let port = port.unwrap_or(NODE_EXPORTER_PORT);
    let group = |host: &Host<'_>| {
        let target = match host.inner_address() {
            Some(IpAddr::V4(address)) => format!("{address}:{port}"),
            Some(IpAddr::V6(address)) => format!("[{address}]:{port}"),
            None => format!("{}:{port}", host.fqdn),
        };
        // With a comma at each end, `.*,gpu,.*` matches a role wherever it stands.
        let roles: String = host.node.roles().iter().map(|role| format!("{role},")).collect();
        let mut labels =
            json!({"cluster": listing.inventory.cluster, "node": host.name(), "roles": format!(",{roles}")});
        if let Some(pool) = &host.node.pool {
            labels["pool"] = pool.name.as_str().into();
        }
        json!({"targets": [target], "labels": labels})
    };
    listing.hosts.iter().map(group).collect()
}
