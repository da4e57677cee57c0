//! A GatewayPolicy's `accessLog`.

use std::sync::Arc;

use portico_api::{Name, Quoted, policy::gateway as api};
use portico_ir::{self as ir, LogSource, USUAL_LOG_FIELDS};

use super::at;
use crate::stages::filter::header_name;

const CREDENTIAL_HEADERS: [&str; 5] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "set-cookie",
    "x-api-key",
];

#[derive(Clone, PartialEq)]
pub(super) struct AccessLog {
    pub format: ir::LogFormat,
    pub fields: Option<Arc<ir::LogFields>>,
}

pub(super) fn compile(spec: &api::AccessLog) -> Result<AccessLog, String> {
    Ok(AccessLog {
        format: match spec.format {
            Some(api::LogFormat::Text) => ir::LogFormat::Text,
            Some(api::LogFormat::Json) | None => ir::LogFormat::Json,
        },
        fields: spec.fields.as_deref().map(fields).transpose()?.map(Arc::new),
    })
}

fn fields(names: &[Name]) -> Result<ir::LogFields, String> {
    let mut fields = ir::LogFields {
        omitted: USUAL_LOG_FIELDS.map(Name::from).into(),
        extra: Vec::new(),
    };
    for (index, name) in names.iter().enumerate() {
        match &**name {
            "time" | "gateway" => {}
            "default" => fields.omitted.clear(),
            usual if USUAL_LOG_FIELDS.contains(&usual) => fields.omitted.retain(|omitted| omitted != name),
            other => {
                let (key, source) = at(&format!("accessLog.fields[{index}]"), extra_field(other))?;
                if fields.extra.iter().all(|(earlier, _)| *earlier != key) {
                    fields.extra.push((key, source));
                }
            }
        }
    }
    Ok(fields)
}

fn extra_field(text: &str) -> Result<(Name, LogSource), String> {
    Ok(match text.split_once(':') {
        None if text == "subject" => ("subject".into(), LogSource::Claim("sub".into())),
        Some(("claim", name)) if !name.is_empty() => (key("claim", name), LogSource::Claim(name.into())),
        Some(("requestHeader", name)) => (key("request_header", name), LogSource::RequestHeader(header(name)?)),
        Some(("responseHeader", name)) => (key("response_header", name), LogSource::ResponseHeader(header(name)?)),
        _ => {
            return Err(format!(
                "{} is not default, subject, claim:NAME, requestHeader:NAME, responseHeader:NAME or one of {}",
                Quoted(text),
                USUAL_LOG_FIELDS.join(", ")
            ));
        }
    })
}

fn header(name: &str) -> Result<Name, String> {
    let name = header_name(&name.trim().into())?;
    if CREDENTIAL_HEADERS.contains(&&*name) {
        return Err(format!("{name} holds credentials, so it is never logged"));
    }
    Ok(name)
}

/// It needs no escapes in either format.
fn key(prefix: &str, name: &str) -> Name {
    let plain = name
        .trim()
        .replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    format!("{prefix}_{}", plain.to_ascii_lowercase()).into()
}
