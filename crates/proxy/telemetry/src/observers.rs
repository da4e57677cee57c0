//! Which of logs and spans are on.

use std::sync::Arc;

use portico_ir::{self as ir, LogFormat, Name};
use portico_upstream::side_call::Server;

pub struct Observers {
    pub(crate) log_format: Option<LogFormat>,
    pub(crate) collector: Option<Arc<Collector>>,
}

pub(crate) struct Collector {
    pub settings: Arc<ir::Tracing>,
    pub server: Server,
}

impl Observers {
    /// Of several Gateways, the first to set a field decides it. It is `None` if both are off.
    pub fn of<'a>(gateways: impl IntoIterator<Item = (&'a Name, &'a Arc<ir::Gateway>)>) -> Option<Arc<Self>> {
        let mut log_format = None;
        let mut collector = None;
        for (name, gateway) in gateways {
            log_format = log_format.or(gateway.access_log);
            if collector.is_none()
                && let Some(settings) = &gateway.tracing
            {
                match Server::new(name, &settings.url, "tracing.url") {
                    Ok(server) => {
                        collector = Some(Arc::new(Collector {
                            settings: settings.clone(),
                            server,
                        }))
                    }
                    Err(error) => tracing::error!(gateway = %name, %error, "tracing is off"),
                }
            }
        }
        if log_format.is_none() && collector.is_none() {
            return None;
        }
        Some(Arc::new(Self { log_format, collector }))
    }
}
