//! The filters of one request, gathered from its levels and put in order.

use std::{mem, net::IpAddr};

use portico_http::{Error, RequestHead};
use portico_ir::{Name, SpiffeId};
use portico_upstream::Upstreams;
use smallvec::SmallVec;

use crate::{
    FailedRequest, Filter, FilterContext, FilterState, Forwarding, ListenerFilter, Mode, Phase, Policies, PolicyRef,
    Response, Verdict,
    declaration::{Declaration, DryRun, Levels},
    filter::Kind,
    grpc_web,
    identity::Rank,
    ingress_nginx::IngressNginx,
    invalid_policy::InvalidPolicy,
};

#[derive(Default)]
pub struct Chain<'a> {
    steps: SmallVec<[Step<'a>; 2]>,
    nginx: Option<&'a IngressNginx>,
}

struct Step<'a> {
    filter: &'a Filter,
    declaration: Declaration<'a>,
    /// `None` for a route's own filter.
    policy: Option<&'a PolicyRef>,
    rank: Rank,
}

impl Step<'_> {
    fn guards(&self) -> bool {
        match &self.filter.0 {
            Kind::Answers(answers) => answers.may_refuse(),
            _ => self.declaration.phase.guards(),
        }
    }
}

pub struct StepDescription {
    pub phase: Phase,
    pub name: &'static str,
    pub detail: String,
    pub detail_without_values: String,
    pub policy: Option<Name>,
    /// Whether it could refuse the request, and a dry run takes it to pass.
    pub is_assumed: bool,
}

impl<'a> Chain<'a> {
    /// `references` has the least specific policy first, and `route_filters` is in the order given.
    pub fn new(
        policies: &'a Policies,
        references: impl IntoIterator<Item = &'a PolicyRef>,
        route_filters: impl IntoIterator<Item = &'a Filter>,
    ) -> Self {
        let mut chain = Self::default();
        // The lowest is left for a listener's own filters, which come before all of these.
        let mut place = 1;
        for reference in references {
            let namespace = reference.namespace;
            chain.add_policy(policies, reference, Rank { place, namespace });
            place += 1;
        }
        for filter in route_filters {
            chain.add(filter, None, Rank { place, namespace: 0 });
        }
        // The sort is stable, which keeps the order within a phase.
        if chain.nginx.is_some() {
            chain.steps.sort_by_key(|step| step.declaration.phase.place_in_nginx());
        } else {
            chain.steps.sort_by_key(|step| step.declaration.phase);
        }
        chain
    }

    /// A listener's filters keep the order given. Only the parts of one policy are sorted.
    pub fn in_order(policies: &'a Policies, filters: &'a [ListenerFilter]) -> Self {
        let mut chain = Self::default();
        for filter in filters {
            let one = match filter {
                ListenerFilter::Own(filter) => Self::new(policies, None, Some(filter)),
                ListenerFilter::Policy(reference) => Self::new(policies, Some(reference), None),
            };
            for mut step in one.steps {
                step.rank.place = 0;
                chain.steps.push(step);
            }
        }
        chain
    }

    /// Keeps what applies to a login's callback and logout, which come from a browser that may have no session.
    pub fn for_login(mut self) -> Self {
        self.steps.retain(|step| {
            let phase = step.declaration.phase;
            phase <= Phase::AnonymousRateLimit || phase.is_for_response()
        });
        self
    }

    fn add_policy(&mut self, policies: &'a Policies, reference: &'a PolicyRef, rank: Rank) {
        static INVALID: Filter = Filter(Kind::InvalidPolicy(InvalidPolicy));
        // A policy that several levels name runs once, as the most specific of them.
        self.steps
            .retain(|step| step.policy.is_none_or(|policy| policy.id != reference.id));
        let Some(filters) = policies.get(&reference.id) else {
            return self.add(&INVALID, Some(reference), rank);
        };
        for filter in filters.iter() {
            self.add(filter, Some(reference), rank);
        }
    }

    fn add(&mut self, filter: &'a Filter, policy: Option<&'a PolicyRef>, rank: Rank) {
        let declaration = filter.declared().declaration();
        if let Kind::IngressNginx(nginx) = &filter.0 {
            self.nginx = Some(nginx);
        }
        // ingress-nginx has a limit for each second and one for each minute, and both hold.
        let adds_up = self.nginx.is_some() && matches!(filter.0, Kind::RateLimit(_));
        if declaration.levels == Levels::MostSpecificRuns && !adds_up {
            self.steps
                .retain(|step| mem::discriminant(&step.filter.0) != mem::discriminant(&filter.0));
        }
        if declaration.phase == Phase::ExternalAuth {
            for earlier in &mut self.steps {
                if earlier.declaration.phase == Phase::Route {
                    earlier.declaration.phase = Phase::ExternalAuth;
                }
            }
        }
        self.steps.push(Step {
            filter,
            declaration,
            policy,
            rank,
        });
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn is_nginx(&self) -> bool {
        self.nginx.is_some()
    }

    pub fn forwarding(&self) -> Forwarding<'a> {
        let mut forwarding = Forwarding::default();
        for step in &self.steps {
            match &step.filter.0 {
                Kind::Timeouts(timeouts) => forwarding.timeouts = timeouts.0,
                Kind::Retry(retry) => forwarding.retry = Some(&retry.0),
                _ => {}
            }
        }
        forwarding
    }

    /// The proxy's own reply to a request that it fails.
    #[cold]
    pub fn response_to(&self, error: Error, request: &RequestHead) -> Response {
        let status = self.nginx.map_or(error.status(), |nginx| nginx.status_of(error));
        Response::of_error(error, status, &request.fields, self.transcodes())
    }

