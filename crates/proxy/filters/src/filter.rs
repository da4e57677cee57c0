//! The one enum behind every filter. The matches that declare and run one have no wildcard, so none can be forgotten.

use std::sync::Arc;

use portico_http::{Error, RequestHead};
use portico_ir::{self as ir, InvalidSetting};

use crate::{
    FilterContext, FilterState, Login, Phase, Response,
    answers::Answers,
    any_method::AnyMethod,
    api_key::ApiKey,
    authorization::Authorization,
    basic_auth::BasicAuth,
    body_limit::BodyLimit,
    client_certificate::ClientCertificate,
    compression::Compression,
    concurrency_limit::ConcurrencyLimit,
    cors::{Cors, CorsHeaders, CorsPreflight},
    csrf::Csrf,
    declaration::Declare,
    direct_response::DirectResponse,
    error_pages::ErrorPages,
    external_auth::ExternalAuth,
    forward_auth::ForwardAuth,
    forwarding::{Retry, Timeouts},
    grpc_web::{GrpcWeb, GrpcWebHeaders, GrpcWebPreflight},
    header_modifier::{Edits, RequestHeaders, ResponseHeaders},
    hsts::Hsts,
    https_redirect::HttpsRedirect,
    ingress_nginx::{IngressNginx, RequireEndpoints},
    invalid_policy::InvalidPolicy,
    ip_access::IpAccess,
    jwt::Jwt,
    mirror::Mirror,
    opa::Opa,
    rate_limit::RateLimit,
    redirect::Redirect,
    regex_rewrite::RegexRewrite,
    response_rewrite::ResponseRewrite,
    transcoding::Transcoding,
    url_rewrite::UrlRewrite,
};

pub struct Filter(pub(crate) Kind);

/// The large ones are boxed, since a proxy may hold tens of thousands of the small ones.
pub(crate) enum Kind {
    Answers(Answers),
    AnyMethod(Box<AnyMethod>),
    ApiKey(Box<ApiKey>),
    Authorization(Box<Authorization>),
    BasicAuth(Box<BasicAuth>),
    BodyLimit(BodyLimit),
    ClientCertificate(Box<ClientCertificate>),
    Compression(Compression),
    ConcurrencyLimit(Box<ConcurrencyLimit>),
    CorsHeaders(CorsHeaders),
    CorsPreflight(CorsPreflight),
    Csrf(Csrf),
    DirectResponse(Box<DirectResponse>),
    ErrorPages(ErrorPages),
    ExternalAuth(Box<ExternalAuth>),
    ForwardAuth(Box<ForwardAuth>),
    GrpcWeb(GrpcWeb),
    GrpcWebHeaders(GrpcWebHeaders),
    GrpcWebPreflight(GrpcWebPreflight),
    Hsts(Hsts),
    HttpsRedirect(HttpsRedirect),
    IngressNginx(IngressNginx),
    InvalidPolicy(InvalidPolicy),
    IpAccess(IpAccess),
    Jwt(Jwt),
    Mirror(Mirror),
    Oidc(Login),
    Opa(Box<Opa>),
    RateLimit(Box<RateLimit>),
    Redirect(Redirect),
    RegexRewrite(RegexRewrite),
    RequestHeaders(RequestHeaders),
    RequireEndpoints(RequireEndpoints),
    ResponseHeaders(ResponseHeaders),
    ResponseRewrite(ResponseRewrite),
    Retry(Retry),
    Timeouts(Timeouts),
    Transcoding(Box<Transcoding>),
    UrlRewrite(UrlRewrite),
}

impl Filter {
    /// Compiles the filters of a rule or a backendRef. Those of a policy are compiled in `policy.rs`.
    pub fn of_route(gateway: &str, specs: &[ir::Filter]) -> Result<Box<[Self]>, InvalidSetting> {
        let mut kinds = Vec::new();
        for spec in specs {
            match spec {
                ir::Filter::RequestHeaders(spec) => {
                    let name = "RequestHeaderModifier";
                    let edits = Edits::of_route(spec, name)?;
                    kinds.push(Kind::RequestHeaders(RequestHeaders {
                        name,
                        phase: Phase::Route,
                        edits,
                    }));
                }
                ir::Filter::ResponseHeaders(spec) => {
                    let name = "ResponseHeaderModifier";
                    let edits = Edits::of_route(spec, name)?;
                    kinds.push(Kind::ResponseHeaders(ResponseHeaders { name, edits }));
                }
                ir::Filter::Redirect(spec) => kinds.push(Kind::Redirect(Redirect::new(spec)?)),
                ir::Filter::Rewrite(spec) => kinds.push(Kind::UrlRewrite(UrlRewrite::new(spec)?)),
                ir::Filter::Mirror(spec) => kinds.push(Kind::Mirror(Mirror::new(gateway, spec))),
                ir::Filter::Cors(spec) => {
                    let cors = Arc::new(Cors::new(spec)?);
                    kinds.push(Kind::CorsPreflight(CorsPreflight(cors.clone())));
                    kinds.push(Kind::CorsHeaders(CorsHeaders(cors)));
                }
                ir::Filter::ExternalAuth(spec) => {
                    kinds.push(Kind::ExternalAuth(Box::new(ExternalAuth::new(gateway, spec)?)));
                }
            }
        }
        Ok(kinds.into_iter().map(Self).collect())
    }

