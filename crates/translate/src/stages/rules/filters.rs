//! The filters of a rule or backend. A filter that cannot run fails its requests; only a mirror is left out instead.

use portico_api::{
    Kind, Name, NamespacedName,
    filter::{
        AuthProtocol, Cors, ExternalAuth, Filter, FilterType, Header, HeaderModifier, Mirror, PathModifier,
        PathModifierType, Redirect,
    },
    reference::Reference,
    status::Reason,
};
use portico_ir::{self as ir, BackendProtocol};

use super::{Compiler, Failure, unsupported};

/// The most of a request body that is held for an authorization server.
const MAX_AUTH_BODY: i64 = 1 << 20;

/// Framing and hop-by-hop headers, which the proxy writes itself.
const MANAGED_HEADERS: [&str; 7] = [
    "connection",
    "content-length",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

impl Compiler<'_> {
    /// Also returns the policies that `ExtensionRef` filters name.
    pub(super) fn filters(&mut self, specs: &[Filter], field: &str) -> Result<(Vec<ir::Filter>, Vec<Name>), Failure> {
        let (mut filters, mut policies, mut is_complete) = (Vec::new(), Vec::new(), true);
        for (at, spec) in specs.iter().enumerate() {
            let field = format!("{field}.filters[{at}]");
            if let Some(reference) = spec
                .extension_ref
                .as_deref()
                .filter(|_| spec.kind == FilterType::ExtensionRef)
            {
                policies.push(self.extension(reference, &field));
                continue;
            }
            let filter = self
                .filter(spec, &field)
                .map_err(|cause| unsupported(format!("{field}: {cause}")))?;
            is_complete &= filter.is_some() || spec.kind == FilterType::RequestMirror;
            filters.extend(filter);
        }
        let policies = policies.into_iter().collect::<Option<_>>().filter(|_| is_complete);
        policies.map(|policies| (filters, policies)).ok_or(Failure::Unresolved)
    }

    /// A policy that is missing or invalid is named all the same: it fails in the proxy, and has its status reported.
    fn extension(&mut self, reference: &Reference, field: &str) -> Option<Name> {
        if !reference.is(Kind::FilterPolicy) {
            let kind = reference.qualified_kind(Kind::FilterPolicy);
            self.unresolved
                .push(Reason::InvalidKind.because(format!("{field}: {kind} is not a filter that Portico knows")));
            return None;
        }
        let key =
            NamespacedName::new(self.key.name.namespace.clone(), reference.name.clone()).of_kind(Kind::FilterPolicy);
        let problem = match self.cx.get(&self.cx.db.policies, &key) {
            None => Some(Reason::BackendNotFound.because(format!("{key} does not exist"))),
            Some(policy) => policy
                .compiled
                .is_err()
                .then(|| Reason::UnsupportedValue.because(format!("{key} is invalid"))),
        };
        self.unresolved.extend(problem.map(|problem| problem.at(field)));
        Some(self.policy(key.name))
    }

    /// `None` when a reference is unresolved.
    fn filter(&mut self, spec: &Filter, field: &str) -> Result<Option<ir::Filter>, String> {
        fn given<T>(settings: &Option<Box<T>>) -> Result<&T, String> {
            settings
                .as_deref()
                .ok_or_else(|| "the settings for this type are missing".into())
        }
        Ok(Some(match &spec.kind {
            FilterType::RequestHeaderModifier => {
                ir::Filter::RequestHeaders(headers(given(&spec.request_header_modifier)?)?)
            }
            FilterType::ResponseHeaderModifier => {
                ir::Filter::ResponseHeaders(headers(given(&spec.response_header_modifier)?)?)
            }
            FilterType::RequestRedirect => ir::Filter::Redirect(redirect(given(&spec.request_redirect)?)?),
            FilterType::UrlRewrite => {
                let rewrite = given(&spec.url_rewrite)?;
                ir::Filter::Rewrite(ir::Rewrite {
                    hostname: rewrite.hostname.clone(),
                    path: path(&rewrite.path)?,
                })
            }
            FilterType::Cors => ir::Filter::Cors(cors(given(&spec.cors)?)),
            FilterType::RequestMirror => return Ok(self.mirror(given(&spec.request_mirror)?, field)),
            FilterType::ExternalAuth => return self.external_auth(given(&spec.external_auth)?, field),
            FilterType::ExtensionRef => return Err("extensionRef is missing".into()),
            FilterType::Unknown(kind) => return Err(format!("unknown type {kind}")),
        }))
    }

    fn mirror(&mut self, spec: &Mirror, field: &str) -> Option<ir::Filter> {
        let (numerator, denominator) = match &spec.fraction {
            Some(fraction) => (fraction.numerator, fraction.denominator.unwrap_or(100).max(1)),
            None => (spec.percent.unwrap_or(100), 100),
        };
        let backend = self.backend(&spec.backend_ref, self.protocol(), field)?;
        Some(ir::Filter::Mirror(ir::Mirror {
            backend,
            numerator,
            denominator,
        }))
    }

    fn external_auth(&mut self, spec: &ExternalAuth, field: &str) -> Result<Option<ir::Filter>, String> {
        let names = |names: &[Name]| names.iter().map(header_name).collect::<Result<Vec<_>, _>>();
        let (transport, config, protocol) = match &spec.protocol {
            AuthProtocol::Grpc => (BackendProtocol::Http2, &spec.grpc, ir::AuthProtocol::Grpc),
            AuthProtocol::Http => {
                let path_prefix = absolute(&spec.http.path)?.trim_end_matches('/').into();
                let response_headers = names(&spec.http.allowed_response_headers)?;
                (
                    BackendProtocol::Http1,
                    &spec.http,
                    ir::AuthProtocol::Http {
                        path_prefix,
                        response_headers,
                    },
                )
            }
            AuthProtocol::Unknown(name) => return Err(format!("unknown protocol {name}")),
        };
        if !(0..=MAX_AUTH_BODY).contains(&spec.forward_body.max_size) {
            return Err(format!("forwardBody.maxSize must be from 0 to {MAX_AUTH_BODY}"));
        }
        let (request_headers, max_body) = (names(&config.allowed_headers)?, spec.forward_body.max_size as usize);
        let backend = self.backend(&spec.backend_ref, transport, field);
        Ok(backend.map(|backend| {
            ir::Filter::ExternalAuth(Box::new(ir::ExternalAuth {
                backend,
                protocol,
                request_headers,
                max_body,
            }))
        }))
    }
}

