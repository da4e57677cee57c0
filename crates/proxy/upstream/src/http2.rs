//! HTTP/2 towards a backend. Streams are counted, and a full connection gets a sibling.

mod cancel;
mod connection;
mod liveness;
mod socket;
mod stream;

use std::{cell::RefCell, rc::Rc};

use portico_http::Error;
use tokio::sync::Mutex;

pub(crate) use self::{connection::Connection, stream::Stream};
use crate::{connector::Connector, failures};

/// One endpoint's connections.
#[derive(Default)]
pub(crate) struct Pool {
    connections: RefCell<Vec<Rc<Connection>>>,
    /// Requests that arrive together share one handshake.
    connecting: Mutex<()>,
}

impl Pool {
    /// A connection with room for another stream.
    pub fn take(&self, has_body: bool) -> Option<Rc<Connection>> {
        self.connections
            .borrow()
            .iter()
            .find(|connection| connection.has_room(has_body))
            .cloned()
    }

    pub async fn connect(&self, connector: &Connector<'_>, has_body: bool) -> Result<Rc<Connection>, Error> {
        let connecting = async {
            let _turn = self.connecting.lock().await;
            if let Some(connection) = self.take(has_body) {
                return Ok(connection);
            }
            let connection = match Connection::handshake(connector.open().await?).await {
                Ok(connection) => Rc::new(connection),
                Err(cause) => {
                    let text = "it does not speak HTTP/2, or it closed the connection at once";
                    failures::report_as(connector.address, Error::ConnectFailed, text, Some(&cause));
                    return Err(Error::ConnectFailed);
                }
            };
            self.connections.borrow_mut().push(connection.clone());
            Ok(connection)
        };
        connector.within_timeout(connecting).await
    }

    pub fn sweep(&self) {
        self.connections
            .borrow_mut()
            .retain(|connection| connection.is_worth_keeping());
    }

    pub fn close_idle(&self) {
        self.connections
            .borrow_mut()
            .retain(|connection| connection.streams() > 0);
    }

    pub fn is_empty(&self) -> bool {
        self.connections.borrow().is_empty()
    }
}
