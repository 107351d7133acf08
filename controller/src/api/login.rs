//! The `Access` service.

use std::sync::Arc;

use muster_proto::v1::{FollowRootReply, FollowRootRequest, LoginReply, LoginRequest, access_server::Access};
use tonic::{Request, Response, Status};

use super::peer::Peer;
use crate::{core::Core, failure::reply, operators};

pub struct AccessApi(pub Arc<Core>);

#[tonic::async_trait]
impl Access for AccessApi {
    async fn login(&self, request: Request<LoginRequest>) -> Result<Response<LoginReply>, Status> {
        let peer = Peer::of(&request)?;
        let (key, source) = (peer.proven_key(request.get_ref().proof.as_ref())?, peer.address);
        reply(operators::login(&self.0, request.into_inner(), key, source).await)
    }

    async fn follow_root(&self, request: Request<FollowRootRequest>) -> Result<Response<FollowRootReply>, Status> {
        let key = Peer::of(&request)?.proven_key(request.get_ref().proof.as_ref())?;
        reply(operators::follow_root(&self.0, request.into_inner(), key).await)
    }
}