    pub fn transcodes(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step.filter.0, Kind::Transcoding(_)))
    }

    /// Whether a rule for gRPC calls has a use for this request, which is not one.
    pub fn stands_in_for_grpc(&self, request: &RequestHead) -> bool {
        self.steps.iter().any(|step| match &step.filter.0 {
            Kind::GrpcWebPreflight(filter) => filter.has_origins() && grpc_web::is_preflight(request),
            Kind::Transcoding(_) => true,
            _ => false,
        })
    }

    pub fn has_invalid_policy(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step.filter.0, Kind::InvalidPolicy(_)))
    }

    /// Whether any of its filters decides who gets through, or answers in the backend's place.
    pub fn is_guarded(&self) -> bool {
        self.steps.iter().any(Step::guards)
    }

    /// Runs the request phases. Returns an answer if a filter gives one, and an error if one refuses the request.
    pub async fn on_request(
        &self,
        context: &mut FilterContext<'_>,
        state: &FilterState,
        mode: Mode,
    ) -> Result<Option<Response>, Error> {
        context.mode = mode;
        context.is_nginx = self.is_nginx();
        for step in &self.steps {
            for name in step.declaration.owned_headers {
                context.disown(name);
            }
        }
        for Step {
            filter,
            declaration,
            rank,
            ..
        } in &self.steps
        {
            if declaration.phase.is_for_response() {
                continue;
            }
            if mode == Mode::Dry && declaration.dry_run != DryRun::Run {
                filter.withhold_credentials(context);
                continue;
            }
            context.rank = *rank;
            // A copy may have been made before a check, and must not be sent if that refuses the request.
            if declaration.phase.follows_every_check() {
                state.mirrors.send_all(&mut context.mirror_copies);
            }
            let outcome = filter.on_request(context, state).await;
            if !matches!(outcome, Ok(None)) {
                // The access log may have been asked for the very header that holds a key.
                for step in &self.steps {
                    step.filter.withhold_credentials(context);
                }
                return outcome;
            }
        }
        state.mirrors.send_all(&mut context.mirror_copies);
        Ok(None)
    }

    pub fn has_error_pages(&self) -> bool {
        self.steps.iter().any(|step| step.declaration.phase == Phase::ErrorPage)
    }

    /// Gives an error the page of the most specific policy that has one for it. Returns whether any had.
    pub async fn replace_error(
        &self,
        upstreams: &Upstreams,
        request: &FailedRequest<'_>,
        response: &mut Response,
    ) -> bool {
        if request.head.fields.is_grpc() || self.transcodes() {
            return false;
        }
        for step in self.steps.iter().rev() {
            if let Kind::ErrorPages(pages) = &step.filter.0
                && pages.replace(upstreams, request, response).await
            {
                return true;
            }
        }
        false
    }

    /// Runs the other response phases, whoever made the response.
    pub fn on_response(&self, request: &RequestHead, response: &mut Response) {
        for step in &self.steps {
            if step.declaration.phase.is_for_response() {
                step.filter.on_response(request, response, self.is_nginx());
            }
        }
    }

    /// Runs the phases that apply to a connection or a session that is not HTTP.
    pub fn on_connection(&self, client: IpAddr) -> Result<(), Error> {
        for step in self
            .steps
            .iter()
            .filter(|step| step.declaration.phase.is_for_connection())
        {
            match &step.filter.0 {
                Kind::IpAccess(filter) => filter.check(client)?,
                // Any other filter of these phases that has no way to judge a connection fails closed.
                _ => return Err(Error::InvalidPolicy),
            }
        }
        Ok(())
    }

    /// What the guards say of a sidecar's caller, whatever it may go on to ask.
    pub fn judge_caller(&self, address: IpAddr, source: Option<&SpiffeId>) -> Verdict {
        let mut verdict = Verdict::Admitted;
        for step in self.steps.iter().filter(|step| step.guards()) {
            let own = match &step.filter.0 {
                Kind::InvalidPolicy(_) => Verdict::Refused(Error::InvalidPolicy),
                Kind::IpAccess(filter) => filter
                    .check(address)
                    .map_or_else(Verdict::Refused, |()| Verdict::Admitted),
                Kind::Authorization(filter) if filter.audits => Verdict::Admitted,
                Kind::Authorization(filter) => filter.judge_caller(address, source),
                _ => Verdict::NeedsRequest,
            };
            match own {
                Verdict::Refused(_) => return own,
                Verdict::NeedsRequest => verdict = own,
                Verdict::Admitted => {}
            }
        }
        verdict
    }

    /// Reports a connection that is not HTTP, if rules that only audit would refuse it.
    pub fn audit_caller(&self, address: IpAddr, source: Option<&SpiffeId>, state: &FilterState) {
        for step in &self.steps {
            if let Kind::Authorization(filter) = &step.filter.0
                && filter.audits
                && filter.judge_caller(address, source) != Verdict::Admitted
            {
                filter.report_refusal(address, source, "a connection", &state.counters);
            }
        }
    }

    pub fn describe(&self) -> Vec<StepDescription> {
        let describe = |step: &Step<'_>| StepDescription {
            phase: step.declaration.phase,
            name: step.declaration.name,
            detail: step.filter.declared().describe(),
            detail_without_values: step.filter.declared().describe_without_values(),
            policy: step.policy.map(|policy| policy.name.clone()),
            is_assumed: step.declaration.dry_run == DryRun::AssumePass,
        };
        self.steps.iter().map(describe).collect()
    }
}
