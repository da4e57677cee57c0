//! Stage 8: the one path that every response takes, whether a backend, a filter or an error made it.

use http::{Method, header::CONTENT_LENGTH};
use portico_filters::{Chain, Identity, Response, ResponseBody};
use portico_http::{Error, Fields, InterimResponses, Refusal, RequestHead};
use portico_telemetry::{Record, ThreadIndex, ThreadRouteCounters};
use tokio::time::Instant;

use super::route::Route;
use crate::{connection::Connection, snapshot::Snapshot};

/// A response that is ready to be encoded.
pub(crate) struct Reply {
    pub response: Response,
    /// Whether a body follows the head, even an empty one.
    pub has_body: bool,
    /// Why the proxy failed the request, if it did.
    pub error: Option<Error>,
    /// Whether an HTTP/1 connection is of no further use.
    pub ends_connection: bool,
    /// Whether the client asked to be told to send its body, and never was.
    pub withheld_continue: bool,
    /// When a client that is not taking the response is cut off. An error has none, since it may be the 504 itself.
    pub deadline: Option<Instant>,
}

/// What a response must pass. It is as much as the request had reached when it ended.
#[derive(Default)]
pub(super) struct ResponsePath<'a> {
    is_routed: bool,
    pub chain: Chain<'a>,
    /// What the request's filters want added, such as a challenge.
    pub added_fields: Fields,
    /// Set if the listener has filters of its own.
    pub before_routing: Option<Box<BeforeRouting<'a>>>,
    route_counters: Option<&'a ThreadRouteCounters>,
    deadline: Option<Instant>,
}

/// What a listener's own filters have left for the later stages.
pub(super) struct BeforeRouting<'a> {
    pub chain: Chain<'a>,
    pub identity: Identity,
    pub added_fields: Fields,
}

impl BeforeRouting<'_> {
    #[cold]
    fn on_response(&self, request: &RequestHead, response: &mut Response) {
        response.head.fields.extend(&self.added_fields);
        self.chain.on_response(request, response);
    }
}

impl<'a> ResponsePath<'a> {
    pub fn follow(&mut self, snapshot: &'a Snapshot, route: &Route<'a>, thread: ThreadIndex) {
        self.is_routed = true;
        self.deadline = route.deadline;
        self.route_counters = route.rule.and_then(|rule| rule.counters(thread));
        // With thousands of routes this misses the cache, and so does the backend. Side by side, the two waits overlap.
        if let Some(counters) = self.route_counters {
            counters.prefetch();
        }
        self.chain = snapshot.chain(Some(route.listener), route.rule, route.backend_ref);
    }

    pub fn respond(
        &self,
        outcome: Result<Response, Error>,
        request: &RequestHead,
        interim: &InterimResponses,
        record: &mut Record<'_>,
    ) -> Reply {
        let error = outcome.as_ref().err().copied();
        let mut response = match outcome {
            Ok(response) => response,
            Err(error) => {
                record.note_error(error);
                Response::of_error(error, request.fields.is_grpc())
            }
        };
        response.head.fields.extend(&self.added_fields);
        self.chain.on_response(request, &mut response);
        if let Some(before_routing) = &self.before_routing {
            before_routing.on_response(request, &mut response);
        }
        record.note_response(&mut response.head, self.route_counters);

        let has_body = response.head.allows_body() && request.method != Method::HEAD;
        if !has_body {
            leave_out_body(&mut response);
        }
        let ends_connection = error.is_some_and(|error| self.ends_connection(error));
        Reply {
            response,
            has_body,
            error,
            ends_connection,
            withheld_continue: interim.awaits_continue(),
            deadline: if error.is_none() { self.deadline } else { None },
        }
    }

    fn ends_connection(&self, error: Error) -> bool {
        match error {
            Error::NoRoute => false,
            Error::ClientTimeout => true,
            // What is refused before routing is wrong with the client or with its connection.
            _ => !self.is_routed && self.before_routing.is_none(),
        }
    }
}

/// The proxy's own reply to HEAD has the length of the body that GET would have had.
fn leave_out_body(response: &mut Response) {
    if let ResponseBody::Fixed(data) = &mut response.body {
        if response.head.allows_body() && !response.head.fields.contains(&CONTENT_LENGTH) {
            response.head.fields.append(&CONTENT_LENGTH, data.len().into());
        }
        data.clear();
    }
}

/// The reply to a request that could not be decoded.
#[cold]
pub(super) fn refuse(refusal: Refusal, connection: &Connection, record: &mut Record<'_>) -> Reply {
    if let Some(head) = &refusal.head {
        record.note_request(head, connection.scheme());
    }
    let head = refusal.head.unwrap_or_default();
    ResponsePath::default().respond(Err(refusal.error), &head, &InterimResponses::default(), record)
}
