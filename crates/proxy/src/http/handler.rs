//! The life of a request: its listener, its rule, its filters and its backend.

use std::{convert::Infallible, net::SocketAddr, ops::ControlFlow, rc::Rc};

use http::{
    HeaderValue, Method, Request, StatusCode, Version,
    header::{CONNECTION, CONTENT_LENGTH, UPGRADE},
    request::Parts,
};
use http_body::Body;
use hyper::body::Incoming;
use tokio::time::Instant;

use super::{
    RequestBody,
    client::{Client, InFlight},
    filters::Call,
    headers::{CLIENT_CERT, is_grpc},
    request,
    response::{self, Content, Response, ResponseBody},
};
use crate::{
    error::Error,
    snapshot::{Backend, Listener, Rule, Snapshot, WeightedBackend},
    upstream::{self, Policy},
    worker::Phase,
};

pub(super) fn handle(
    client: &Rc<Client>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<http::Response<ResponseBody>, Infallible>> + use<> {
    let in_flight = InFlight::new(client);
    let (mut head, incoming) = request.into_parts();
    // Done at once, before hyper reads any further.
    let framing =
        client.heads.as_ref().map(|heads| heads.borrow_mut().next_request(&head.headers, incoming.size_hint().exact()));
    let body = RequestBody::new(incoming, client);
    async move {
        let client = &in_flight.0;
        let outcome = match framing {
            Some(Err(_)) => Err(Error::AmbiguousFraming),
            _ => respond(client, &mut head, &body).await,
        };
        body.commit();
        let must_close = outcome.is_err() || client.worker.phase.get() != Phase::Serving;
        let mut response = outcome.unwrap_or_else(|error| failure(client, &head, error));
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            switch_protocols(client, &mut response);
        } else if must_close && head.version != Version::HTTP_2 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if head.method == Method::HEAD
            && let Content::Fixed(data) = response.body_mut()
        {
            let length = std::mem::take(data).len();
            response.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        client.worker.counters.responses[usize::from(response.status().as_u16() / 100)].increment();
        Ok(response.map(|content| ResponseBody { content, request: in_flight }))
    }
}

fn failure(client: &Client, head: &Parts, error: Error) -> Response {
    client.worker.count_error(error);
    response::error(error, is_grpc(&head.headers))
}

/// An error means that the connection cannot be trusted or used any further.
async fn respond(client: &Client, head: &mut Parts, body: &RequestBody) -> Result<Response, Error> {
    let authority = request::normalize(head, body.length() != Some(0))?;
    let host = authority.as_ref().map(request::hostname).transpose()?.unwrap_or_default();
    let snapshot = client.worker.snapshot();
    let Some(listener) = snapshot.listener(client.port, &host) else {
        return Ok(failure(client, head, Error::NoRoute));
    };
    admit(client, &snapshot, listener, &host, head)?;
    request::add_forwarded(&mut head.headers, client, authority.as_ref());
    let Some((rule, matcher)) = snapshot.route(listener, &host, head) else {
        return Ok(failure(client, head, Error::NoRoute));
    };

    let deadline = rule.request_timeout.map(|timeout| Instant::now() + timeout);
    let pinned = match &rule.session {
        Some(session) => Box::pin(find_pinned(client, &snapshot, rule, session.endpoints(&head.headers))).await,
        None => None,
    };
    let chosen = pinned.map(|(chosen, _)| chosen).or_else(|| rule.choose());
    let filters = || rule.filters.iter().chain(chosen.into_iter().flat_map(|chosen| &chosen.filters));
    let mut call = Call {
        client,
        snapshot: &snapshot,
        head,
        body,
        host: &host,
        prefix: &matcher.literal,
        deadline,
        origin: None,
        response_headers: None,
    };
    let mut answer = None;
    for filter in filters() {
        if let ControlFlow::Break(outcome) = filter.on_request(&mut call).await {
            answer = Some(outcome);
            break;
        }
    }
    let outcome = match (answer, chosen.and_then(|chosen| snapshot.backend(chosen.backend?))) {
        (Some(outcome), _) => outcome,
        (None, Some(backend)) => forward(&call, rule, backend, pinned.map(|(_, address)| address)).await,
        (None, None) => Err(Error::InvalidRule),
    };
    let mut response = outcome.unwrap_or_else(|error| failure(client, call.head, error));
    filters().for_each(|filter| filter.on_response(&mut call, response.headers_mut()));
    Ok(response)
}

/// A request must belong to the listener that its connection's handshake was made with.
fn admit(client: &Client, snapshot: &Snapshot, listener: &Listener, host: &str, head: &mut Parts) -> Result<(), Error> {
    let Some(session) = &client.tls else {
        // The port may have turned to another protocol since this connection was made.
        return if listener.protocol == portico_ir::Protocol::Http { Ok(()) } else { Err(Error::Misdirected) };
    };
    if session.server_name != host
        && snapshot.listener(client.port, &session.server_name).is_none_or(|own| own.id != listener.id)
    {
        return Err(Error::Misdirected);
    }
    if let Some(certificate) = session.admit(listener)? {
        head.headers.insert(CLIENT_CERT, certificate);
    }
    Ok(())
}

async fn find_pinned<'a>(
    client: &Client,
    snapshot: &Snapshot,
    rule: &'a Rule,
    named: Vec<SocketAddr>,
) -> Option<(&'a WeightedBackend, SocketAddr)> {
    for address in named {
        for (chosen, backend) in
            rule.backends.iter().filter_map(|chosen| Some((chosen, snapshot.backend(chosen.backend?)?)))
        {
            if client.worker.upstreams.addresses(backend).await.binary_search(&address).is_ok() {
                return Some((chosen, address));
            }
        }
    }
    None
}

async fn forward(
    call: &Call<'_>,
    rule: &Rule,
    backend: &Backend,
    pinned: Option<SocketAddr>,
) -> Result<Response, Error> {
    let policy =
        Policy { deadline: call.deadline, attempt_timeout: rule.backend_timeout, retry: rule.retry.as_deref(), pinned };
    let mut response = upstream::send(&call.client.worker, backend, call.head, call.body, &policy).await?;
    let address = response.body().address();
    if let Some(session) = rule.session.as_ref().filter(|_| pinned != Some(address)) {
        session.begin(address, call.client.tls.is_some(), response.headers_mut());
    }
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Content::Backend))
}

/// The connection's task takes over once hyper has written the response.
fn switch_protocols(client: &Client, response: &mut Response) {
    if let Content::Backend(exchange) = std::mem::replace(response.body_mut(), Content::Fixed(bytes::Bytes::new())) {
        client.upgraded.set(Some(exchange.into()));
    }
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("upgrade"));
    response.headers_mut().entry(UPGRADE).or_insert(HeaderValue::from_static("websocket"));
}
