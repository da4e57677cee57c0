//! ExternalAuth, over HTTP or Envoy's gRPC protocol. Only a clear yes lets a request through.

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{AUTHORIZATION, DATE, HOST, SERVER},
    request::Parts,
};
use portico_ir::{self as ir, Name};
use tokio::time::timeout;

use super::{Call, ext_authz as wire};
use crate::{
    error::Error,
    http::{
        RequestBody,
        headers::{self, Role, X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PROTO},
        request::with_path,
        response::{self, Content, Response},
    },
    limits,
    snapshot::Id,
    upstream::{self, Exchange, Policy, unary},
};

/// Sent to an HTTP server whatever the filter lists.
const ALWAYS_SENT: [HeaderName; 5] = [
    HOST,
    AUTHORIZATION,
    X_FORWARDED_FOR,
    X_FORWARDED_HOST,
    X_FORWARDED_PROTO,
];
const MAX_HEADERS: usize = limits::RESPONSE_HEADERS;

pub(super) struct ExternalAuth {
    backend: Id,
    /// The path prefix for an HTTP server, or `None` for gRPC.
    path_prefix: Option<Name>,
    request_headers: Vec<HeaderName>,
    response_headers: Vec<HeaderName>,
    max_body: usize,
}

fn is_end_to_end(name: &HeaderName) -> bool {
    name != HOST && matches!(headers::role(name), Role::EndToEnd | Role::Assertion)
}

impl ExternalAuth {
    pub fn new(gateway: &str, spec: &ir::ExternalAuth) -> Option<Self> {
        let names = |names: &[Name]| names.iter().map(|name| name.parse().ok()).collect::<Option<Vec<_>>>();
        let (path_prefix, response_headers) = match &spec.protocol {
            ir::AuthProtocol::Http {
                path_prefix,
                response_headers,
            } => (Some(path_prefix.clone()), names(response_headers)?),
            ir::AuthProtocol::Grpc => (None, Vec::new()),
        };
        let (backend, request_headers) = (Id::of(gateway, &spec.backend), names(&spec.request_headers)?);
        Some(Self {
            backend,
            path_prefix,
            request_headers,
            response_headers,
            max_body: spec.max_body,
        })
    }

    /// Returns the refusal, or `None` if the request may go on.
    pub async fn check(&self, call: &mut Call<'_>) -> Result<Option<Response>, Error> {
        let body = match self.max_body {
            0 => Bytes::new(),
            limit => timeout(call.body.patience(), call.body.peek(limit))
                .await
                .unwrap_or(Err(Error::ClientTimeout))?,
        };
        let verdict = match &self.path_prefix {
            Some(prefix) => self.ask_http(call, prefix, body).await,
            None => self.ask_grpc(call, body).await,
        };
        verdict.map_err(|error| {
            if matches!(error, Error::InvalidRule | Error::RequestTimeout) {
                error
            } else {
                Error::AuthUnavailable
            }
        })
    }

    async fn send(&self, call: &Call<'_>, head: &Parts, body: Bytes) -> Result<http::Response<Box<Exchange>>, Error> {
        let backend = call.snapshot.backend(self.backend).ok_or(Error::InvalidRule)?;
        let policy = Policy {
            deadline: call.deadline,
            attempt_timeout: Some(limits::AUTH_TIMEOUT),
            ..Policy::default()
        };
        upstream::send(&call.client.worker, backend, head, &RequestBody::fixed(body), &policy).await
    }

    async fn ask_http(&self, call: &mut Call<'_>, prefix: &str, body: Bytes) -> Result<Option<Response>, Error> {
        let is_sent = |name: &HeaderName| {
            ALWAYS_SENT.contains(name) || (self.request_headers.contains(name) && is_end_to_end(name))
        };
        let headers = call
            .head
            .headers
            .iter()
            .filter(|(name, _)| is_sent(name))
            .map(|(name, value)| (name.clone(), value.clone()));
        let uri = with_path(&call.head.uri, &format!("{prefix}{}", call.head.uri.path()))?;
        let (answer, mut exchange) = self
            .send(
                call,
                &unary::head(call.head.method.clone(), uri, headers.collect()),
                body,
            )
            .await?
            .into_parts();
        let text = exchange.collect(limits::AUTH_RESPONSE_BYTES).await?;
        if answer.status != StatusCode::OK {
            // Another kind of success is no clear yes, and must not look like the backend's own answer.
            let mut refusal = Response::new(Content::Fixed(text.into()));
            *refusal.status_mut() = if answer.status.is_success() {
                StatusCode::FORBIDDEN
            } else {
                answer.status
            };
            *refusal.headers_mut() = answer.headers;
            return Ok(Some(refusal));
        }
        // These describe the server's own response.
        let is_copied = |name: &&HeaderName| !name.as_str().starts_with("content-") && ![DATE, SERVER].contains(name);
        let copied = if self.response_headers.is_empty() {
            answer.headers.keys().filter(is_copied).collect()
        } else {
            Vec::from_iter(&self.response_headers)
        };
        for name in copied.into_iter().filter(|name| is_end_to_end(name)) {
            call.head.headers.remove(name);
            answer
                .headers
                .get_all(name)
                .iter()
                .for_each(|value| _ = call.head.headers.append(name, value.clone()));
        }
        Ok(None)
    }

