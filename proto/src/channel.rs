//! One HTTP/2 connection as a gRPC channel. The caller dials and does any TLS, so it can bind proofs to the session.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http::uri::{Authority, Scheme, Uri};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::body::Body;

use crate::{CONTROLLER_NAME, KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT};

#[derive(Debug, Clone)]
pub struct Channel(http2::SendRequest<Body>);

impl Channel {
    /// The connection closes when the last clone and the last call have gone.
    pub async fn over(io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Self, hyper::Error> {
        Self::with_keepalive(io, KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT).await
    }

    /// A call fails if the other end has been silent for `interval`, and then leaves a ping unanswered for `timeout`.
    pub async fn with_keepalive(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        interval: Duration,
        timeout: Duration,
    ) -> Result<Self, hyper::Error> {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(interval)
            .keep_alive_timeout(timeout)
            .handshake(TokioIo::new(io))
            .await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }
}

impl tower_service::Service<http::Request<Body>> for Channel {
    type Response = http::Response<Incoming>;
    type Error = hyper::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let mut parts = request.uri().clone().into_parts();
        parts.scheme = Some(Scheme::HTTPS);
        parts.authority = Some(Authority::from_static(CONTROLLER_NAME));
        if let Ok(uri) = Uri::from_parts(parts) {
            *request.uri_mut() = uri;
        }
        Box::pin(self.0.send_request(request))
    }
}
