//! Arguments that several commands take.

use clap::Args;
use muster_proto::v1::Selection;

#[derive(Args)]
pub struct SomeNodes {
    /// Nodesets, pools or @role [default: all]
    nodes: Vec<String>,
}

#[derive(Args)]
pub struct NamedNodes {
    /// Nodesets, pools or @role
    #[arg(required = true)]
    nodes: Vec<String>,
}

impl SomeNodes {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }
}

impl From<SomeNodes> for Selection {
    fn from(arguments: SomeNodes) -> Self {
        Self { sets: arguments.nodes, is_single: false }
    }
}

impl From<NamedNodes> for Selection {
    fn from(arguments: NamedNodes) -> Self {
        Self { sets: arguments.nodes, is_single: false }
    }
}

pub fn duration(text: &str) -> Result<std::time::Duration, String> {
    match text {
        "0" | "0s" => Ok(std::time::Duration::ZERO),
        _ => muster_inventory::parse_duration(text).ok_or_else(|| "write a duration such as 90s, 15m or 7d".into()),
    }
}
