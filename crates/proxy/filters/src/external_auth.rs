//! ExternalAuth, over HTTP or Envoy's gRPC protocol. Only a clear yes lets a request through.

mod grpc;
mod http;
mod messages;
mod server;

use bytes::Bytes;
use portico_http::Error;
use portico_ir::{self as ir, InvalidSetting, Name};
use portico_net::Id;
use portico_upstream::Upstreams;

use self::{grpc::GrpcCheck, http::HttpCheck, server::AuthServer};
use crate::{
    FilterContext, Phase, Response,
    declaration::{Declaration, Declare, DryRun, Levels},
    header_modifier::header_names,
};

pub(crate) struct ExternalAuth {
    backend: Id,
    backend_name: Name,
    protocol: Protocol,
    /// With zero, the server gets no body.
    max_body: usize,
}

enum Protocol {
    Http(HttpCheck),
    Grpc(GrpcCheck),
}

impl Declare for ExternalAuth {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "ExternalAuth",
            phase: Phase::ExternalAuth,
            levels: Levels::EveryOneRuns,
            owned_headers: match &self.protocol {
                Protocol::Http(check) => &check.owned_headers,
                // Only its answer says which headers it sets.
                Protocol::Grpc(_) => &[],
            },
            holds_secrets: false,
            dry_run: DryRun::AssumePass,
        }
    }

    fn describe(&self) -> String {
        ir::service_of(&self.backend_name).into()
    }
}

impl ExternalAuth {
    pub fn new(gateway: &str, spec: &ir::ExternalAuth) -> Result<Self, InvalidSetting> {
        let allowed_headers = header_names(&spec.request_headers, "externalAuth.allowedHeaders")?;
        let protocol = match &spec.protocol {
            ir::AuthProtocol::Http {
                path_prefix,
                response_headers,
            } => {
                let response_headers = header_names(response_headers, "externalAuth.http.allowedResponseHeaders")?;
                Protocol::Http(HttpCheck::new(path_prefix.clone(), allowed_headers, response_headers))
            }
            ir::AuthProtocol::Grpc => Protocol::Grpc(GrpcCheck { allowed_headers }),
        };
        Ok(Self {
            backend: Id::of(gateway, &spec.backend),
            backend_name: spec.backend.clone(),
            protocol,
            max_body: spec.max_body,
        })
    }

    /// Returns the server's refusal, or `None` if the request may go on.
    pub async fn check(
        &self,
        context: &mut FilterContext<'_>,
        upstreams: &Upstreams,
    ) -> Result<Option<Response>, Error> {
        let backend = context.routing.backends.get(self.backend).ok_or(Error::InvalidRule)?;
        let server = AuthServer {
            upstreams,
            backend,
            deadline: context.routing.deadline,
        };
        let body = self.read_body(context).await?;
        let verdict = match &self.protocol {
            Protocol::Http(check) => check.ask(&server, context, body).await,
            Protocol::Grpc(check) => check.ask(&server, context, body).await,
        };
        match verdict {
            Ok(_) | Err(Error::RequestTimeout) => verdict,
            Err(_) => Err(Error::AuthUnavailable),
        }
    }

    async fn read_body(&self, context: &FilterContext<'_>) -> Result<Bytes, Error> {
        if self.max_body == 0 {
            return Ok(Bytes::new());
        }
        if context
            .body
            .length()
            .is_some_and(|length| length > self.max_body as u64)
        {
            return Err(Error::BodyTooLarge);
        }
        // The backend cannot be asked whether it wants the body, since the server needs it first.
        context.interim.send_continue();
        context.body.peek(self.max_body).await
    }
}
