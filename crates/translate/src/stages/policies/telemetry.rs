//! XTelemetryPolicy. It guards nothing, so a mistake in it only turns tracing off.

use std::sync::Arc;

use portico_api::{
    Kind, Name, ObjectKey,
    filter::Fraction,
    policy::telemetry::{Attribute, Mode, Provider, SourceType, Tracing},
    status::{Problem, Reason},
};
use portico_ir::{self as ir, BackendProtocol};

use super::{Compiled, at, targets::in_force};
use crate::{
    engine::Cx,
    stages::{
        destination::{self, Place, Target},
        filter::{header_name, settable_header},
    },
};

pub(super) const TRACES_PATH: &str = "/v1/traces";
const OTLP_GRPC_PORT: u16 = 4317;
const MAX_ATTRIBUTES: usize = 64;
const CREDENTIAL_HEADERS: [&str; 4] = ["authorization", "cookie", "proxy-authorization", "set-cookie"];

#[derive(Clone, PartialEq)]
pub(crate) enum Choice {
    /// It leaves the choice to a GatewayPolicy.
    Default,
    Off,
    On {
        collector: Target,
        tracing: Arc<ir::Tracing>,
    },
}

/// `None` if no XTelemetryPolicy decides for the Gateway.
pub(super) fn choice(cx: &Cx, gateway: &ObjectKey) -> Option<Choice> {
    let policy = in_force(cx, Kind::XTelemetryPolicy, gateway, None, None).pop()?;
    match &cx.get(&cx.db.policies, &policy)?.compiled {
        Ok(Compiled::Telemetry(Choice::Default)) => None,
        Ok(Compiled::Telemetry(choice)) => Some(choice.clone()),
        _ => Some(Choice::Off),
    }
}

/// A collector that cannot be found is returned apart.
pub(super) fn compile(cx: &Cx, key: &ObjectKey, spec: &Tracing) -> (Result<Compiled, Problem>, Option<Problem>) {
    let off = Ok(Compiled::Telemetry(Choice::Off));
    let provider = match (&spec.mode, &spec.provider) {
        (Mode::ImplementationDefault, _) => return (Ok(Compiled::Telemetry(Choice::Default)), None),
        (Mode::Disabled, _) => return (off, None),
        (Mode::Enabled, Some(provider)) => provider,
        _ => {
            let problem = Reason::Invalid.because("spec.tracing: the mode is unknown, or has no provider");
            return (Err(problem), None);
        }
    };
    let collector = match collector(cx, key, provider) {
        Ok(collector) => collector,
        Err(problem) => return (off, Some(problem.at("spec.tracing.provider.backendRef"))),
    };
    let compiled = match tracing(cx, spec, provider, &collector) {
        Ok(tracing) => Ok(Compiled::Telemetry(Choice::On {
            collector,
            tracing: tracing.into(),
        })),
        Err(cause) => Err(Reason::Invalid.because(cause)),
    };
    (compiled, None)
}

/// The API does not say which OTLP transport a provider takes, so its port and its protocol do.
fn collector(cx: &Cx, key: &ObjectKey, provider: &Provider) -> Result<Target, Problem> {
    let wanted = destination::Wanted::new(&provider.backend_ref, BackendProtocol::SameHttp);
    let mut target = destination::resolve(cx, key, wanted, false)?;
    if let Some(problem) = destination::fault(cx, &target) {
        return Err(problem);
    }
    if target.protocol == BackendProtocol::SameHttp {
        target.protocol = if target.port == OTLP_GRPC_PORT {
            BackendProtocol::Http2
        } else {
            BackendProtocol::Http1
        };
    }
    Ok(target)
}

fn tracing(cx: &Cx, spec: &Tracing, provider: &Provider, collector: &Target) -> Result<ir::Tracing, String> {
    let mut headers = Vec::new();
    for (index, header) in provider.headers.iter().enumerate() {
        let name = at(
            &format!("tracing.provider.headers[{index}]"),
            settable_header(&header.name),
        )?;
        headers.push((name, ir::Private::new(header.value.as_bytes())));
    }
    if spec.attributes.len() > MAX_ATTRIBUTES {
        return at(
            "tracing.attributes",
            Err(format!("at most {MAX_ATTRIBUTES} are allowed")),
        );
    }
    let mut attributes = Vec::new();
    for (index, attribute) in spec.attributes.iter().enumerate() {
        let source = at(&format!("tracing.attributes[{index}]"), source(attribute))?;
        attributes.push((attribute.name.clone(), source));
    }
    let sampling = fraction(&spec.sampling_rate);
    Ok(ir::Tracing {
        url: ir::policy::Url {
            backend: collector.name(),
            authority: authority(cx, collector),
            path: TRACES_PATH.into(),
        },
        service_name: spec.service_name.clone().unwrap_or_default(),
        sample_one_in: sampling.denominator.checked_div(sampling.numerator).unwrap_or(u32::MAX),
        follows_caller: spec.parent_based_sampling.mode != Mode::Disabled,
        details: Some(ir::TracingDetails {
            is_grpc: collector.protocol == BackendProtocol::Http2,
            headers,
            sampling,
            caller_sampling: fraction(&spec.parent_based_sampling.sampling_rate),
            span_name: spec.span_name.clone(),
            attributes,
        }),
    })
}

fn authority(cx: &Cx, collector: &Target) -> Name {
    let host = match &collector.place {
        Place::Service(name) => format!("{}.{}.svc", name.name, name.namespace),
        Place::XBackend(name) => match cx
            .xbackend(name)
            .map(|backend| &*backend.spec.external_hostname.hostname)
        {
            None | Some("") => name.name.to_string(),
            Some(hostname) => hostname.into(),
        },
        other => other.to_string(),
    };
    format!("{host}:{}", collector.port).into()
}

fn fraction(spec: &Option<Fraction>) -> ir::Fraction {
    match spec {
        Some(spec) => ir::Fraction {
            numerator: spec.numerator,
            denominator: spec.denominator.unwrap_or(100).max(1),
        },
        None => ir::Fraction {
            numerator: 1,
            denominator: 1,
        },
    }
}

fn source(spec: &Attribute) -> Result<ir::AttributeSource, String> {
    match &spec.source_type {
        SourceType::Literal => Ok(ir::AttributeSource::Literal(spec.literal_value.clone())),
        SourceType::Header => {
            let name = header_name(&spec.header_name)?;
            if CREDENTIAL_HEADERS.contains(&&*name) {
                return Err(format!("the header {name} holds credentials, which no span may have"));
            }
            Ok(ir::AttributeSource::Header(name))
        }
        SourceType::Attribute if ir::SPAN_ATTRIBUTES.contains(&&*spec.attribute_key) => {
            Ok(ir::AttributeSource::Attribute(spec.attribute_key.clone()))
        }
        SourceType::Attribute => Err(format!(
            "attributeKey must be one of {}",
            ir::SPAN_ATTRIBUTES.join(", ")
        )),
        SourceType::Unknown(kind) => Err(format!("Portico does not know the sourceType {kind}")),
    }
}
