//! HTTP/2 towards a backend. Streams are counted, and a full connection gets a sibling.

mod connection;
mod stream;

use std::{cell::RefCell, rc::Rc};

use portico_http::Error;
use tokio::sync::Mutex;

pub(crate) use self::{connection::Connection, stream::Stream};
use crate::connector::Connector;

/// One endpoint's connections.
#[derive(Default)]
pub(crate) struct Pool {
    connections: RefCell<Vec<Rc<Connection>>>,
    /// Requests that arrive together share one handshake.
    connecting: Mutex<()>,
}

impl Pool {
    /// A connection with room for another stream.
    pub fn take(&self) -> Option<Rc<Connection>> {
        self.connections
            .borrow()
            .iter()
            .find(|connection| connection.has_room())
            .cloned()
    }

    pub async fn connect(&self, connector: &Connector<'_>) -> Result<Rc<Connection>, Error> {
        let connecting = async {
            let _turn = self.connecting.lock().await;
            if let Some(connection) = self.take() {
                return Ok(connection);
            }
            let connection = Rc::new(Connection::handshake(connector.open().await?).await?);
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

    pub fn is_empty(&self) -> bool {
        self.connections.borrow().is_empty()
    }
}