fn header_name(name: &Name) -> Result<Name, String> {
    name.parse::<http::HeaderName>()
        .map(|name| name.as_str().into())
        .map_err(|_| format!("{name:?} is not a header name"))
}

pub(crate) fn settable_header(name: &Name) -> Result<Name, String> {
    let name = header_name(name)?;
    if MANAGED_HEADERS.contains(&&*name) {
        Err(format!("the proxy manages the header {name} itself"))
    } else {
        Ok(name)
    }
}

fn headers(spec: &HeaderModifier) -> Result<ir::HeaderModifier, String> {
    let pairs = |headers: &[Header]| {
        let mut pairs: Vec<(Name, Name)> = Vec::new();
        for Header { name, value } in headers {
            let name = settable_header(name)?;
            if http::HeaderValue::from_str(value).is_err()
                || (&*name == "host" && value.parse::<http::uri::Authority>().is_err())
            {
                return Err(format!("the value for {name} is not valid in that header"));
            }
            // Of several entries with one name, only the first counts.
            if !pairs.iter().any(|(earlier, _)| *earlier == name) {
                pairs.push((name, value.clone()));
            }
        }
        Ok(pairs)
    };
    let add = pairs(&spec.add)?;
    if add.iter().any(|(name, _)| &**name == "host") {
        return Err("a request has only one host header: use set".into());
    }
    // Nothing by any other name is ever forwarded.
    let remove = spec
        .remove
        .iter()
        .filter_map(|name| settable_header(name).ok())
        .collect();
    Ok(ir::HeaderModifier {
        set: pairs(&spec.set)?,
        add,
        remove,
    })
}

fn redirect(spec: &Redirect) -> Result<ir::Redirect, String> {
    let status = spec.status_code.unwrap_or(302);
    if !matches!(status, 301 | 302 | 303 | 307 | 308)
        || !matches!(spec.scheme.as_deref(), None | Some("http" | "https"))
    {
        return Err("unknown statusCode or scheme".into());
    }
    let (scheme, hostname) = (spec.scheme.clone(), spec.hostname.clone());
    Ok(ir::Redirect {
        status,
        scheme,
        hostname,
        port: spec.port,
        path: path(&spec.path)?,
    })
}

fn path(spec: &Option<PathModifier>) -> Result<Option<ir::PathModifier>, String> {
    let Some(spec) = spec else { return Ok(None) };
    match (&spec.kind, &spec.replace_full_path, &spec.replace_prefix_match) {
        (PathModifierType::ReplaceFullPath, Some(full), _) => Ok(Some(ir::PathModifier::Full(absolute(full)?.into()))),
        (PathModifierType::ReplacePrefixMatch, _, Some(prefix)) => Ok(Some(ir::PathModifier::Prefix(
            absolute(prefix)?.trim_end_matches('/').into(),
        ))),
        _ => Err("path: unknown type, or no value for it".into()),
    }
}

/// The API puts no limit on these paths' characters, and they end up in a request line.
pub(crate) fn absolute(path: &str) -> Result<String, String> {
    if !path
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-._~!$&'()*+,;=:@/%".contains(&byte))
    {
        return Err(format!("the path {path:?} has characters that must be percent-encoded"));
    }
    Ok(format!("/{}", path.strip_prefix('/').unwrap_or(path)))
}

fn cors(spec: &Cors) -> Box<ir::Cors> {
    Box::new(ir::Cors {
        origins: spec.allow_origins.clone(),
        credentials: spec.allow_credentials,
        methods: spec.allow_methods.clone(),
        headers: spec.allow_headers.clone(),
        expose: spec.expose_headers.clone(),
        max_age: spec.max_age.unwrap_or(5),
    })
}
