//! `ingressNginx`: the headers and the statuses of ingress-nginx.
//!
//! The chain and a few other filters behave differently while a request has this one, and say so where they do.

use http::{HeaderName, HeaderValue, StatusCode};
use portico_http::{
    Error, Scheme,
    names::{X_FORWARDED_FOR, X_REAL_IP},
};
use portico_ir::{self as ir, InField, InvalidSetting};

use crate::{
    BackendChoice, FilterContext, Mode, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
    origin::usual_port,
    template::header_value,
};

static X_FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
static X_FORWARDED_SCHEME: HeaderName = HeaderName::from_static("x-forwarded-scheme");
static X_ORIGINAL_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-original-forwarded-for");
static X_ORIGINAL_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-original-forwarded-host");
static X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
static X_SCHEME: HeaderName = HeaderName::from_static("x-scheme");
const CERTIFICATE_PREFIX: &[u8] = b"ssl-client-";

pub(crate) struct IngressNginx {
    limit_status: StatusCode,
    spec: ir::IngressNginx,
}

impl Declare for IngressNginx {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "ingressNginx",
            phase: Phase::Preparation,
            levels: Levels::MostSpecificRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        "its headers, statuses and order".into()
    }
}

impl IngressNginx {
    pub fn new(spec: ir::IngressNginx) -> Result<Self, InvalidSetting> {
        let limit_status = StatusCode::from_u16(spec.limit_status).in_field("ingressNginx.limitStatus")?;
        Ok(Self { limit_status, spec })
    }

    pub fn apply(&self, context: &mut FilterContext<'_>) -> Result<(), Error> {
        self.remove_unwanted(context);
        let scheme = context.outer_scheme();
        let port = if scheme == context.client.scheme {
            context.client.listener_port
        } else {
            usual_port(scheme.as_str())
        };
        let fields = &mut context.head.fields;
        fields.set(&X_FORWARDED_PORT, port.into());
        fields.set(&X_FORWARDED_SCHEME, HeaderValue::from_static(scheme.as_str()));
        fields.set(&X_SCHEME, HeaderValue::from_static(scheme.as_str()));
        if fields.get(&X_REQUEST_ID).is_none_or(<[u8]>::is_empty) {
            let id = if context.mode == Mode::Dry {
                0
            } else {
                fastrand::u128(..)
            };
            fields.set(&X_REQUEST_ID, header_value(format!("{id:032x}").into())?);
        }

        // The proxy has added the peer to whatever the client sent.
        let forwarded_for = fields.get(&X_FORWARDED_FOR).unwrap_or_default();
        match forwarded_for.iter().rposition(|byte| *byte == b',') {
            Some(end) => {
                let original = header_value(forwarded_for[..end].into())?;
                fields.set(&X_ORIGINAL_FORWARDED_FOR, original);
                if !self.spec.appends_forwarded_for
                    && let Some(client) = fields.get_shared(&X_REAL_IP)
                {
                    fields.set(&X_FORWARDED_FOR, client);
                }
            }
            None => fields.remove(&X_ORIGINAL_FORWARDED_FOR),
        }
        fields.remove(&X_ORIGINAL_FORWARDED_HOST);
        Ok(())
    }

    /// A backend may trust the headers about certificates, and over plain HTTP no filter would replace them.
    fn remove_unwanted(&self, context: &mut FilterContext<'_>) {
        let is_plain = context.client.scheme == Scheme::Http;
        context.head.fields.remove_where(|field| {
            let start = field.name.get(..CERTIFICATE_PREFIX.len()).unwrap_or_default();
            let is_about_certificate = is_plain && start.eq_ignore_ascii_case(CERTIFICATE_PREFIX);
            is_about_certificate || (!self.spec.keeps_underscores && field.name.contains(&b'_'))
        });
    }

    pub fn status_of(&self, error: Error) -> StatusCode {
        match error {
            Error::ConnectFailed | Error::BackendRefused => StatusCode::BAD_GATEWAY,
            Error::RateLimited | Error::TooManyAtOnce => self.limit_status,
            Error::InvalidPolicy | Error::InvalidRule => StatusCode::SERVICE_UNAVAILABLE,
            Error::AuthUnavailable => StatusCode::INTERNAL_SERVER_ERROR,
            _ => error.status(),
        }
    }
}

/// ingress-nginx answers 503 for a backend with no endpoints before it looks at who is asking.
pub(crate) struct RequireEndpoints;

impl Declare for RequireEndpoints {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "ingressNginx",
            phase: Phase::Availability,
            levels: Levels::MostSpecificRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        "503 if the backend has no endpoints".into()
    }
}

impl RequireEndpoints {
    pub fn check(&self, context: &FilterContext<'_>) -> Result<(), Error> {
        match context.routing.backend {
            BackendChoice::Chosen(backend) if !backend.may_have_endpoints() => Err(Error::NoEndpoints),
            _ => Ok(()),
        }
    }
}
