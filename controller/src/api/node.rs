//! The `Node` service. A caller's name comes from its certificate or its token, never from what it says.

use std::{pin::Pin, sync::Arc, time::Duration};

use muster_proto::v1::{
    AgentChunk, AgentMessage, AgentOffer, ControllerMessage, Credential, DomainClaim, DomainGrant, EnrolRequest,
    FetchPartsRequest, FirstPasswords, JoinTicket, MoveKeyRequest, Part, PrepareJoinRequest, RenewRequest,
    TpmChallenge, TpmClaim, UserNames, node_server::Node,
};
use tokio::sync::mpsc;
use tokio_stream::{Stream, StreamExt, wrappers::ReceiverStream};
use tonic::{Request, Response, Status, Streaming};

use super::{complaints::complain, peer::Peer};
use crate::{
    agents::Agents,
    clock,
    failure::{is_final, reply, to_status},
    identity::Holder,
    nodes::{self, Caller, Nodes, Session, pace, tpm},
};

pub struct NodeApi(pub Arc<Nodes>, pub Arc<Agents>);

const CHUNK_BYTES: usize = 64 << 10;

const NO_CERTIFICATE: &str = "this call needs a node's current certificate";

fn holder<T>(request: &Request<T>) -> Result<Caller, Status> {
    let peer = Peer::of(request)?;
    let Some(Holder::Node(certificate)) = &peer.holder else { return Err(Status::unauthenticated(NO_CERTIFICATE)) };
    Ok(Caller { certificate: certificate.clone(), address: peer.address, challenge: peer.challenge })
}

/// A connection can outlive the certificate that opened it.
fn caller<T>(request: &Request<T>) -> Result<Caller, Status> {
    let caller = Some(holder(request)?).filter(|caller| caller.certificate.expires_at >= clock::now());
    caller.ok_or_else(|| Status::unauthenticated(NO_CERTIFICATE))
}

impl NodeApi {
    async fn paced(&self, caller: Caller, cost: Duration) -> Caller {
        self.0.pay(&caller, cost).await;
        caller
    }
}

#[tonic::async_trait]
impl Node for NodeApi {
    async fn enrol(&self, request: Request<EnrolRequest>) -> Result<Response<Credential>, Status> {
        let peer = Peer::of(&request)?;
        let (key, source) = (peer.proven_key(request.get_ref().proof.as_ref())?, peer.address);
        let offer =
            tpm::offer(&self.0.core, request.get_ref().tpm.clone(), &key, &peer.challenge).map_err(to_status)?;
        reply(nodes::enrol(&self.0, request.into_inner(), key, offer, source).await)
    }

    async fn challenge_tpm(&self, request: Request<TpmClaim>) -> Result<Response<TpmChallenge>, Status> {
        let session = Peer::of(&request)?.challenge;
        reply(tpm::challenge(&self.0.core, request.into_inner(), &session))
    }

    async fn move_key(&self, request: Request<MoveKeyRequest>) -> Result<Response<Credential>, Status> {
        let (peer, MoveKeyRequest { name, old_proof, new_proof, tpm }) = (Peer::of(&request)?, request.get_ref());
        let keys = [peer.proven_key(old_proof.as_ref())?, peer.proven_key(new_proof.as_ref())?];
        let offer = tpm::offer(&self.0.core, tpm.clone(), &keys[1], &peer.challenge).map_err(to_status)?;
        reply(tpm::move_key(&self.0, name, keys, offer, peer.address).await)
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Result<Response<Credential>, Status> {
        let key = Peer::of(&request)?.proven_key(request.get_ref().proof.as_ref())?;
        reply(nodes::renew(&self.0, &request.get_ref().name, key).await)
    }

    type SessionStream = Pin<Box<dyn Stream<Item = Result<ControllerMessage, Status>> + Send>>;

    async fn session(
        &self,
        request: Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let session = Session::open(self.0.clone(), caller(&request)?).await.map_err(to_status)?;
        // One place is kept for the last word, which must get through to a node that has stopped reading.
        let (outbox, stream) = mpsc::channel(3);
        let last_word = outbox.clone().try_reserve_owned().map_err(|_| Status::internal("open the stream"))?;
        let (name, inbox) = (caller(&request)?.name().clone(), request.into_inner());
        tokio::spawn(async move {
            if let Err(error) = session.run(inbox, &outbox).await {
                // A status is the connection's own end, or the node's fault.
                if !error.is::<Status>() && !is_final(&error) {
                    complain(format_args!("the stream of {name} ended: {error:#}"));
                }
                last_word.send(Err(to_status(error)));
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(stream).map(|sent| sent.map(|message| *message)))))
    }

    type FetchPartsStream = Pin<Box<dyn Stream<Item = Result<Part, Status>> + Send>>;

    async fn fetch_parts(
        &self,
        request: Request<FetchPartsRequest>,
    ) -> Result<Response<Self::FetchPartsStream>, Status> {
        // A stream outlives the certificate that opened it, and so may the calls that belong to it.
        let parts =
            self.0.parts_to_fetch(&self.paced(holder(&request)?, pace::REPORT).await).await.map_err(to_status)?;
        Ok(Response::new(Box::pin(ReceiverStream::new(parts).map(Ok))))
    }

    async fn prepare_join(&self, request: Request<PrepareJoinRequest>) -> Result<Response<JoinTicket>, Status> {
        reply(self.0.prepare_join(&caller(&request)?).await)
    }

    async fn claim_domain(&self, request: Request<DomainClaim>) -> Result<Response<DomainGrant>, Status> {
        let caller = self.paced(holder(&request)?, pace::REPORT).await;
        reply(nodes::claim_domain(&self.0.core, &caller, request.into_inner()).await)
    }

    async fn get_first_passwords(&self, request: Request<UserNames>) -> Result<Response<FirstPasswords>, Status> {
        let caller = self.paced(holder(&request)?, pace::REPORT).await;
        reply(nodes::first_passwords(&self.0.core, &caller, request.into_inner()).await)
    }

    type FetchAgentStream = Pin<Box<dyn Stream<Item = Result<AgentChunk, Status>> + Send>>;

    async fn fetch_agent(&self, request: Request<AgentOffer>) -> Result<Response<Self::FetchAgentStream>, Status> {
        let caller = self.paced(caller(&request)?, pace::DOWNLOAD).await;
        nodes::authorise(&self.0.core, &caller).await.map_err(to_status)?;
        let program = self.1.with_digest(&request.get_ref().sha256).await;
        let bytes = program.ok_or_else(|| Status::not_found("the controller has another agent by now"))?.bytes.clone();
        let chunks = (0..bytes.len()).step_by(CHUNK_BYTES);
        let chunk =
            move |start: usize| Ok(AgentChunk { data: bytes[start..bytes.len().min(start + CHUNK_BYTES)].to_vec() });
        Ok(Response::new(Box::pin(tokio_stream::iter(chunks.map(chunk)))))
    }
}
