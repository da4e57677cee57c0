//! The life of a request: its listener, its rule, its filters and its backend.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, LazyLock},
    time::Duration,
};

use http::{
    HeaderValue, Method, StatusCode, Version,
    header::{CONNECTION, CONTENT_LENGTH, UPGRADE},
    request::Parts,
};
use tokio::time::Instant;

use super::{
    RequestBody, Session,
    client::{Client, InFlight},
    filters::Call,
    headers::{CLIENT_CERT, is_grpc},
    policy::Chain,
    request,
    response::{self, Content, Response, ResponseBody},
};
use crate::{
    error::Error,
    metrics::OfThread,
    observe::Record,
    snapshot::{Backend, Listener, Rule, Snapshot, WeightedBackend},
    upstream::{self, Policy},
    worker::Phase,
};

/// `body` is an error if the request's framing is.
pub(super) async fn handle(
    request: InFlight,
    head: &mut Parts,
    body: Result<RequestBody, Error>,
) -> http::Response<ResponseBody> {
    let (client, began) = (&*request.0, Instant::now());
    let mut record = Record::of_request(
        &client.worker,
        (client.peer.ip(), client.port.number),
        client.scheme(),
        head,
    );
    let (snapshot, mut route_counters) = (client.worker.snapshot(), None);
    let outcome = match &body {
        Ok(body) => {
            respond(
                (client, &snapshot),
                (head, body),
                began,
                (&mut record, &mut route_counters),
            )
            .await
        }
        Err(error) => Err(*error),
    };
    body.into_iter().for_each(RequestBody::commit);
    let must_close = outcome.is_err() || client.worker.phase.get() != Phase::Serving;
    let mut response = outcome.unwrap_or_else(|error| failure(client, head, (error, client.peer.ip()), &mut record));
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        switch_protocols(client, &mut response);
    } else if must_close && head.version != Version::HTTP_2 {
        response
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
    }
    if head.method == Method::HEAD
        && let Content::Fixed(data) = response.body_mut()
    {
        let length = std::mem::take(data).len();
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    let time = began.elapsed();
    client.worker.counters.responded(response.status(), time);
    route_counters.inspect(|counters| counters.responded(response.status(), time));
    record.iter_mut().for_each(|record| record.answered(&mut response));
    response.map(|content| ResponseBody {
        content,
        request,
        record,
    })
}

fn failure(
    client: &Client,
    head: &Parts,
    (error, address): (Error, IpAddr),
    record: &mut Option<Box<Record>>,
) -> Response {
    record.iter_mut().for_each(|record| record.error = Some(error));
    client.worker.report(error, address);
    response::error(error, is_grpc(&head.headers))
}

