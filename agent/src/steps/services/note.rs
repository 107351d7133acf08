//! What is remembered of a unit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    /// How the unit stood before Muster first saw it.
    pub active: bool,
    pub enabled: bool,
    /// Whether Muster took away a mask in `/etc`.
    pub masked: bool,
    /// Its own name, since disabling a unit takes its aliases away.
    pub id: Option<String>,
    /// The sockets, timers and paths that are kept down with it, and whether each was active.
    pub triggers: BTreeMap<String, bool>,
    /// The boot in which a unit that runs once did so.
    pub ran: Option<String>,
}
