//! The rules for addresses, as they hold for a trigger's brokers.

use portico_api::{Kind, NamespacedName, function::trigger::Broker};
use portico_ir::{self as ir, Destination};
use portico_triggers::servers;

use crate::function::Pass;

impl Pass<'_> {
    pub(super) fn check_addresses(&self, broker: &Broker) -> Result<(), String> {
        servers(broker)?
            .iter()
            .try_for_each(|server| self.check_host(&server.host))
    }

    fn check_host(&self, host: &str) -> Result<(), String> {
        let shared = self.term.shared;
        if let Ok(literal) = ir::bare_host(host).parse() {
            if ir::is_local(literal) {
                return Err(format!("{host} is a loopback or link-local address"));
            }
            return shared.outside_hosts.check(host);
        }
        if matches!(&shared.outside_hosts, ir::OutsideHosts::Listed(listed) if ir::is_listed_host(listed, host)) {
            return Ok(());
        }
        // A StatefulSet's pod has a name below that of its Service.
        let without_pod = host.split_once('.').map_or(host, |(_, rest)| rest);
        let service = match (
            Destination::of(host, &shared.cluster_domain),
            Destination::of(without_pod, &shared.cluster_domain),
        ) {
            (Destination::Service { name, namespace, .. }, _)
            | (
                _,
                Destination::Service {
                    name,
                    namespace,
                    is_certain: true,
                },
            ) => NamespacedName::new(namespace.unwrap_or(self.function.namespace()), name),
            _ => return shared.outside_hosts.check(host),
        };
        if self.term.is_granted(
            Kind::Function,
            self.function.namespace(),
            &service.of_kind(Kind::Service),
        ) {
            return Ok(());
        }
        Err(format!(
            "no ReferenceGrant lets Functions of this namespace use Service {service}. If {host} is an outside host, \
             add it to the chart's allowedExternalHosts"
        ))
    }
}