/// An error means that the connection cannot be trusted or used any further.
async fn respond<'a>(
    (client, snapshot): (&Client, &'a Snapshot),
    (head, body): (&mut Parts, &RequestBody),
    began: Instant,
    (record, route_counters): (&mut Option<Box<Record>>, &mut Option<&'a OfThread>),
) -> Result<Response, Error> {
    // A request with no route still meets the listener's policies.
    static NO_RULE: LazyLock<Arc<Rule>> = LazyLock::new(Arc::default);

    let authority = request::normalize(head, body.length() != Some(0), client.destination.is_some())?;
    let host = authority
        .as_ref()
        .map(request::hostname)
        .transpose()?
        .unwrap_or_default();
    let (listener, address) = match client.destination {
        Some(destination) => match snapshot.frontend(destination) {
            Some(listener) => (listener, client.peer.ip()),
            None => return Box::pin(pass_on(client, destination, head, body)).await,
        },
        None => match snapshot.listener(client.port, &host) {
            Some(listener) => (
                listener,
                request::add_forwarded(&mut head.headers, client, &listener.settings.port, authority.as_ref()),
            ),
            None => return Ok(failure(client, head, (Error::NoRoute, client.peer.ip()), record)),
        },
    };
    record.iter_mut().for_each(|record| record.client = address);
    admit(client, snapshot, listener, &host, head)?;
    if let Some(session) = &client.tls
        && let Some(certificate) = session.admit(listener)?
    {
        head.headers.insert(CLIENT_CERT, certificate);
    }
    let route = snapshot.route(listener, &host, head);
    let (rule, prefix) = route.unwrap_or_else(|| (&*NO_RULE, ""));
    if let Some(record) = record {
        record.rule = Some(rule.clone());
        record.stamp(head);
    }
    let mut pinned = match &rule.session {
        Some(session) => {
            Box::pin(find_pinned(
                client,
                snapshot,
                &rule.backends,
                session.endpoints(&head.headers),
            ))
            .await
        }
        None => None,
    };
    let chosen = pinned.map(|(chosen, _)| chosen).or_else(|| rule.choose());
    let backend = chosen.and_then(|chosen| snapshot.backend(chosen.backend?));
    // With thousands of routes this misses the cache, and so does the backend. Side by side, the two waits overlap.
    *route_counters = rule
        .counters(client.worker.place)
        .inspect(|counters| counters.prefetch());
    let affinity = backend
        .and_then(|backend| backend.session.as_deref())
        .filter(|_| rule.session.is_none());
    if let Some((session, chosen)) = affinity.zip(chosen) {
        pinned = Box::pin(find_pinned(
            client,
            snapshot,
            std::slice::from_ref(chosen),
            session.endpoints(&head.headers),
        ))
        .await;
    }
    let defaults = listener.settings.backend_timeouts;
    let timeout_ms = rule
        .request_timeout_ms
        .or(backend.and_then(|backend| backend.settings().timeouts.request_ms))
        .or(defaults.request_ms);
    let deadline = timeout_ms
        .filter(|millis| *millis > 0)
        .map(|millis| began + Duration::from_millis(millis));
    let mut call = Call {
        client,
        snapshot,
        head,
        body,
        host: &host,
        prefix,
        deadline,
        address,
        response_headers: None,
    };
    let filters = || {
        rule.filters
            .iter()
            .chain(chosen.into_iter().flat_map(|chosen| &chosen.filters))
    };

    let mut chain = Chain::default();
    let mut answer = match chain.gather(snapshot, listener, rule, chosen) {
        Ok(()) if chain.is_empty() => None,
        Ok(()) => {
            let preflight = filters().find_map(|filter| filter.answer_preflight(&call));
            Box::pin(chain.admit(&mut call, preflight)).await.transpose()
        }
        Err(error) => Some(Err(error)),
    };
    for filter in filters() {
        if answer.is_none() {
            answer = filter.on_request(&mut call).await.break_value();
        }
    }
    let outcome = match (answer.or_else(|| chain.rewrite(&mut call).err().map(Err)), backend) {
        (Some(outcome), _) => outcome,
        (None, Some(backend)) => {
            let (retry, pinned) = (rule.retry.as_deref(), pinned.map(|(_, address)| address));
            let (attempt_timeout, connect_timeout_ms) = (rule.backend_timeout, defaults.connect_ms);
            let policy = Policy {
                deadline,
                attempt_timeout,
                retry,
                pinned,
                client: Some(address),
                connect_timeout_ms,
                trail: record.as_ref().map(|record| &record.trail),
            };
            forward(&call, backend, &policy, rule.session.as_deref().or(affinity)).await
        }
        (None, None) => Err(if route.is_some() {
            Error::InvalidRule
        } else {
            Error::NoRoute
        }),
    };
    let mut response = outcome.unwrap_or_else(|error| failure(client, call.head, (error, address), record));
    for (name, value) in call.response_headers.iter().flat_map(|added| added.iter()) {
        response.headers_mut().append(name, value.clone());
    }
    filters().for_each(|filter| filter.on_response(&call, response.headers_mut()));
    chain.compress(call.head, &mut response);
    Ok(response)
}

/// The Service's last route has left since this connection was captured.
async fn pass_on(client: &Client, service: SocketAddr, head: &Parts, body: &RequestBody) -> Result<Response, Error> {
    let mut response = upstream::send(
        &client.worker,
        &Backend::direct(service),
        head,
        body,
        &Policy::default(),
    )
    .await?;
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Content::Backend))
}

/// A request must belong to the listener that its connection's handshake was made with.
pub(super) fn admit(
    client: &Client,
    snapshot: &Snapshot,
    listener: &Listener,
    host: &str,
    head: &Parts,
) -> Result<(), Error> {
    if listener.settings.is_broken {
        return Err(Error::InvalidPolicy);
    }
    if listener.settings.strict_paths && request::is_ambiguous(head.uri.path()) {
        return Err(Error::InvalidPath);
    }
    let belongs = match &client.tls {
        // The port may have turned to another protocol since this connection was made.
        None => listener.protocol == portico_ir::Protocol::Http,
        Some(session) => {
            session.server_name == host
                || snapshot
                    .listener(client.port, &session.server_name)
                    .is_some_and(|own| own.id == listener.id)
        }
    };
    if belongs { Ok(()) } else { Err(Error::Misdirected) }
}

async fn find_pinned<'a>(
    client: &Client,
    snapshot: &Snapshot,
    among: &'a [WeightedBackend],
    named: Vec<SocketAddr>,
) -> Option<(&'a WeightedBackend, SocketAddr)> {
    for address in named {
        for (chosen, backend) in among
            .iter()
            .filter_map(|chosen| Some((chosen, snapshot.backend(chosen.backend?)?)))
        {
            if client
                .worker
                .upstreams
                .addresses(backend)
                .await
                .binary_search(&address)
                .is_ok()
            {
                return Some((chosen, address));
            }
        }
    }
    None
}

async fn forward(
    call: &Call<'_>,
    backend: &Backend,
    policy: &Policy<'_>,
    session: Option<&Session>,
) -> Result<Response, Error> {
    let mut response = upstream::send(&call.client.worker, backend, call.head, call.body, policy).await?;
    let address = response.body().address();
    if let Some(session) = session.filter(|_| policy.pinned != Some(address)) {
        session.begin(address, call.client.tls.is_some(), response.headers_mut());
    }
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Content::Backend))
}

/// The connection's task takes over once hyper has written the response.
fn switch_protocols(client: &Client, response: &mut Response) {
    if let Content::Backend(exchange) = std::mem::replace(response.body_mut(), Content::Fixed(bytes::Bytes::new())) {
        client.upgraded.set(Some(exchange));
    }
    response
        .headers_mut()
        .insert(CONNECTION, HeaderValue::from_static("upgrade"));
    response
        .headers_mut()
        .entry(UPGRADE)
        .or_insert(HeaderValue::from_static("websocket"));
}
