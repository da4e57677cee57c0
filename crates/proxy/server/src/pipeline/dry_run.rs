//! Has the pipeline send nothing, and keeps what it would have sent.

use std::cell::{Cell, RefCell};

use http::StatusCode;
use portico_filters::Response;
use portico_http::{Error, RequestHead};
use portico_upstream::Backend;

#[derive(Default)]
pub(crate) struct DryRun {
    /// Which of the rule's backendRefs to take, in place of chance.
    pub backend_index: usize,
    /// Set if the request has reached a listener.
    pub routing_input: RefCell<Option<RoutingInput>>,
    /// Whether the listener has let it in.
    pub is_admitted: Cell<bool>,
    /// Set if it would have been forwarded.
    pub forwarded: RefCell<Option<RequestHead>>,
}

/// A request as the route table sees it.
pub(crate) struct RoutingInput {
    pub host: String,
    pub head: RequestHead,
}

impl DryRun {
    pub(super) fn note_routing_input(&self, host: &str, head: &RequestHead) {
        self.routing_input.replace(Some(RoutingInput {
            host: host.into(),
            head: head.clone(),
        }));
    }

    /// Stands in for stages 6 and 7. Its response only lets stage 8 run, and is not shown.
    pub(super) fn forward(&self, backend: &Backend, head: &RequestHead) -> Result<Response, Error> {
        if !backend.may_have_endpoints() {
            return Err(Error::NoEndpoints);
        }
        self.forwarded.replace(Some(head.clone()));
        Ok(Response::empty(StatusCode::OK))
    }
}
