//! The life of an HTTP request. It passes nine stages, once, from the top:
//!
//! 1. **Accept** (`accept.rs`) gives the facts of a [`Connection`].
//! 2. **Decode** (`http1.rs`, `http2.rs`, `http3.rs`) gives a [`Request`] of any version, or a [`Refusal`].
//! 3. **Normalise** the host and the path, and remove what a client may not say.
//! 4. **Route** to a listener, through its own filters, to a rule and a backendRef. Admit it if the budgets have room.
//!    A login's callback and logout need no rule, and are answered here.
//! 5. **Request filters** run, in the order of [`portico_filters::Phase`].
//! 6. **Pick an endpoint**, by session, activator and balancer. It may wait.
//! 7. **Forward**, with retries.
//! 8. **Respond**: a gRPC reply is translated for a client that does not speak gRPC. Then the proxy's own replies and the
//!    backend's take one path, through error pages and response filters.
//! 9. **Encode and record**.
//!
//! `explain` runs stages 3 to 8 of this same code, with a [`DryRun`].

mod admit;
mod dry_run;
mod filter;
mod forward;
mod request;
mod respond;
mod responder;
mod route;
mod thread;

use std::pin::pin;

use portico_filters::Response;
use portico_http::{Error, InterimResponses, Refusal, websocket};
use portico_net::rarely;
use portico_telemetry::Record;

pub(crate) use self::{
    dry_run::DryRun,
    request::{Request, Scope},
    respond::Reply,
    responder::{Departure, Responder},
    thread::Pipeline,
};
use self::{respond::ResponsePath, route::Destination};
use crate::connection::Connection;

impl Pipeline {
    /// Takes over from stages 1 and 2, and returns when the response is sent or the client has left.
    pub async fn serve(
        &self,
        connection: &Connection,
        decoded: Result<Request, Refusal>,
        responder: &mut impl Responder,
    ) {
        let snapshot = self.snapshot.get();
        let mut record = Record::new(&self.telemetry, snapshot.observers.as_ref(), connection.logged_peer());
        let interim = InterimResponses::default();
        let scope = Scope {
            snapshot: &snapshot,
            connection,
            interim: &interim,
            dry_run: None,
        };
        let reply = match decoded {
            Ok(mut request) => {
                record.note_request(&request.head, connection.scheme());
                let answered = responder
                    .wait_for(pin!(self.answer(scope, &mut request, &mut record)), &interim)
                    .await;
                request.body.stop_recording();
                match answered {
                    Ok(reply) => reply,
                    Err(departure) => return departure.note_in(&mut record),
                }
            }
            Err(refusal) => rarely(|| self.refuse(scope, refusal, &mut record)).await,
        };
        // A long response must not keep an old config alive.
        drop(snapshot);

        // 9. Encode and record. The record is told when it is dropped, however the response ends.
        responder.encode(reply, &mut record).await;
    }

    /// Stages 3 to 8.
    pub async fn answer(&self, scope: Scope<'_>, request: &mut Request, record: &mut Record<'_>) -> Reply {
        let mut path = ResponsePath::default();
        let mut outcome = self.handle(scope, request, &mut path, record).await;

        // 8. Respond.
        if let Some(translation) = path.translation.take()
            && (scope.dry_run.is_none() || outcome.is_err())
        {
            outcome = rarely(|| translation.finish(outcome, &mut request.head)).await;
        }
        if request.is_connect
            && let Ok(response) = &outcome
            && let Err(error) = websocket::check_answer(&request.head, &response.head)
        {
            outcome = Err(error);
        }
        let mut answer = path.begin(outcome, scope, &request.head, record);
        if path.may_replace(&answer, scope) {
            rarely(|| path.replace_error(&self.upstreams, &mut answer, &request.head, record)).await;
        }
        path.finish(answer, &request.head, scope.interim, record)
    }

    /// Stage 8 alone, for a request that could not be decoded.
    async fn refuse(&self, scope: Scope<'_>, refusal: Refusal, record: &mut Record<'_>) -> Reply {
        if let Some(head) = &refusal.head {
            record.note_request(head, scope.connection.scheme());
        }
        let head = refusal.head.unwrap_or_default();
        let mut path = ResponsePath::default();
        let mut answer = path.begin(Err(refusal.error), scope, &head, record);
        path.replace_error(&self.upstreams, &mut answer, &head, record).await;
        path.finish(answer, &head, scope.interim, record)
    }

    /// Stages 3 to 7. Any of them may fail the request, and each leaves in `path` what the response must pass.
    async fn handle<'a>(
        &self,
        scope: Scope<'a>,
        request: &mut Request,
        path: &mut ResponsePath<'a>,
        record: &mut Record<'_>,
    ) -> Result<Response, Error> {
        // 3. Normalise.
        let normalized = request.normalize(scope)?;
        let host = normalized.hostname()?;

        // 4. Route.
        let listener = match route::destination(scope, &host)? {
            Destination::Listener(listener) => listener,
            Destination::Service(address) => {
                return rarely(|| forward::to_service(&self.upstreams, address, scope, &normalized, request)).await;
            }
        };
        path.listener = Some(listener);
        scope.snapshot.note_gateway(listener, &request.head.fields, record);
        if let Some(http3) = listener.settings.http3 {
            path.alt_svc = route::alt_svc(scope, http3, &normalized);
        }
        let client = route::enter_listener(scope, listener, &host, &normalized, &mut request.head, record)?;
        let matched = filter::ListenerMatch {
            listener,
            host: &host,
            client,
        };
        if let Some(login) = scope.snapshot.login_for(listener, &host, &request.head) {
            return rarely(|| filter::run_login(&self.filters, scope, login, matched, request, path)).await;
        }
        if !listener.filters.is_empty() {
            let filtering = rarely(|| filter::run_before_routing(&self.filters, scope, matched, request, path, record));
            if let Some(answer) = filtering.await? {
                return Ok(answer);
            }
        }
        let mut route = route::find_rule(scope, listener, &host, &mut request.head, client, record);
        route
            .choose_backend(scope, &self.upstreams, &request.head, record.began())
            .await;
        if let Some(visit) = &scope.connection.visit {
            route.backend = Some(&visit.application);
        }
        path.follow(scope.snapshot, &route, self.telemetry.thread);
        admit::check_path(scope.snapshot, &route, &host, &mut request.head)?;
        admit::within_budget(route.deadline).await?;

        // 5. Request filters.
        if !path.chain.is_empty() {
            if let Some(answer) = filter::run(&self.filters, scope, &route, &host, request, path).await? {
                return Ok(answer);
            }
            route.forwarding = path.chain.forwarding();
        }
        let backend = route.require_backend()?;
        if let Some(translation) = &path.translation {
            admit::check_method(scope.snapshot, &route, &host, &request.head)?;
            route.deadline = [route.deadline, translation.deadline].into_iter().flatten().min();
        }
        if let Some(dry_run) = scope.dry_run {
            return dry_run.forward(backend, &request.head);
        }

        // 6. Pick an endpoint.
        let mut picker = forward::picker(&self.upstreams, backend, scope, &route, request, record.attempts());
        let lease = picker.pick().await?;

        // 7. Forward.
        forward::send(&mut picker, lease, scope, &route, request, path).await
    }
}
