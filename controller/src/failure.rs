//! The failures that callers tell apart from the rest, and how they travel over gRPC.

pub use muster_inventory::{bad_input, is_bad_input};
use tonic::{Code, Response, Status};

/// The request is understood and denied, until an operator changes something.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

#[derive(Debug, thiserror::Error)]
#[error("the controller does not answer: it may be frozen or cut off, and may yet do what it was asked")]
pub struct Silence;

pub fn refusal(message: impl Into<String>) -> anyhow::Error {
    Refusal(message.into()).into()
}

/// Trying again would get the same answer.
pub fn is_final(error: &anyhow::Error) -> bool {
    is_bad_input(error) || error.is::<Refusal>()
}

pub fn to_status(error: anyhow::Error) -> Status {
    match error.downcast::<Status>() {
        Ok(status) => status,
        Err(error) if is_bad_input(&error) => Status::invalid_argument(format!("{error:#}")),
        Err(error) if error.is::<Refusal>() => Status::permission_denied(format!("{error:#}")),
        Err(error) => Status::unavailable(format!("{error:#}")),
    }
}

pub fn reply<T>(result: anyhow::Result<T>) -> Result<Response<T>, Status> {
    result.map(Response::new).map_err(to_status)
}

pub fn from_status(status: Status) -> anyhow::Error {
    let mut causes = std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
    if causes.any(|cause| cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_timeout)) {
        return Silence.into();
    }
    match status.code() {
        Code::InvalidArgument => bad_input(status.message()),
        Code::PermissionDenied | Code::Unauthenticated => refusal(status.message()),
        Code::Unavailable => anyhow::anyhow!("{}", status.message()),
        _ => anyhow::anyhow!("the call to the controller failed: {}", status.message()),
    }
}
