//! The way from a request's body to its mirrors. A mirror never reads from the client, so it cannot slow the request.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
    task::{Context, Poll, Waker},
};

use portico_net::{Backlog, limits};

use crate::{BodySource, Chunk, Error, Fields};

/// Those of one body.
#[derive(Default)]
pub(super) struct Mirrors(Vec<Weak<RefCell<Queue>>>);

/// What a mirror reads from.
pub(super) struct Feed(Rc<RefCell<Queue>>);

#[derive(Default)]
struct Queue {
    data: Backlog,
    trailers: Option<Fields>,
    /// Set when nothing more will be added.
    outcome: Option<Result<(), Error>>,
    reader: Option<Waker>,
}

impl Mirrors {
    pub fn add(&mut self) -> Feed {
        let queue = Rc::default();
        self.0.push(Rc::downgrade(&queue));
        Feed(queue)
    }

    pub fn push(&self, chunk: &Chunk) {
        self.update(|queue| match chunk {
            Chunk::Data(_) if queue.data.len() > limits::MIRROR_BYTES => queue.end(Err(Error::RequestAborted)),
            Chunk::Data(data) => queue.data.push(data),
            Chunk::Trailers(trailers) => queue.trailers = Some(trailers.clone()),
        });
    }

    pub fn end(&self, outcome: Result<(), Error>) {
        self.update(|queue| queue.end(outcome));
    }

    /// Changes the queue of each mirror that still follows the body, and wakes it.
    fn update(&self, change: impl Fn(&mut Queue)) {
        for queue in self.0.iter().filter_map(Weak::upgrade) {
            let queue = &mut *queue.borrow_mut();
            if queue.outcome.is_none() {
                change(queue);
            }
            if let Some(reader) = queue.reader.take() {
                reader.wake();
            }
        }
    }
}

impl Drop for Mirrors {
    fn drop(&mut self) {
        self.end(Err(Error::RequestAborted));
    }
}

impl Queue {
    fn end(&mut self, outcome: Result<(), Error>) {
        if outcome.is_err() {
            self.data = Backlog::default();
        }
        self.outcome = Some(outcome);
    }
}

impl BodySource for Feed {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        let queue = &mut *self.0.borrow_mut();
        if let Some(data) = queue.data.pop() {
            return Poll::Ready(Ok(Some(Chunk::Data(data))));
        }
        match queue.outcome {
            Some(outcome) => Poll::Ready(outcome.map(|()| queue.trailers.take().map(Chunk::Trailers))),
            None => {
                queue.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    fn is_complete(&self) -> bool {
        let queue = self.0.borrow();
        queue.outcome == Some(Ok(())) && queue.data.is_empty() && queue.trailers.is_none()
    }
}
