//! The filters that a listener runs before routing. None is ever left out: one that cannot run closes the listener.

use portico_api::{
    NamespacedName,
    filter::{ExternalAuth, Filter, FilterType},
    gateway as api,
    reference::Reference,
    status::{Problem, Reason},
};
use portico_ir as ir;

use super::Holder;
use crate::stages::{
    destination::{self, Target, Wanted},
    filter,
};

#[derive(Default)]
pub(super) struct Filters {
    pub ir: Vec<ir::ListenerFilter>,
    pub servers: Vec<Target>,
    pub policies: Vec<NamespacedName>,
    pub unsupported: Option<Problem>,
    pub unresolved: Vec<Problem>,
}

impl Holder<'_> {
    pub(super) fn filters(&self, spec: &api::Listener, protocol: ir::Protocol) -> Filters {
        let mut filters = Filters::default();
        for (index, filter) in spec.filters.requests.iter().enumerate() {
            let field = format!("filters.requests[{index}]");
            if let Err(cause) = self.add_filter(filter, protocol, &field, &mut filters) {
                filters
                    .unsupported
                    .get_or_insert(Reason::UnsupportedValue.because(cause).at(field));
            }
        }
        filters
    }

    fn add_filter(
        &self,
        spec: &Filter,
        protocol: ir::Protocol,
        field: &str,
        filters: &mut Filters,
    ) -> Result<(), String> {
        if !matches!(protocol, ir::Protocol::Http | ir::Protocol::Https) {
            return Err("only an HTTP or HTTPS listener can have filters".into());
        }
        match (&spec.kind, &spec.external_auth, &spec.extension_ref) {
            (FilterType::ExternalAuth, Some(auth), _) => self.add_external_auth(auth, field, filters),
            (FilterType::ExtensionRef, _, Some(reference)) => self.add_policy(reference, field, filters),
            _ => Err("Portico knows only ExternalAuth and ExtensionRef here, each with its settings".into()),
        }
    }

    fn add_external_auth(&self, spec: &ExternalAuth, field: &str, filters: &mut Filters) -> Result<(), String> {
        let (mut auth, protocol) = filter::external_auth(spec)?;
        match destination::resolve(self.cx, self.key, Wanted::new(&spec.backend_ref, protocol), false) {
            Ok(server) => {
                if let Some(problem) = destination::fault(self.cx, &server) {
                    filters.unresolved.push(problem.at(field));
                }
                auth.backend = server.name();
                filters.ir.push(ir::ListenerFilter::ExternalAuth(auth));
                filters.servers.push(server);
            }
            Err(problem) => filters.unresolved.push(problem.at(field)),
        }
        Ok(())
    }

    fn add_policy(&self, reference: &Reference, field: &str, filters: &mut Filters) -> Result<(), String> {
        let key = filter::extension(reference, &self.key.name.namespace).map_err(|problem| problem.message)?;
        if self.cx.object(&key).is_none() {
            let problem = Reason::BackendNotFound.because(format!("{key} does not exist"));
            filters.unresolved.push(problem.at(field));
        }
        filters.ir.push(ir::ListenerFilter::Policy(key.name.to_string().into()));
        filters.policies.push(key.name);
        Ok(())
    }
}
