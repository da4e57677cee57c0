//! An authorization server, for the time of one request.

use portico_http::{Error, RequestBody, RequestHead};
use portico_net::limits;
use portico_upstream::{self as upstream, Backend, ForwardOptions, Upstreams};
use tokio::time::Instant;

pub(super) struct AuthServer<'a> {
    pub upstreams: &'a Upstreams,
    pub backend: &'a Backend,
    /// That of the client's request.
    pub deadline: Option<Instant>,
}

impl AuthServer<'_> {
    pub async fn send(&self, head: &RequestHead, body: &RequestBody) -> Result<upstream::Response, Error> {
        let options = ForwardOptions {
            attempt_timeout: Some(limits::AUTH_TIMEOUT),
            ..ForwardOptions::default()
        };
        upstream::send(self.upstreams, self.backend, head, body, self.deadline, &options).await
    }
}
