//! The filters of a rule or backend. A filter that cannot run fails its requests; only a mirror is left out instead.

use portico_api::{
    Kind, Name, NamespacedName, Object,
    filter::{ExternalAuth, Filter, FilterType, Mirror},
    reference::Reference,
    status::{Problem, Reason},
};
use portico_ir as ir;

use super::{Compiler, Failure, unsupported};
use crate::stages::{destination::Wanted, filter};

/// With its place in its list.
type Placed<'f> = (usize, &'f Filter);

/// The policy of this kind that a filter names.
fn extension_of(filter: &Filter, kind: Kind) -> Option<&Name> {
    let reference = filter
        .extension_ref
        .as_ref()
        .filter(|_| filter.kind == FilterType::ExtensionRef)?;
    (reference.kind.is_some() && reference.is(kind)).then_some(&reference.name)
}

#[derive(Default)]
pub(super) struct Filters {
    pub ir: Vec<ir::Filter>,
    /// Those that `ExtensionRef` filters name.
    pub policies: Vec<Name>,
    has_unresolved: bool,
}

fn given<T>(settings: &Option<Box<T>>) -> Result<&T, &'static str> {
    settings.as_deref().ok_or("the settings for this type are missing")
}

impl Compiler<'_> {
    fn local(&self, name: &Name) -> NamespacedName {
        NamespacedName::new(self.key.name.namespace.clone(), name.clone())
    }

    pub(super) fn has_failover(&self, specs: &[Filter]) -> bool {
        let mut named = specs
            .iter()
            .filter_map(|filter| extension_of(filter, Kind::FilterPolicy));
        named.any(
            |name| match self.cx.object(&self.local(name).of_kind(Kind::FilterPolicy)) {
                Some(Object::FilterPolicy(policy)) => policy.spec.failover == Some(true),
                _ => false,
            },
        )
    }

    /// The BackendPolicy that a backendRef's filters name, and the other filters.
    pub(super) fn split_backend_policy<'f>(
        &self,
        specs: &'f [Filter],
        field: &str,
    ) -> Result<(Option<NamespacedName>, Vec<Placed<'f>>), Problem> {
        let mut policy = None;
        let mut others = Vec::new();
        for (index, spec) in specs.iter().enumerate() {
            match extension_of(spec, Kind::BackendPolicy) {
                Some(_) if policy.is_some() => {
                    return Err(unsupported(format!(
                        "{field}.filters[{index}]: a backendRef can name only one BackendPolicy"
                    )));
                }
                Some(name) => policy = Some(self.local(name)),
                None => others.push((index, spec)),
            }
        }
        Ok((policy, others))
    }

    pub(super) fn filters<'f>(
        &mut self,
        specs: impl IntoIterator<Item = Placed<'f>>,
        field: &str,
    ) -> Result<Filters, Failure> {
        let mut filters = Filters::default();
        for (index, spec) in specs {
            let field = format!("{field}.filters[{index}]");
            if let Err(cause) = self.add_filter(spec, &field, &mut filters) {
                return Err(unsupported(format!("{field}: {cause}")).into());
            }
        }
        if filters.has_unresolved {
            return Err(Failure::Unresolved);
        }
        Ok(filters)
    }

    fn add_filter(&mut self, spec: &Filter, field: &str, filters: &mut Filters) -> Result<(), String> {
        match &spec.kind {
            FilterType::RequestHeaderModifier => {
                let modifier = filter::header_modifier(given(&spec.request_header_modifier)?)?;
                filters.ir.push(ir::Filter::RequestHeaders(modifier));
            }
            FilterType::ResponseHeaderModifier => {
                let modifier = filter::header_modifier(given(&spec.response_header_modifier)?)?;
                filters.ir.push(ir::Filter::ResponseHeaders(modifier));
            }
            FilterType::RequestRedirect => {
                let redirect = filter::redirect(given(&spec.request_redirect)?)?;
                filters.ir.push(ir::Filter::Redirect(redirect));
            }
            FilterType::UrlRewrite => {
                let rewrite = filter::rewrite(given(&spec.url_rewrite)?)?;
                filters.ir.push(ir::Filter::Rewrite(rewrite));
            }
            FilterType::Cors => filters.ir.push(ir::Filter::Cors(filter::cors(given(&spec.cors)?))),
            FilterType::RequestMirror => filters.ir.extend(self.mirror(given(&spec.request_mirror)?, field)),
            FilterType::ExternalAuth => match self.external_auth(given(&spec.external_auth)?, field)? {
                Some(auth) => filters.ir.push(auth),
                None => filters.has_unresolved = true,
            },
            FilterType::ExtensionRef => match self.extension(given(&spec.extension_ref)?, field) {
                Some(policy) => filters.policies.push(policy),
                None => filters.has_unresolved = true,
            },
            FilterType::Unknown(kind) => return Err(format!("unknown type {kind}")),
        }
        Ok(())
    }

    /// A policy that is missing or invalid is named all the same: it fails in the proxy, and has its status reported.
    fn extension(&mut self, reference: &Reference, field: &str) -> Option<Name> {
        let key = match filter::extension(reference, &self.key.name.namespace) {
            Ok(key) => key,
            Err(problem) => {
                self.unresolved.push(problem.at(field));
                return None;
            }
        };
        if self.cx.object(&key).is_none() {
            let problem = Reason::BackendNotFound.because(format!("{key} does not exist"));
            self.unresolved.push(problem.at(field));
        } else if !key.name.is_lowered() && self.cx.get(&self.cx.db.faults, &key).is_some() {
            self.unresolved.push(unsupported(format!("{field}: {key} is invalid")));
        }
        Some(self.policy(key))
    }

    fn mirror(&mut self, spec: &Mirror, field: &str) -> Option<ir::Filter> {
        let (numerator, denominator) = match &spec.fraction {
            Some(fraction) => (fraction.numerator, fraction.denominator.unwrap_or(100).max(1)),
            None => (spec.percent.unwrap_or(100), 100),
        };
        let target = self.resolve(Wanted::new(&spec.backend_ref, self.protocol()), field)?;
        let backend = target.name();
        self.mirrors.push(target);
        Some(ir::Filter::Mirror(ir::Mirror {
            backend,
            numerator,
            denominator,
        }))
    }

    /// `None` when its server is unresolved.
    fn external_auth(&mut self, spec: &ExternalAuth, field: &str) -> Result<Option<ir::Filter>, String> {
        let (mut auth, protocol) = filter::external_auth(spec)?;
        let Some(backend) = self.backend(Wanted::new(&spec.backend_ref, protocol), field) else {
            return Ok(None);
        };
        auth.backend = backend;
        Ok(Some(ir::Filter::ExternalAuth(auth)))
    }
}
