//! Which of logs and spans are on.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use portico_ir::{self as ir, AttributeSource, InField, InvalidSetting, LogFormat, Name};
use portico_upstream::side_call::Server;

pub struct Observers {
    pub(crate) log_format: Option<LogFormat>,
    pub(crate) collector: Option<Arc<Collector>>,
}

pub(crate) struct Collector {
    pub settings: Arc<ir::Tracing>,
    pub server: Server,
    /// The attributes that are taken from headers, each with its header.
    pub header_attributes: Vec<(Name, HeaderName)>,
}

impl Collector {
    fn new(gateway: &str, settings: &Arc<ir::Tracing>) -> Result<Self, InvalidSetting> {
        let mut server = Server::new(gateway, &settings.url, "tracing.url")?;
        let mut header_attributes = Vec::new();
        if let Some(details) = &settings.details {
            for (name, value) in &details.headers {
                let name = name.parse::<HeaderName>().in_field("tracing.provider.headers")?;
                let value = HeaderValue::from_bytes(value.expose()).in_field("tracing.provider.headers")?;
                server.headers.push((name, value));
            }
            for (key, source) in &details.attributes {
                if let AttributeSource::Header(name) = source {
                    header_attributes.push((key.clone(), name.parse::<HeaderName>().in_field("tracing.attributes")?));
                }
            }
        }
        Ok(Self {
            settings: settings.clone(),
            server,
            header_attributes,
        })
    }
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
                match Collector::new(name, settings) {
                    Ok(made) => collector = Some(Arc::new(made)),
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
