//! `authorization`: rules in CEL. The first that holds decides, and anything short of an Allow refuses.

use std::collections::BTreeMap;

use http::HeaderName;
use portico_http::{Error, Fields, Target, tidy};
use portico_ir::{
    InField, InvalidSetting, Name,
    expression::{Expression, Facts, Needs},
    login as ir,
};
use portico_net::{
    Id,
    warnings::{Subject, Warning},
};

use crate::{
    FilterContext, Phase,
    certificate::ClientCertificate,
    declaration::{Declaration, Declare, DryRun, Levels},
};

pub(crate) struct Authorization {
    id: Id,
    policy: Name,
    rules: Vec<Rule>,
    /// What any of the rules reads.
    needs: Needs,
    named_headers: Vec<HeaderName>,
}

struct Rule {
    allows: bool,
    when: Expression,
}

impl Declare for Authorization {
    fn declaration(&self) -> Declaration<'_> {
        let needs_credentials = self.needs.identity || self.needs.certificate;
        Declaration {
            name: "authorization",
            phase: Phase::Authorization,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: if needs_credentials {
                DryRun::AssumePass
            } else {
                DryRun::Run
            },
        }
    }

    // A rule's own text may hold a secret to compare a header with.
    fn describe(&self) -> String {
        let mut steps = Vec::new();
        for (index, rule) in self.rules.iter().enumerate() {
            let action = if rule.allows { "allow" } else { "deny" };
            steps.push(format!("{action} if rules[{index}] holds"));
        }
        steps.push("deny".into());
        steps.join(", else ")
    }
}

impl Authorization {
    pub fn new(id: Id, policy: &Name, specs: &[ir::AuthorizationRule]) -> Result<Self, InvalidSetting> {
        let mut rules = Vec::new();
        let mut needs = Needs::default();
        for spec in specs {
            let when = Expression::compile(&spec.when).in_field("authorization.rules.when")?;
            needs.add(&when.needs);
            rules.push(Rule {
                allows: spec.allows,
                when,
            });
        }
        Ok(Self {
            id,
            policy: policy.clone(),
            rules,
            // No request has a header with a malformed name.
            named_headers: needs
                .named_headers
                .iter()
                .filter_map(|name| name.parse().ok())
                .collect(),
            needs,
        })
    }

    pub fn check(&self, context: &FilterContext<'_>) -> Result<(), Error> {
        let target = &context.routed_target;
        let path = target.path();
        let query = self.needs.query.then(|| query_map(target));
        let ip = self.needs.ip.then(|| context.client.address.to_string());
        let certificate = context.client.certificate.filter(|_| self.needs.certificate);
        let certificate = certificate
            .and_then(ClientCertificate::parse)
            .map(|parsed| parsed.to_json());
        let facts = Facts {
            method: context.head.method.as_str(),
            host: context.routing.host,
            path: &path,
            query: &query.unwrap_or_default(),
            headers: &self.headers(&context.head.fields),
            ip: &ip.unwrap_or_default(),
            certificate: certificate.as_ref(),
            claims: context.identity.claims_for(context.rank),
        };
        self.decide(&facts)?;
        // A backend may take `//admin` for `/admin`, so the rules must allow each way to read it.
        if self.needs.path && tidy::is_untidy(target.raw_path()) {
            for reading in tidy::readings(&path) {
                self.decide(&Facts {
                    path: &reading,
                    ..facts
                })?;
            }
        }
        Ok(())
    }

    fn headers(&self, fields: &Fields) -> BTreeMap<String, String> {
        if self.needs.all_headers {
            return fields.to_text_map();
        }
        let mut headers = BTreeMap::new();
        for name in &self.named_headers {
            if let Some(value) = fields.joined(name, b",") {
                headers.insert(name.to_string(), String::from_utf8_lossy(&value).into());
            }
        }
        headers
    }

    fn decide(&self, facts: &Facts<'_>) -> Result<(), Error> {
        for (index, rule) in self.rules.iter().enumerate() {
            match rule.when.holds(facts) {
                Ok(true) if rule.allows => return Ok(()),
                Ok(true) => break,
                Ok(false) => {}
                Err(cause) => {
                    let warning = Warning {
                        subject: Subject::Policy(self.id),
                        reason: Error::Denied.reason(),
                        text: "a request was refused, because an authorization rule could not be evaluated",
                    };
                    warning.report(Some(&format_args!(
                        "FilterPolicy {} rules[{index}]: {cause}",
                        self.policy
                    )));
                    break;
                }
            }
        }
        Err(Error::Denied)
    }
}

/// A parameter's several values are joined with commas, so that a rule cannot read one while the backend reads another.
fn query_map(target: &Target) -> BTreeMap<String, String> {
    let mut map = BTreeMap::<String, String>::new();
    for (name, value) in form_urlencoded::parse(target.query().unwrap_or_default()) {
        match map.get_mut(&*name) {
            Some(earlier) => *earlier += &format!(",{value}"),
            None => drop(map.insert(name.into(), value.into())),
        }
    }
    map
}
