//! Completes each update with its parts.

use muster_proto::{
    Channel,
    parts::{Blob, Digest, Parts, Unpacker},
    v1::{FetchPartsRequest, Update, node_client::NodeClient},
};

use super::Trouble;

const CALL: &str = "fetch the spec";

/// Brings `held` up to date, and returns the update with all of its parts.
pub(super) async fn complete(
    update: Box<Update>,
    held: &mut Parts,
    known: fn(&Digest) -> Option<Blob>,
    client: &mut NodeClient<Channel>,
) -> Result<(Box<Update>, Parts), Trouble> {
    // An older controller's. It may still offer its own agent.
    if update.assignment_digest.is_empty() {
        return Ok((update, Parts::default()));
    }
    let (mut unpacker, mut unpacked, mut left) = (Unpacker::new(held, known), Ok(()), update.parts_to_fetch);
    if left > 0 {
        let trouble = |status| Trouble::from_status(CALL, &status);
        let mut chunks = client.fetch_parts(FetchPartsRequest {}).await.map_err(trouble)?.into_inner();
        while left > 0 && unpacked.is_ok() {
            let chunk = chunks.message().await.map_err(trouble)?;
            let chunk = chunk.ok_or_else(|| Trouble::Unreachable(format!("{CALL}: it was cut short")))?;
            left -= u32::from(!chunk.continues);
            unpacked = unpacker.add(chunk);
        }
        // To drop the call before its end would reset it, which the controller may take for a fault.
        if unpacked.is_ok() {
            chunks.message().await.map_err(trouble)?;
        }
    }
    match unpacked.and_then(|()| unpacker.finish(*update)) {
        Ok(update) => Ok((update.into(), held.clone())),
        Err(error) => {
            *held = Parts::default();
            Err(Trouble::Failed(format!("{error}, so the whole spec is fetched again")))
        }
    }
}
