//! `authentication.mode: Any`: one of a policy's methods suffices.

use http::{HeaderName, header::WWW_AUTHENTICATE};
use portico_http::Error;

use crate::{
    Filter, FilterContext, FilterState, Phase, Response,
    declaration::{Declaration, Declare, DryRun, Levels},
};

pub(crate) struct AnyMethod {
    /// In the order in which they are tried.
    pub methods: Vec<Filter>,
    /// Those of every method, since passing one must not let a client set another's.
    owned_headers: Vec<HeaderName>,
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
        for method in &self.methods {
            let method = method.declared();
            methods.push(format!("{} ({})", method.declaration().name, method.describe()));
        }
        format!("any of {}", methods.join(", "))
    }
}

impl AnyMethod {
    pub fn new(methods: Vec<Filter>) -> Self {
        let mut owned_headers = Vec::new();
        for method in &methods {
            owned_headers.extend_from_slice(method.declared().declaration().owned_headers);
        }
        Self { methods, owned_headers }
    }

    /// If all fail, a way to log in is the best answer. Next comes a server's failure, since it might have said yes.
    pub async fn check(&self, context: &mut FilterContext<'_>, state: &FilterState) -> Result<Option<Response>, Error> {
        let mut answer = None;
        let mut error = Error::Unauthenticated;
        for (index, method) in self.methods.iter().enumerate() {
            match Box::pin(method.on_request(context, state)).await {
                Ok(None) => {
                    context.response_edits.withdraw(&WWW_AUTHENTICATE);
                    for untried in &self.methods[index + 1..] {
                        untried.withhold_credentials(context);
                    }
                    return Ok(None);
                }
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
