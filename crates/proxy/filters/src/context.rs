//! What a request's filters are given, and what they share.

use std::{net::IpAddr, sync::Arc};

use http::{
    HeaderName, HeaderValue,
    header::{ACCEPT, AUTHORIZATION, HOST, WWW_AUTHENTICATE},
};
use portico_http::{Error, InterimResponses, RequestBody, RequestHead, Scheme, Target, names::X_FORWARDED_PROTO};
use portico_ir::SpiffeId;
use portico_net::{Id, tls::CertificateDer};
use portico_upstream::{Backend, Backends};
use tokio::time::Instant;

use crate::{
    Admission, Response, ResponseEdits, Translation,
    identity::{Identity, Rank},
};

static SEC_FETCH_MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");

pub struct FilterContext<'a> {
    pub(crate) head: &'a mut RequestHead,
    pub(crate) body: &'a mut RequestBody,
    pub(crate) interim: &'a InterimResponses,
    pub(crate) client: Client<'a>,
    pub(crate) routing: Routing<'a>,
    /// The target that was routed, whatever has rewritten it since.
    pub(crate) routed_target: Target,
    pub identity: Identity,
    /// That of the policy whose filter is running.
    pub(crate) rank: Rank,
    pub response_edits: ResponseEdits,
    /// Set if a filter has made a gRPC call of the request.
    pub translation: Option<Box<Translation>>,
    /// The response to a filter's error, if that has more to say than its reason.
    pub explanation: Option<Box<Response>>,
    /// They are sent once the request has passed every check.
    pub(crate) mirror_copies: Vec<MirrorCopy>,
    /// They must be kept for as long as the request is in progress.
    pub admissions: Vec<Admission>,
    pub(crate) mode: Mode,
    /// Whether the request's policies have `ingressNginx`.
    pub(crate) is_nginx: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Live,
    /// Nothing is sent or counted, and the checks that would need that are taken to pass.
    Dry,
}

#[derive(Clone, Copy)]
pub struct Client<'a> {
    /// The real client's, which need not be the peer's.
    pub address: IpAddr,
    pub peer_port: u16,
    pub scheme: Scheme,
    pub listener_port: u16,
    /// The certificates that it showed, the leaf first.
    pub chain: &'a [CertificateDer<'static>],
    /// The listener's rules, if they trust that chain.
    pub verified_by: Option<Id>,
    /// Who it has proved to be, if it has called a sidecar's pod by mutual TLS.
    pub source: Option<&'a SpiffeId>,
}

impl<'a> Client<'a> {
    /// In DER, if the listener has verified one.
    pub(crate) fn certificate(&self) -> Option<&'a [u8]> {
        self.verified_by?;
        Some(self.chain.first()?)
    }
}

/// What routing has found.
pub struct Routing<'a> {
    pub host: &'a str,
    /// What the rule's match took of the path.
    pub prefix: &'a str,
    pub deadline: Option<Instant>,
    pub backends: &'a Backends,
    pub backend: BackendChoice<'a>,
    /// Whether the rule is one for gRPC calls, which has taken another request for one.
    pub is_for_grpc: bool,
}

/// The backend that the request is to go to.
#[derive(Clone, Copy)]
pub enum BackendChoice<'a> {
    /// The request has no rule: these are a listener's filters, or a login's.
    NotRouted,
    /// Routing is over, and has found none.
    Missing,
    Chosen(&'a Backend),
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
        body: &'a mut RequestBody,
        interim: &'a InterimResponses,
        client: Client<'a>,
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
            rank: Rank::default(),
            response_edits: ResponseEdits::default(),
            translation: None,
            explanation: None,
            mirror_copies: Vec::new(),
            admissions: Vec::new(),
            mode: Mode::Live,
            is_nginx: false,
        }
    }

    /// Removes all that the client has said under this name: in each spelling, and in its trailers.
    pub(crate) fn disown(&mut self, name: &HeaderName) {
        self.head.fields.remove_every_spelling(name);
        self.body.forbid_trailer(name);
    }

    /// The error that asks the client for credentials.
    pub(crate) fn challenge(&mut self, challenge: HeaderValue) -> Error {
        self.response_edits.append(WWW_AUTHENTICATE, challenge);
        Error::Unauthenticated
    }

    /// Takes a credential out of the request. Later filters still find it with [`Self::credential`].
    pub(crate) fn withhold(&mut self, name: &HeaderName) {
        if self.head.fields.get_only(name).is_some()
            && self.identity.withheld(name).is_none()
            && let Some(value) = self.head.fields.get_shared(name)
        {
            self.identity.withhold(name, value);
        }
        self.disown(name);
    }

    /// The header's value as the client sent it, unless it sent several.
    pub(crate) fn credential(&self, name: &HeaderName) -> Option<&[u8]> {
        match self.identity.withheld(name) {
            Some(value) => Some(value.as_bytes()),
            None => self.head.fields.get_only(name),
        }
    }

    /// What the `Authorization` header has, if it is of this scheme.
    pub(crate) fn authorization(&self, scheme: &str) -> Option<&str> {
        let header = str::from_utf8(self.credential(&AUTHORIZATION)?).ok()?;
        let (given_scheme, credentials) = header.split_once(' ')?;
        given_scheme.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
    }

    /// The scheme that the client itself used.
    pub(crate) fn outer_scheme(&self) -> Scheme {
        forwarded_scheme(self.head).unwrap_or(self.client.scheme)
    }

    /// Such as `https://shop.example`.
    pub(crate) fn origin(&self) -> String {
        let authority = String::from_utf8_lossy(self.head.fields.get(&HOST).unwrap_or_default());
        format!("{}://{authority}", self.outer_scheme().as_str())
    }

    pub(crate) fn purpose(&self) -> Purpose {
        let fields = &self.head.fields;
        let is_html = |kind: &[u8]| kind.to_ascii_lowercase().starts_with(b"text/html");
        match fields.get(&SEC_FETCH_MODE) {
            Some(b"navigate") => Purpose::Page,
            Some(_) => Purpose::PartOfPage,
            // Browsers send that header only over HTTPS.
            None if fields.tokens(&ACCEPT).any(is_html) => Purpose::Page,
            None => Purpose::Unknown,
        }
    }
}

/// What the proxy has written in `X-Forwarded-Proto`, or a trusted balancer in front of it.
pub(crate) fn forwarded_scheme(head: &RequestHead) -> Option<Scheme> {
    let told = head.fields.tokens(&X_FORWARDED_PROTO).next()?;
    Some(if told.eq_ignore_ascii_case(b"https") {
        Scheme::Https
    } else {
        Scheme::Http
    })
}

/// What a request is for, as far as its headers tell.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A browser will show the response, so it can be sent to a login.
    Page,
    /// A page has asked for it, as for an image or from a script.
    PartOfPage,
    Unknown,
}
