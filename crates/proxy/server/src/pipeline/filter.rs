//! Stage 5, which runs the request's filters, and the like step within stage 4 for a listener's own.

use std::{mem, net::IpAddr, pin::pin, time::Duration};

use http::{HeaderValue, header::HOST};
use portico_filters::{AskedUrl, BackendChoice, Client, FilterContext, FilterState, Login, Mode, Response, Routing};
use portico_http::Error;
use portico_net::{limits, until};
use portico_telemetry::Record;
use tokio::time::Instant;

use super::{
    admit,
    request::{Request, Scope},
    respond::{BeforeRouting, ResponsePath},
    route::Route,
};
use crate::snapshot::Listener;

/// Returns an answer if a filter gives one, and an error if one refuses the request.
pub(super) async fn run(
    state: &FilterState,
    scope: Scope<'_>,
    route: &Route<'_>,
    host: &str,
    request: &mut Request,
    path: &mut ResponsePath<'_>,
) -> Result<Option<Response>, Error> {
    if path.asked.is_none() && path.chain.has_error_pages() {
        path.asked = Some(Box::new(AskedUrl::of(&request.head)));
    }
    let backend = match route.backend {
        Some(backend) => BackendChoice::Chosen(backend),
        None => BackendChoice::Missing,
    };
    let routing = Routing {
        host,
        prefix: route.prefix,
        deadline: route.deadline,
        backend,
        is_for_grpc: route.is_for_grpc,
        backends: &scope.snapshot.backends,
    };
    let client = client(scope, route.listener, route.client);
    let mut context = FilterContext::new(&mut request.head, &mut request.body, scope.interim, client, routing);
    context.identity = mem::take(&mut path.identity);
    let outcome = until(
        route.deadline,
        pin!(path.chain.on_request(&mut context, state, mode(scope))),
    )
    .await;
    path.identity = context.identity;
    path.edits = context.response_edits;
    path.explanation = context.explanation;
    path.translation = context.translation.or(path.translation.take());
    path.admissions.append(&mut context.admissions);
    outcome.unwrap_or(Err(Error::RequestTimeout))
}

/// Answers a login's callback or logout, once the listener's address lists and rate limits have let it in.
pub(super) async fn run_login<'a>(
    state: &FilterState,
    scope: Scope<'a>,
    login: &Login,
    matched: ListenerMatch<'a, '_>,
    request: &mut Request,
    path: &mut ResponsePath<'a>,
) -> Result<Response, Error> {
    path.is_routed = true;
    path.chain = scope.snapshot.chain(Some(matched.listener), None, None).for_login();
    let deadline = Some(Instant::now() + limits::AUTH_TIMEOUT);
    admit::within_budget(deadline).await?;
    let routing = matched.routing(scope, deadline);
    let client = client(scope, matched.listener, matched.client);
    let mut context = FilterContext::new(&mut request.head, &mut request.body, scope.interim, client, routing);
    // No `until`: a login may call its provider several times, and each call has its own timeout.
    // The admissions end with `context`, since the answer is then complete and no backend's body follows it.
    let outcome = match path.chain.on_request(&mut context, state, mode(scope)).await {
        Ok(Some(answer)) => Ok(answer),
        Ok(None) => login.answer(&mut context, state, mode(scope)).await,
        Err(error) => Err(error),
    };
    path.identity = context.identity;
    path.edits = context.response_edits;
    outcome
}

/// Where a request has come to, before it has a rule.
#[derive(Clone, Copy)]
pub(super) struct ListenerMatch<'a, 'h> {
    pub listener: &'a Listener,
    pub host: &'h str,
    pub client: IpAddr,
}

impl<'a: 'h, 'h> ListenerMatch<'a, 'h> {
    fn routing(self, scope: Scope<'a>, deadline: Option<Instant>) -> Routing<'h> {
        Routing {
            host: self.host,
            prefix: "",
            backend: BackendChoice::NotRouted,
            is_for_grpc: false,
            deadline,
            backends: &scope.snapshot.backends,
        }
    }
}

/// Like [`run`]. They may change all that routing looks at, except the host.
pub(super) async fn run_before_routing<'a>(
    state: &FilterState,
    scope: Scope<'a>,
    matched: ListenerMatch<'a, '_>,
    request: &mut Request,
    path: &mut ResponsePath<'a>,
    record: &Record<'_>,
) -> Result<Option<Response>, Error> {
    let deadline = match matched.listener.settings.backend_timeouts.request_ms {
        None | Some(0) => None,
        Some(millis) => Some(record.began() + Duration::from_millis(millis)),
    };
    admit::within_budget(deadline).await?;
    record.stamp(&mut request.head.fields);
    let host_field = request.head.fields.get(&HOST).map(HeaderValue::from_bytes);

    path.asked = Some(Box::new(AskedUrl::of(&request.head)));
    let chain = scope.snapshot.chain_before_routing(matched.listener);
    let routing = matched.routing(scope, deadline);
    let client = client(scope, matched.listener, matched.client);
    let mut context = FilterContext::new(&mut request.head, &mut request.body, scope.interim, client, routing);
    let outcome = until(deadline, pin!(chain.on_request(&mut context, state, mode(scope)))).await;
    let outcome = outcome.unwrap_or(Err(Error::RequestTimeout));
    path.identity = context.identity;
    path.admissions = context.admissions;
    path.explanation = context.explanation;
    path.translation = context.translation;
    path.before_routing = Some(Box::new(BeforeRouting {
        chain,
        edits: context.response_edits,
    }));

    if let Some(Ok(host)) = host_field {
        request.head.fields.set(&HOST, host);
    }
    if let Some(dry_run) = scope.dry_run {
        dry_run.note_routing_input(matched.host, &request.head);
        dry_run.is_admitted.set(matches!(outcome, Ok(None)));
    }
    outcome
}

fn client<'a>(scope: Scope<'a>, listener: &Listener, address: IpAddr) -> Client<'a> {
    let connection = scope.connection;
    let mut verified_by = None;
    if let Some(session) = &connection.tls
        && let Some(validation) = listener
            .terminator
            .as_ref()
            .and_then(|own| own.client_validation.as_ref())
        && session.trusted_certificate(validation).is_some()
    {
        verified_by = Some(validation.id);
    }
    Client {
        chain: connection
            .tls
            .as_ref()
            .map_or(&[], |session| &session.handshake.client_chain),
        verified_by,
        source: connection.source(),
        address,
        peer_port: connection.peer.port(),
        scheme: connection.scheme(),
        listener_port: connection.port.number,
    }
}

fn mode(scope: Scope<'_>) -> Mode {
    if scope.dry_run.is_some() { Mode::Dry } else { Mode::Live }
}
