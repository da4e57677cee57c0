//! Which of logs and spans are on.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use http::{HeaderName, HeaderValue};
use portico_ir::{self as ir, AttributeSource, InField, InvalidSetting, LogFormat, LogSource, Name, USUAL_LOG_FIELDS};
use portico_net::Id;
use portico_upstream::side_call::Server;

#[derive(Default)]
pub struct Observers {
    /// In a shared fleet, a request changes to its Gateway's once that is known. One that is not listed has none.
    pub(crate) by_gateway: Option<HashMap<Id, Observers>>,
    pub(crate) log_format: Option<LogFormat>,
    pub(crate) log_fields: Option<Arc<LogFields>>,
    pub(crate) collector: Option<Arc<Collector>>,
}

/// How a line differs from the usual one.
pub(crate) struct LogFields {
    /// A bit for each of [`USUAL_LOG_FIELDS`].
    pub omitted: u32,
    /// Each with its key.
    pub extra: Vec<(Name, ExtraField)>,
}

pub(crate) enum ExtraField {
    Claim(Name),
    RequestHeader(HeaderName),
    ResponseHeader(HeaderName),
}

impl LogFields {
    fn new(spec: &ir::LogFields) -> Self {
        let mut fields = Self {
            omitted: 0,
            extra: Vec::new(),
        };
        for (index, name) in USUAL_LOG_FIELDS.iter().enumerate() {
            if spec.omitted.iter().any(|omitted| **omitted == **name) {
                fields.omitted |= 1 << index;
            }
        }
        for (key, source) in &spec.extra {
            let field = match source {
                LogSource::Claim(name) => Ok(ExtraField::Claim(name.clone())),
                LogSource::RequestHeader(name) => name.parse().map(ExtraField::RequestHeader),
                LogSource::ResponseHeader(name) => name.parse().map(ExtraField::ResponseHeader),
            };
            if let Ok(field) = field {
                fields.extra.push((key.clone(), field));
            }
        }
        fields
    }
}

pub(crate) struct Collector {
    pub gateway: Id,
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
            gateway: Id::of(gateway, ""),
            settings: settings.clone(),
            server,
            header_attributes,
        })
    }
}

impl Observers {
    /// `None` if both are off.
    pub fn of(gateways: &BTreeMap<Name, Arc<ir::Gateway>>) -> Option<Arc<Self>> {
        let Some((name, fleet)) = gateways.iter().find(|(_, gateway)| gateway.is_shared_fleet) else {
            return Self::of_first(gateways).map(Arc::new);
        };
        let mut by_gateway = HashMap::new();
        for (name, gateway) in gateways.iter().filter(|(_, gateway)| !gateway.is_shared_fleet) {
            if let Some(own) = Self::of_first([(name, gateway)]) {
                by_gateway.insert(Id::of(name, ""), own);
            }
        }
        if by_gateway.is_empty() {
            return None;
        }
        // Requests for no Gateway's host are logged, but have no spans.
        let untraced = Arc::new(ir::Gateway {
            tracing: None,
            ..ir::Gateway::clone(fleet)
        });
        Some(Arc::new(Self {
            by_gateway: Some(by_gateway),
            ..Self::of_first([(name, &untraced)]).unwrap_or_default()
        }))
    }

    pub(crate) fn omitted_fields(&self) -> u32 {
        self.log_fields.as_ref().map_or(0, |fields| fields.omitted)
    }

    /// The first Gateway to set a field decides it.
    fn of_first<'a>(gateways: impl IntoIterator<Item = (&'a Name, &'a Arc<ir::Gateway>)>) -> Option<Self> {
        let mut log_format = None;
        let mut log_fields = None;
        let mut collector = None;
        for (name, gateway) in gateways {
            if log_format.is_none() {
                log_format = gateway.access_log;
                log_fields = gateway.access_log_fields.as_deref().map(LogFields::new).map(Arc::new);
            }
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
        Some(Self {
            by_gateway: None,
            log_format,
            log_fields,
            collector,
        })
    }
}

impl ExtraField {
    pub(crate) fn holds_url(&self) -> bool {
        match self {
            Self::RequestHeader(name) => name == http::header::REFERER,
            Self::ResponseHeader(name) => name == http::header::LOCATION,
            Self::Claim(_) => false,
        }
    }
}
