//! Stage 5: runs the request's filters.

use std::pin::pin;

use portico_filters::{Client, FilterContext, FilterState, Mode, Response, Routing};
use portico_http::Error;
use portico_net::until;

use super::{
    request::{Request, Scope},
    respond::ResponsePath,
    route::Route,
};

/// Returns an answer if a filter gives one, and an error if one refuses the request.
pub(super) async fn run(
    state: &FilterState,
    scope: Scope<'_>,
    route: &Route<'_>,
    host: &str,
    request: &mut Request,
    path: &mut ResponsePath<'_>,
) -> Result<Option<Response>, Error> {
    let connection = scope.connection;
    let client = Client {
        address: route.client,
        peer_port: connection.peer.port(),
        scheme: connection.scheme(),
        listener_port: connection.port.number,
    };
    let routing = Routing {
        host,
        prefix: route.prefix,
        deadline: route.deadline,
        backends: &scope.snapshot.backends,
    };
    let mode = if scope.dry_run.is_some() { Mode::Dry } else { Mode::Live };
    let mut context = FilterContext::new(&mut request.head, &request.body, scope.interim, client, routing);
    let outcome = until(route.deadline, pin!(path.chain.on_request(&mut context, state, mode))).await;
    path.added_fields = context.into_response_fields();
    outcome.unwrap_or(Err(Error::RequestTimeout))
}
