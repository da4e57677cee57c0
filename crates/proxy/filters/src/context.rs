//! What a request's filters are given, and what they share.

use std::{net::IpAddr, sync::Arc};

use http::{HeaderName, HeaderValue, header::WWW_AUTHENTICATE};
use portico_http::{Error, Fields, InterimResponses, RequestBody, RequestHead, Scheme, Target};
use portico_upstream::{Backend, Backends};
use tokio::time::Instant;

use crate::identity::Identity;

pub struct FilterContext<'a> {
    pub(crate) head: &'a mut RequestHead,
    pub(crate) body: &'a RequestBody,
    pub(crate) interim: &'a InterimResponses,
    pub(crate) client: Client,
    pub(crate) routing: Routing<'a>,
    /// The target that was routed, whatever has rewritten it since.
    pub(crate) routed_target: Target,
    pub identity: Identity,
    /// What filters want added to the response, whoever makes it.
    pub response_fields: Fields,
    /// They are sent once the request has passed every check.
    pub(crate) mirror_copies: Vec<MirrorCopy>,
}

#[derive(Clone, Copy)]
pub struct Client {
    /// The real client's, which need not be the peer's.
    pub address: IpAddr,
    pub peer_port: u16,
    pub scheme: Scheme,
    pub listener_port: u16,
}

/// What routing has found.
pub struct Routing<'a> {
    pub host: &'a str,
    /// What the rule's match took of the path.
    pub prefix: &'a str,
    pub deadline: Option<Instant>,
    pub backends: &'a Backends,
}

/// A request as it was when a RequestMirror filter saw it.
pub(crate) struct MirrorCopy {
    /// `None` if it is invalid.
    pub backend: Option<Arc<Backend>>,
    pub head: RequestHead,
    pub body: RequestBody,
}

impl<'a> FilterContext<'a> {
    pub fn new(
        head: &'a mut RequestHead,
        body: &'a RequestBody,
        interim: &'a InterimResponses,
        client: Client,
        routing: Routing<'a>,
    ) -> Self {
        Self {
            routed_target: head.target.clone(),
            head,
            body,
            interim,
            client,
            routing,
            identity: Identity::default(),
            response_fields: Fields::default(),
            mirror_copies: Vec::new(),
        }
    }

    /// Removes all that the client has said under this name: in each spelling, and in its trailers.
    pub(crate) fn disown(&mut self, name: &HeaderName) {
        self.head.fields.remove_every_spelling(name);
        self.body.forbid_trailer(name);
    }

    /// The error that asks the client for credentials.
    pub(crate) fn challenge(&mut self, challenge: HeaderValue) -> Error {
        self.response_fields.set(&WWW_AUTHENTICATE, challenge);
        Error::Unauthenticated
    }
}
