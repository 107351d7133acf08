//! The controller's data, with no I/O: what the store keeps, what a commit causes, and the snapshot that all share.

mod effect;
mod enrolment;
mod hosted_directory;
mod refusal;
mod rollout;
mod rows;
pub mod selection;
mod snapshot;
mod tpm;

pub use effect::Effect;
pub use enrolment::{Denial, Enrolment, Online};
pub use hosted_directory::{AccountRow, DirectoryRow, Domain};
pub use refusal::{Reason, RefusalRow};
pub use rollout::{Baseline, Job, Phase, RolloutKind, RolloutRow, Task, Turn};
pub use rows::{ClusterRow, GenerationRow, HoldRow, HostKeyRow, Move, NodeRow, PackedReport, ReportRow};
pub use snapshot::{ReadInventory, Snapshot, StoredState};
pub use tpm::{ProvenTpm, TpmDenial};
