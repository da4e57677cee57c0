//! `forwardAuth`: asks a server such as oauth2-proxy or Authelia, as nginx's `auth_request` and Traefik do.

use std::{rc::Rc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderName, HeaderValue, Method, StatusCode,
    header::{
        ACCEPT_ENCODING, AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HOST, IF_MATCH, IF_MODIFIED_SINCE,
        IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, RANGE, SET_COOKIE, WWW_AUTHENTICATE,
    },
};
use portico_http::{
    Error, Fields, RequestHead, Target,
    names::{Role, X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PROTO},
};
use portico_ir::{InField, InvalidSetting, Name, login as ir};
use portico_upstream::{
    Upstreams,
    side_call::{Repeat, Reply, Server},
};
use serde_json::{Map, Value};

use crate::{
    FilterContext, Phase, Response,
    context::Purpose,
    declaration::{Declaration, Declare, DryRun, Levels},
    header_modifier::header_names,
    origin::with_parameters,
    response_edits::Placement,
    template::{Template, encode, header_value},
};

static X_AUTH_REQUEST_REDIRECT: HeaderName = HeaderName::from_static("x-auth-request-redirect");

/// They are about the client's own body, or the response that it wants, and would mislead the server.
static UNSENT_HEADERS: [HeaderName; 9] = [
    ACCEPT_ENCODING,
    CONTENT_ENCODING,
    CONTENT_TYPE,
    IF_MATCH,
    IF_MODIFIED_SINCE,
    IF_NONE_MATCH,
    IF_RANGE,
    IF_UNMODIFIED_SINCE,
    RANGE,
];

pub(crate) struct ForwardAuth {
    server: Server,
    target: Option<Template>,
    method: Method,
    request_headers: Vec<(HeaderName, Template)>,
    sign_in_url: Option<Template>,
    sign_in_parameter: Name,
    always_sets_cookies: bool,
    response_headers: Vec<HeaderName>,
    /// The response headers, except one in which the server must see the client's own credentials.
    owned_headers: Vec<HeaderName>,
    subject_headers: Vec<HeaderName>,
    timeout: Duration,
}

impl Declare for ForwardAuth {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "forwardAuth",
            phase: Phase::Authentication,
            levels: Levels::EveryOneRuns,
            owned_headers: &self.owned_headers,
            holds_secrets: false,
            dry_run: DryRun::AssumePass,
        }
    }

    fn describe(&self) -> String {
        self.server.address()
    }
}

impl ForwardAuth {
    pub fn new(gateway: &str, spec: &ir::ForwardAuth) -> Result<Self, InvalidSetting> {
        let response_headers = header_names(&spec.response_headers, "forwardAuth.responseHeaders")?;
        let mut owned_headers = response_headers.clone();
        owned_headers.retain(|name| name != AUTHORIZATION && name != http::header::COOKIE);
        let mut request_headers = Vec::new();
        for (name, value) in &spec.request_headers {
            let field = "forwardAuth.requestHeaders";
            request_headers.push((
                name.parse::<HeaderName>().in_field(field)?,
                Template::new(value, field)?,
            ));
        }
        let template = |text: &Option<Name>, field| text.as_ref().map(|text| Template::new(text, field)).transpose();
        Ok(Self {
            server: Server::new(gateway, &spec.url, "forwardAuth.url")?,
            target: template(&spec.target, "forwardAuth.url")?,
            method: spec.method.parse::<Method>().in_field("forwardAuth.method")?,
            request_headers,
            sign_in_url: template(&spec.sign_in_url, "forwardAuth.signInURL")?,
            sign_in_parameter: spec.sign_in_parameter.clone(),
            always_sets_cookies: spec.always_sets_cookies,
            response_headers,
            owned_headers,
            subject_headers: header_names(&spec.subject_headers, "forwardAuth.subjectHeader")?,
            timeout: Duration::from_millis(spec.timeout_ms),
        })
    }

    pub fn sets_authorization(&self) -> bool {
        self.response_headers.contains(&AUTHORIZATION)
    }

    /// Returns the answer for a client that is not let in, or `None` if the request may go on.
    pub async fn check(
        &self,
        context: &mut FilterContext<'_>,
        upstreams: &Upstreams,
    ) -> Result<Option<Response>, Error> {
        let question = self.question(context)?;
        let call = self
            .server
            .call(upstreams, &question, Bytes::new(), self.timeout, Repeat::Harmless);
        let reply = call.await.map_err(|_| Error::AuthUnavailable)?;
        let status = reply.head.status;
        if status.is_success() {
            self.admit(&reply.head.fields, context);
            return Ok(None);
        }
        if !matches!(status.as_u16(), 300..=399 | 401 | 403 | 429) {
            self.server.warn_of_status(status);
        }
        if status.is_server_error() || status.is_informational() {
            return Err(Error::AuthUnavailable);
        }
        if context.is_nginx {
            return self.refuse_as_nginx(&reply, context).map(Some);
        }
        if context.head.fields.is_grpc() {
            let is_known = status == StatusCode::FORBIDDEN;
            return Err(if is_known {
                Error::Denied
            } else {
                Error::Unauthenticated
            });
        }
        self.refusal(reply, context).map(Some)
    }

