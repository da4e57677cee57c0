//! What one thread's requests share.

use std::{rc::Rc, sync::Arc};

use http::StatusCode;
use portico_filters::FilterState;
use portico_http::{Error, RequestHead, ResponseHead};
use portico_telemetry::{Counters, Record, Telemetry, ThreadIndex};
use portico_upstream::Upstreams;

use crate::{connection::Connection, snapshot::CurrentSnapshot};

/// Each stage is given only the parts of it that it needs.
pub(crate) struct Pipeline {
    pub snapshot: Rc<CurrentSnapshot>,
    pub upstreams: Rc<Upstreams>,
    pub filters: FilterState,
    pub telemetry: Rc<Telemetry>,
}

impl Pipeline {
    pub fn new(thread: ThreadIndex, counters: Arc<Counters>) -> Self {
        let upstreams = Rc::new(Upstreams::new(counters.upstream.clone()));
        Self {
            snapshot: Rc::default(),
            filters: FilterState::new(&upstreams, &counters.filters),
            telemetry: Rc::new(Telemetry::new(thread, counters, upstreams.clone())),
            upstreams,
        }
    }

    /// Logs and counts a failure that never became a request. `status` is what the client was told, if anything.
    pub fn record_failure(&self, connection: &Connection, error: Error, status: Option<StatusCode>) {
        let snapshot = self.snapshot.get();
        let mut record = Record::new(&self.telemetry, snapshot.observers.as_ref(), connection.logged_peer());
        record.note_error(error);
        if let Some(status) = status {
            record.note_response(&mut ResponseHead::new(status), None);
        }
    }

    /// Records a head that was begun, and not finished in time.
    pub fn record_unfinished(&self, connection: &Connection, head: Option<&RequestHead>) {
        let snapshot = self.snapshot.get();
        let mut record = Record::new(&self.telemetry, snapshot.observers.as_ref(), connection.logged_peer());
        if let Some(head) = head {
            record.note_request(head, connection.scheme());
        }
        record.note_error(Error::ClientTimeout);
    }
}