    pub fn holds_secrets(&self) -> bool {
        self.declared().declaration().holds_secrets
    }

    /// The login that it is, or has among its methods.
    pub fn login(&self) -> Option<&Login> {
        match &self.0 {
            Kind::Oidc(login) => Some(login),
            Kind::AnyMethod(any) => any.methods.iter().find_map(Self::login),
            _ => None,
        }
    }

    /// Takes out of a request what no backend gets, when the filter itself is not run.
    pub(crate) fn withhold_credentials(&self, context: &mut FilterContext<'_>) {
        if let Kind::ApiKey(filter) = &self.0 {
            filter.withhold(context);
        } else if let Kind::Oidc(login) = &self.0 {
            login.withhold(context);
        } else if let Kind::AnyMethod(any) = &self.0 {
            for method in &any.methods {
                method.withhold_credentials(context);
            }
        }
    }

    pub(crate) fn declared(&self) -> &dyn Declare {
        match &self.0 {
            Kind::Answers(filter) => filter,
            Kind::AnyMethod(filter) => &**filter,
            Kind::ApiKey(filter) => &**filter,
            Kind::Authorization(filter) => &**filter,
            Kind::BasicAuth(filter) => &**filter,
            Kind::BodyLimit(filter) => filter,
            Kind::ClientCertificate(filter) => &**filter,
            Kind::Compression(filter) => filter,
            Kind::ConcurrencyLimit(filter) => &**filter,
            Kind::CorsHeaders(filter) => filter,
            Kind::CorsPreflight(filter) => filter,
            Kind::Csrf(filter) => filter,
            Kind::DirectResponse(filter) => &**filter,
            Kind::ErrorPages(filter) => filter,
            Kind::ExternalAuth(filter) => &**filter,
            Kind::ForwardAuth(filter) => &**filter,
            Kind::GrpcWeb(filter) => filter,
            Kind::GrpcWebHeaders(filter) => filter,
            Kind::GrpcWebPreflight(filter) => filter,
            Kind::Hsts(filter) => filter,
            Kind::HttpsRedirect(filter) => filter,
            Kind::IngressNginx(filter) => filter,
            Kind::InvalidPolicy(filter) => filter,
            Kind::IpAccess(filter) => filter,
            Kind::Jwt(filter) => filter,
            Kind::Mirror(filter) => filter,
            Kind::Oidc(filter) => filter,
            Kind::Opa(filter) => &**filter,
            Kind::RateLimit(filter) => &**filter,
            Kind::Redirect(filter) => filter,
            Kind::RegexRewrite(filter) => filter,
            Kind::RequestHeaders(filter) => filter,
            Kind::RequireEndpoints(filter) => filter,
            Kind::ResponseHeaders(filter) => filter,
            Kind::ResponseRewrite(filter) => filter,
            Kind::Retry(filter) => filter,
            Kind::Timeouts(filter) => filter,
            Kind::Transcoding(filter) => &**filter,
            Kind::UrlRewrite(filter) => filter,
        }
    }

