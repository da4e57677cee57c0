//! A backend, ready to be connected to.

use std::{net::SocketAddr, sync::Arc};

use portico_ir::{self as ir, BackendProtocol, Name};

use super::Id;
use crate::tls::{Connector, Connectors};

pub(crate) struct Backend {
    pub id: Id,
    pub protocol: BackendProtocol,
    pub tls: Option<Arc<Connector>>,
    pub endpoints: Endpoints,
}

pub(crate) enum Endpoints {
    /// Sorted.
    Addresses(Box<[SocketAddr]>),
    Dns {
        host: Name,
        port: u16,
        allow_local: bool,
    },
}

impl Backend {
    pub fn new(id: Id, spec: &ir::Backend, connectors: &mut Connectors) -> Result<Self, rustls::Error> {
        let endpoints = match spec.endpoints.clone() {
            ir::Endpoints::Addresses(mut addresses) => {
                addresses.sort_unstable();
                Endpoints::Addresses(addresses.into())
            }
            ir::Endpoints::Dns { host, port, allow_local } => Endpoints::Dns { host, port, allow_local },
        };
        let tls = spec.tls.as_ref().map(|tls| connectors.get(tls, spec.protocol)).transpose()?;
        Ok(Self { id, protocol: spec.protocol, tls, endpoints })
    }
}