    async fn ask_grpc(&self, call: &mut Call<'_>, body: Bytes) -> Result<Option<Response>, Error> {
        let (head, message) = unary::grpc_request(wire::METHOD, &self.check_request(call, body));
        let answer: wire::CheckResponse = unary::grpc_reply(self.send(call, &head, message).await?).await?;
        if answer.status.is_none_or(|status| status.code != 0) || answer.denied_response.is_some() {
            let denied = answer.denied_response.unwrap_or_default();
            let status = denied
                .status
                .and_then(|status| StatusCode::from_u16(status.code.try_into().ok()?).ok());
            let mut refusal = response::empty(
                status
                    .filter(|status| !status.is_informational())
                    .unwrap_or(StatusCode::FORBIDDEN),
            );
            apply(denied.headers, refusal.headers_mut())?;
            *refusal.body_mut() = Content::Fixed(denied.body);
            return Ok(Some(refusal));
        }
        let allowed = answer.ok_response.unwrap_or_default();
        let removed = allowed.headers_to_remove.iter().filter_map(|name| name.parse().ok());
        removed
            .filter(is_end_to_end)
            .for_each(|name| drop(call.head.headers.remove(name)));
        apply(allowed.headers, &mut call.head.headers)?;
        apply(
            allowed.response_headers_to_add,
            call.response_headers.get_or_insert_default(),
        )?;
        Ok(None)
    }

    fn check_request(&self, call: &Call<'_>, body: Bytes) -> wire::CheckRequest {
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let (head, peer) = (&*call.head, call.client.peer);
        let names = head
            .headers
            .keys()
            .filter(|name| self.request_headers.is_empty() || self.request_headers.contains(name));
        let joined = |name: &HeaderName| (name.to_string(), headers::joined(&head.headers, name));
        let (body, raw_body) =
            str::from_utf8(&body).map_or((String::new(), body.clone()), |text| (text.into(), Bytes::new()));
        let http = wire::HttpRequest {
            method: head.method.to_string(),
            headers: names.map(joined).collect(),
            path: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            host: head.headers.get(HOST).map(text).unwrap_or_default(),
            scheme: call.client.scheme().into(),
            size: call.body.length().map_or(-1, |length| length as i64),
            protocol: format!("{:?}", head.version).replace("2.0", "2"),
            body,
            raw_body,
        };
        let socket_address = wire::SocketAddress {
            address: call.address.to_string(),
            port_value: peer.port().into(),
        };
        let source = wire::Peer {
            address: wire::Address { socket_address },
        };
        wire::CheckRequest {
            attributes: wire::AttributeContext {
                source,
                request: wire::Request { http },
            },
        }
    }
}

/// A header replaces the client's of that name, unless the server asks to append.
fn apply(options: Vec<wire::HeaderValueOption>, headers: &mut HeaderMap) -> Result<(), Error> {
    if options.len() > MAX_HEADERS {
        return Err(Error::InvalidResponse);
    }
    let mut replaced = Vec::new();
    for wire::HeaderValueOption { header, append } in options {
        let value = HeaderValue::from_maybe_shared(if header.value.is_empty() {
            header.raw_value
        } else {
            header.value
        });
        let (name, value) = header
            .key
            .parse::<HeaderName>()
            .ok()
            .zip(value.ok())
            .ok_or(Error::InvalidResponse)?;
        if !is_end_to_end(&name) {
            continue;
        }
        if append != Some(true) && !replaced.contains(&name) {
            headers.remove(&name);
            replaced.push(name.clone());
        }
        headers.append(name, value);
    }
    Ok(())
}
