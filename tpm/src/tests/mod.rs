//! Tests against swtpm, with tpm2-tools as the administrator, and against claims and quotes that software made up.

mod endorsement;
mod event_logs;
mod faults;
mod forged;
mod keys;
mod quotes;
mod swtpm;

use std::fmt::Debug;

use crate::Invalid;

const SECRET: [u8; 32] = [7; 32];
const NONCE: &[u8] = &[9; 32];

#[track_caller]
fn assert_refused<T: Debug>(outcome: Result<T, Invalid>, reason: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
}