    /// Returns an answer if the filter gives one in the backend's place, and an error if it refuses the request.
    ///
    /// Those that wait are boxed, so that a request carries the state of only the filters that it has.
    pub(crate) async fn on_request(
        &self,
        context: &mut FilterContext<'_>,
        state: &FilterState,
    ) -> Result<Option<Response>, Error> {
        match &self.0 {
            Kind::Answers(filter) => return filter.answer(context),
            Kind::AnyMethod(filter) => return Box::pin(filter.check(context, state)).await,
            Kind::ApiKey(filter) => filter.check(context)?,
            Kind::Authorization(filter) => filter.check(context, &state.counters)?,
            Kind::BasicAuth(filter) => Box::pin(filter.check(context, &state.passwords)).await?,
            Kind::BodyLimit(filter) => filter.apply(context)?,
            Kind::ClientCertificate(filter) => return filter.check(context),
            Kind::ConcurrencyLimit(filter) => filter.check(context)?,
            Kind::CorsPreflight(filter) => return Ok(filter.answer(context)),
            Kind::Csrf(filter) => filter.check(context.head)?,
            Kind::DirectResponse(filter) => return Ok(Some(filter.answer())),
            Kind::ExternalAuth(filter) => return Box::pin(filter.check(context, &state.upstreams)).await,
            Kind::ForwardAuth(filter) => return Box::pin(filter.check(context, &state.upstreams)).await,
            Kind::GrpcWeb(filter) => filter.apply(context)?,
            Kind::GrpcWebPreflight(filter) => return Ok(filter.answer(context)),
            Kind::Hsts(filter) => filter.apply(context),
            Kind::HttpsRedirect(filter) => return filter.answer(context),
            Kind::IngressNginx(filter) => filter.apply(context)?,
            Kind::InvalidPolicy(filter) => filter.check()?,
            Kind::IpAccess(filter) => filter.check(context.client.address)?,
            Kind::Jwt(filter) => Box::pin(filter.check(context, &state.key_sets, &state.tokens)).await?,
            Kind::Mirror(filter) => filter.copy(context),
            Kind::Oidc(filter) => return Box::pin(filter.check(context, state)).await,
            Kind::Opa(filter) => Box::pin(filter.check(context, &state.upstreams)).await?,
            Kind::RateLimit(filter) => Box::pin(filter.check(context, &state.rate_stores)).await?,
            Kind::Redirect(filter) => return filter.answer(context).map(Some),
            Kind::RegexRewrite(filter) => filter.apply(context)?,
            Kind::RequestHeaders(filter) => filter.apply(context)?,
            Kind::RequireEndpoints(filter) => filter.check(context)?,
            Kind::Transcoding(filter) => Box::pin(filter.apply(context, &state.reflection)).await?,
            Kind::UrlRewrite(filter) => filter.apply(context)?,
            Kind::Compression(_)
            | Kind::CorsHeaders(_)
            | Kind::ErrorPages(_)
            | Kind::GrpcWebHeaders(_)
            | Kind::ResponseHeaders(_)
            | Kind::ResponseRewrite(_) => {}
            // `Chain::forwarding` finds them.
            Kind::Retry(_) | Kind::Timeouts(_) => {}
        }
        Ok(None)
    }

    pub(crate) fn on_response(&self, request: &RequestHead, response: &mut Response, is_nginx: bool) {
        match &self.0 {
            Kind::Compression(filter) => filter.apply(request, response),
            Kind::CorsHeaders(filter) if is_nginx => filter.apply_as_nginx(request, &mut response.head),
            Kind::CorsHeaders(filter) => filter.apply(request, &mut response.head),
            Kind::GrpcWebHeaders(filter) => filter.apply(request, &mut response.head),
            Kind::ResponseHeaders(filter) => filter.apply(request, &mut response.head),
            Kind::ResponseRewrite(filter) => filter.apply(response),
            // It may have to wait, so `Chain::replace_error` runs it.
            Kind::ErrorPages(_) => {}
            Kind::Answers(_)
            | Kind::AnyMethod(_)
            | Kind::ApiKey(_)
            | Kind::Authorization(_)
            | Kind::BasicAuth(_)
            | Kind::BodyLimit(_)
            | Kind::ClientCertificate(_)
            | Kind::ConcurrencyLimit(_)
            | Kind::CorsPreflight(_)
            | Kind::Csrf(_)
            | Kind::DirectResponse(_)
            | Kind::ExternalAuth(_)
            | Kind::ForwardAuth(_)
            | Kind::GrpcWeb(_)
            | Kind::GrpcWebPreflight(_)
            | Kind::Hsts(_)
            | Kind::HttpsRedirect(_)
            | Kind::IngressNginx(_)
            | Kind::InvalidPolicy(_)
            | Kind::IpAccess(_)
            | Kind::Jwt(_)
            | Kind::Mirror(_)
            | Kind::Oidc(_)
            | Kind::Opa(_)
            | Kind::RateLimit(_)
            | Kind::Redirect(_)
            | Kind::RegexRewrite(_)
            | Kind::RequestHeaders(_)
            | Kind::RequireEndpoints(_)
            | Kind::Retry(_)
            | Kind::Timeouts(_)
            | Kind::Transcoding(_)
            | Kind::UrlRewrite(_) => {}
        }
    }
}
