//! The settings file that user data leaves on a machine. Launched machines keep it for ever, so it only gains fields.

use serde::{Deserialize, Serialize};

use crate::{Endpoint, NodeName, Secret};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bootstrap {
    pub version: u32,
    pub cluster: NodeName,
    /// The node or pool that the token was made for.
    pub name: NodeName,
    pub controllers: Vec<Endpoint>,
    pub token: Secret<String>,
    /// X.509 certificates, in DER, in base64.
    pub roots: Vec<String>,
}

impl Bootstrap {
    pub const VERSION: u32 = 1;
    /// The `path` of the entry in user data's `write_files` whose `content` is these settings, as JSON.
    pub const PATH: &str = "/etc/muster/bootstrap.json";
    /// Other files that user data writes.
    pub const FIRST_BOOT_KEY: &str = "/etc/muster/first-boot-key";
    pub const UNIT: &str = "/etc/systemd/system/muster-agent.service";
}
