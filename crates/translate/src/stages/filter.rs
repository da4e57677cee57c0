//! The settings of Gateway API's filters, for rules and listeners alike. An error does not name the filter.

use portico_api::{
    Kind, Name, NamespacedName, ObjectKey, Quoted,
    filter::{
        AuthProtocol, Cors, ExternalAuth, Header, HeaderModifier, PathModifier, PathModifierType, Redirect, Rewrite,
    },
    reference::Reference,
    status::{Problem, Reason},
};
use portico_ir::{self as ir, BackendProtocol};

/// The most of a request body that is held for an authorization server.
const MAX_AUTH_BODY: i64 = 1 << 20;

/// The FilterPolicy that an `ExtensionRef` filter names.
pub(super) fn extension(reference: &Reference, namespace: &Name) -> Result<ObjectKey, Problem> {
    if !reference.is(Kind::FilterPolicy) {
        let kind = reference.qualified_kind(Kind::FilterPolicy);
        return Err(Reason::InvalidKind.because(format!("{kind} is not a filter that Portico knows")));
    }
    Ok(NamespacedName::new(namespace.clone(), reference.name.clone()).of_kind(Kind::FilterPolicy))
}

/// The filter with no backend yet, and the protocol to resolve that with.
pub(super) fn external_auth(spec: &ExternalAuth) -> Result<(Box<ir::ExternalAuth>, BackendProtocol), String> {
    let (transport, config, protocol) = match &spec.protocol {
        AuthProtocol::Grpc => (BackendProtocol::Http2, &spec.grpc, ir::AuthProtocol::Grpc),
        AuthProtocol::Http => {
            let protocol = ir::AuthProtocol::Http {
                path_prefix: absolute(&spec.http.path)?.trim_end_matches('/').into(),
                response_headers: header_names(&spec.http.allowed_response_headers)?,
            };
            (BackendProtocol::Http1, &spec.http, protocol)
        }
        AuthProtocol::Unknown(name) => return Err(format!("unknown protocol {name}")),
    };
    if !(0..=MAX_AUTH_BODY).contains(&spec.forward_body.max_size) {
        return Err(format!("forwardBody.maxSize must be from 0 to {MAX_AUTH_BODY}"));
    }
    let auth = ir::ExternalAuth {
        backend: Name::default(),
        protocol,
        request_headers: header_names(&config.allowed_headers)?,
        max_body: spec.forward_body.max_size as usize,
    };
    Ok((auth.into(), transport))
}

/// In lower case.
pub(super) fn header_name(name: &Name) -> Result<Name, String> {
    match name.parse::<http::HeaderName>() {
        Ok(parsed) => Ok(parsed.as_str().into()),
        Err(_) => Err(format!("{} is not a header name", Quoted(name))),
    }
}

fn header_names(names: &[Name]) -> Result<Vec<Name>, String> {
    names.iter().map(header_name).collect()
}

pub(super) fn settable_header(name: &Name) -> Result<Name, String> {
    let name = header_name(name)?;
    if ir::is_managed_header(&name) {
        return Err(format!("the proxy manages the header {name} itself"));
    }
    Ok(name)
}

pub(super) fn header_modifier(spec: &HeaderModifier) -> Result<ir::HeaderModifier, String> {
    let add = header_pairs(&spec.add)?;
    if add.iter().any(|(name, _)| &**name == "host") {
        return Err("a request has only one host header: use set".into());
    }
    // Nothing by any other name is ever forwarded.
    let removable = spec.remove.iter().filter_map(|name| settable_header(name).ok());
    Ok(ir::HeaderModifier {
        set: header_pairs(&spec.set)?,
        add,
        remove: removable.collect(),
    })
}

/// Of several entries with one name, only the first counts.
fn header_pairs(headers: &[Header]) -> Result<Vec<(Name, Name)>, String> {
    let mut pairs: Vec<(Name, Name)> = Vec::new();
    for Header { name, value } in headers {
        let name = settable_header(name)?;
        let is_bad_host = &*name == "host" && value.parse::<http::uri::Authority>().is_err();
        if is_bad_host || http::HeaderValue::from_str(value).is_err() {
            return Err(format!("the value for {name} is not valid in that header"));
        }
        if !pairs.iter().any(|(earlier, _)| *earlier == name) {
            pairs.push((name, value.clone()));
        }
    }
    Ok(pairs)
}

pub(super) fn redirect(spec: &Redirect) -> Result<ir::Redirect, String> {
    let status = spec.status_code.unwrap_or(302);
    if !matches!(status, 301 | 302 | 303 | 307 | 308) {
        return Err("statusCode is not 301, 302, 303, 307 or 308".into());
    }
    if !matches!(spec.scheme.as_deref(), None | Some("http" | "https")) {
        return Err("scheme is not http or https".into());
    }
    Ok(ir::Redirect {
        status,
        scheme: spec.scheme.clone(),
        hostname: spec.hostname.clone(),
        port: spec.port,
        path: spec.path.as_ref().map(path).transpose()?,
    })
}

pub(super) fn rewrite(spec: &Rewrite) -> Result<ir::Rewrite, String> {
    Ok(ir::Rewrite {
        hostname: spec.hostname.clone(),
        path: spec.path.as_ref().map(path).transpose()?,
    })
}

fn path(spec: &PathModifier) -> Result<ir::PathModifier, String> {
    match (&spec.kind, &spec.replace_full_path, &spec.replace_prefix_match) {
        (PathModifierType::ReplaceFullPath, Some(full), _) => Ok(ir::PathModifier::Full(absolute(full)?.into())),
        (PathModifierType::ReplacePrefixMatch, _, Some(prefix)) => {
            Ok(ir::PathModifier::Prefix(absolute(prefix)?.trim_end_matches('/').into()))
        }
        _ => Err("path: unknown type, or no value for it".into()),
    }
}

/// The API puts no limit on these paths' characters, and they end up in a request line.
pub(super) fn absolute(path: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@/%".contains(&byte);
    if !path.bytes().all(is_allowed) {
        return Err(format!(
            "the path {} has characters that must be percent-encoded",
            Quoted(path)
        ));
    }
    Ok(format!("/{}", path.strip_prefix('/').unwrap_or(path)))
}

pub(super) fn cors(spec: &Cors) -> Box<ir::Cors> {
    Box::new(ir::Cors {
        origins: spec.allow_origins.clone(),
        credentials: spec.allow_credentials,
        methods: spec.allow_methods.clone(),
        headers: spec.allow_headers.clone(),
        expose: spec.expose_headers.clone(),
        max_age: spec.max_age.unwrap_or(5),
    })
}