    /// Each server reads some of these. None of them may come from the client.
    fn question(&self, context: &FilterContext<'_>) -> Result<RequestHead, Error> {
        let request = &*context.head;
        let mut fields = request.fields.clone();
        fields.remove_where(|field| !Role::of(field.name).is_plain());
        for name in &UNSENT_HEADERS {
            fields.remove(name);
        }
        let method = request.method.as_str().as_bytes();
        let target = context.routed_target.as_bytes();
        let url = original_url(context);
        let client = context.client.address.to_string();
        let described = [
            (X_FORWARDED_FOR.clone(), client.as_bytes()),
            (X_FORWARDED_PROTO.clone(), context.outer_scheme().as_str().as_bytes()),
            (X_FORWARDED_HOST.clone(), request.fields.get(&HOST).unwrap_or_default()),
            (HeaderName::from_static("x-forwarded-method"), method),
            (HeaderName::from_static("x-forwarded-uri"), target),
            (HeaderName::from_static("x-original-method"), method),
            (HeaderName::from_static("x-original-uri"), target),
            (HeaderName::from_static("x-original-url"), url.as_bytes()),
        ];
        for (name, value) in described {
            fields.remove_every_spelling(&name);
            fields.append(&name, HeaderValue::from_bytes(value).map_err(|_| Error::InvalidPath)?);
        }
        fields.remove_every_spelling(&X_AUTH_REQUEST_REDIRECT);
        if context.is_nginx {
            fields.append(&X_AUTH_REQUEST_REDIRECT, header_value(target.into())?);
            let sender = HeaderValue::from_static("nginx-ingress-controller");
            fields.set(&HeaderName::from_static("x-sent-from"), sender);
        }
        for (name, template) in &self.request_headers {
            fields.remove_every_spelling(name);
            let value = template.fill(context, None);
            if !value.is_empty() {
                fields.append(name, header_value(value)?);
            }
        }
        let mut question = self.server.head_with(self.method.clone(), fields);
        if let Some(template) = &self.target {
            let filled = template.fill(context, None);
            question.target = Target::new([b"/", filled.strip_prefix(b"/").unwrap_or(&filled)].concat())?;
        }
        Ok(question)
    }

    fn admit(&self, reply: &Fields, context: &mut FilterContext<'_>) {
        let mut claims = Map::new();
        for name in &self.response_headers {
            context.disown(name);
            for value in values(reply, name) {
                context.head.fields.append(name, value);
            }
            if let Some(value) = reply.joined(name, b",").filter(|_| name != AUTHORIZATION) {
                claims.insert(name.to_string(), String::from_utf8_lossy(&value).into());
            }
        }
        if let Some(subject) = self.subject_headers.iter().find_map(|name| reply.get(name)) {
            claims.insert("sub".into(), String::from_utf8_lossy(subject).into());
        }
        context
            .identity
            .add_claims(context.rank, Rc::new(Value::Object(claims)));
        for cookie in values(reply, &SET_COOKIE) {
            if context.is_nginx && !self.always_sets_cookies {
                context
                    .response_edits
                    .push(Placement::AppendUnlessError, SET_COOKIE, cookie);
            } else {
                context.response_edits.append(SET_COOKIE, cookie);
            }
        }
    }

    fn refusal(&self, reply: Reply, context: &FilterContext<'_>) -> Result<Response, Error> {
        // A page's script cannot follow a redirect to a login.
        if let Some(sign_in_url) = &self.sign_in_url
            && reply.head.status == StatusCode::UNAUTHORIZED
            && context.purpose() != Purpose::PartOfPage
        {
            return self.send_to_sign_in(sign_in_url, &reply, context);
        }
        let mut refusal = Response::fixed(reply.head.status, reply.body.into());
        refusal.head.fields = reply.head.fields;
        Ok(refusal)
    }

    /// nginx knows only 401 and 403, and passes on neither's body.
    fn refuse_as_nginx(&self, reply: &Reply, context: &mut FilterContext<'_>) -> Result<Response, Error> {
        let error = match (reply.head.status, &self.sign_in_url) {
            (StatusCode::UNAUTHORIZED, Some(url)) => return self.send_to_sign_in(url, reply, context),
            (StatusCode::UNAUTHORIZED, None) => Error::Unauthenticated,
            (StatusCode::FORBIDDEN, _) => Error::Denied,
            _ => return Err(Error::AuthUnavailable),
        };
        for challenge in values(&reply.head.fields, &WWW_AUTHENTICATE) {
            context.response_edits.append(WWW_AUTHENTICATE, challenge);
        }
        for cookie in values(&reply.head.fields, &SET_COOKIE).filter(|_| self.always_sets_cookies) {
            context.response_edits.append(SET_COOKIE, cookie);
        }
        Err(error)
    }

    /// A URL that has the parameter for the way back keeps it.
    fn send_to_sign_in(&self, url: &Template, reply: &Reply, context: &FilterContext<'_>) -> Result<Response, Error> {
        let mut url = String::from_utf8_lossy(&url.fill(context, None)).into_owned();
        let (_, query) = url.split_once('?').unwrap_or_default();
        let parameter = &*self.sign_in_parameter;
        if !form_urlencoded::parse(query.as_bytes()).any(|(name, _)| name == parameter) {
            url = if context.is_nginx {
                let way_back = context.origin() + &encode(context.routed_target.as_bytes());
                with_parameters(&url, &[(parameter, "")]) + &way_back
            } else {
                with_parameters(&url, &[(parameter, &original_url(context))])
            };
        }
        let mut redirect = Response::redirect(&url)?;
        for cookie in values(&reply.head.fields, &SET_COOKIE) {
            redirect.head.fields.append(&SET_COOKIE, cookie);
        }
        Ok(redirect)
    }
}

fn values(fields: &Fields, name: &HeaderName) -> impl Iterator<Item = HeaderValue> {
    fields
        .get_all(name)
        .filter_map(|value| HeaderValue::from_bytes(value).ok())
}

fn original_url(context: &FilterContext<'_>) -> String {
    format!("{}{}", context.origin(), context.routed_target.to_text())
}
