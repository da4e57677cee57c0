//! `authentication.mode: Any`: one of a policy's methods suffices.

use http::{
    HeaderName,
    header::{AUTHORIZATION, WWW_AUTHENTICATE},
};
use portico_http::Error;
use portico_ir::policy::Clients;

use crate::{
    Filter, FilterContext, FilterState, Phase, Response,
    context::Purpose,
    declaration::{Declaration, Declare, DryRun, Levels},
    filter::Kind,
};

pub(crate) struct AnyMethod {
    /// In the order in which they are tried.
    pub methods: Vec<Filter>,
    /// Those of every method, since passing one must not let a client set another's.
    owned_headers: Vec<HeaderName>,
    /// Whether one of them gives the backend an `Authorization`, which the backend may then trust.
    sets_authorization: bool,
    /// Those whose address suffices.
    bypass: Option<Box<Clients>>,
}

impl Declare for AnyMethod {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "authentication",
            phase: Phase::Authentication,
            levels: Levels::EveryOneRuns,
            owned_headers: &self.owned_headers,
            holds_secrets: self.methods.iter().any(Filter::holds_secrets),
            dry_run: DryRun::AssumePass,
        }
    }

    fn describe(&self) -> String {
        let mut methods = Vec::new();
        if self.bypass.is_some() {
            methods.push("a listed address".into());
        }
        for method in &self.methods {
            let method = method.declared();
            methods.push(format!("{} ({})", method.declaration().name, method.describe()));
        }
        format!("any of {}", methods.join(", "))
    }
}

impl AnyMethod {
    pub fn new(methods: Vec<Filter>, bypass: Option<Box<Clients>>) -> Self {
        let mut owned_headers = Vec::new();
        for method in &methods {
            owned_headers.extend_from_slice(method.declared().declaration().owned_headers);
        }
        Self {
            sets_authorization: methods.iter().any(sets_authorization),
            methods,
            owned_headers,
            bypass,
        }
    }

    /// If all fail, a way to log in is the best answer. Next comes a server's failure, since it might have said yes.
    pub async fn check(&self, context: &mut FilterContext<'_>, state: &FilterState) -> Result<Option<Response>, Error> {
        let client = context.client.address;
        if let Some(clients) = &self.bypass
            && clients.allow.contains(client)
            && !clients.deny.contains(client)
        {
            for untried in &self.methods {
                untried.withhold_credentials(context);
            }
            if self.sets_authorization {
                context.withhold(&AUTHORIZATION);
            }
            return Ok(None);
        }
        let mut answer = None;
        let mut error = Error::Unauthenticated;
        for (index, method) in self.methods.iter().enumerate() {
            match Box::pin(method.on_request(context, state)).await {
                Ok(None) => {
                    context.response_edits.withdraw(&WWW_AUTHENTICATE);
                    for untried in &self.methods[index + 1..] {
                        untried.withhold_credentials(context);
                    }
                    let has_verified_it = matches!(method.0, Kind::Jwt(_) | Kind::BasicAuth(_));
                    if self.sets_authorization && !has_verified_it && !sets_authorization(method) {
                        context.withhold(&AUTHORIZATION);
                    }
                    return Ok(None);
                }
                // Here a script has other ways in, and must be told that its key or token is wrong.
                Ok(Some(response)) if is_redirect_for_script(method, &response, context) => {}
                Ok(Some(response)) => answer = answer.or(Some(response)),
                Err(Error::Unauthenticated) => {}
                Err(other) => error = other,
            }
        }
        match answer {
            Some(answer) if answer.head.status.is_redirection() => {
                context.response_edits.withdraw(&WWW_AUTHENTICATE);
                Ok(Some(answer))
            }
            Some(answer) if error == Error::Unauthenticated => Ok(Some(answer)),
            _ => Err(error),
        }
    }
}

fn sets_authorization(method: &Filter) -> bool {
    match &method.0 {
        Kind::Oidc(login) => login.sets_authorization(),
        Kind::ForwardAuth(filter) => filter.sets_authorization(),
        _ => false,
    }
}

fn is_redirect_for_script(method: &Filter, response: &Response, context: &FilterContext<'_>) -> bool {
    let is_redirect = matches!(method.0, Kind::ForwardAuth(_)) && response.head.status.is_redirection();
    is_redirect && !context.is_nginx && context.purpose() != Purpose::Page
}
