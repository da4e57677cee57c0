//! What the pipeline needs of each version of HTTP, on the way back to the client.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use portico_http::{Error, InterimResponses, ResponseHead};
use portico_telemetry::Record;

use super::respond::Reply;

/// Why a client will take no response.
pub(crate) enum Departure {
    Left,
    /// It broke the protocol, or took too long.
    Failed(Error),
}

impl Departure {
    pub fn note_in(self, record: &mut Record<'_>) {
        if let Self::Failed(error) = self {
            record.note_error(error);
        }
    }
}

/// Answers one request.
pub(crate) trait Responder {
    fn send_interim(&mut self, head: ResponseHead);

    /// Watches the client while the response is awaited.
    fn poll_departure(&mut self, cx: &mut Context<'_>) -> Poll<Departure>;

    /// Sends the final response, and notes in `record` how much of it was sent.
    async fn encode(&mut self, reply: Reply, record: &mut Record<'_>);

    /// Passes interim responses on until the reply is there. If the client goes first, the work is abandoned.
    async fn wait_for(
        &mut self,
        mut answering: Pin<&mut impl Future<Output = Reply>>,
        interim: &InterimResponses,
    ) -> Result<Reply, Departure> {
        poll_fn(|cx| {
            let answered = answering.as_mut().poll(cx);
            while let Some(head) = interim.pop() {
                self.send_interim(head);
            }
            match answered {
                Poll::Ready(reply) => Poll::Ready(Ok(reply)),
                Poll::Pending => self.poll_departure(cx).map(Err),
            }
        })
        .await
    }
}
