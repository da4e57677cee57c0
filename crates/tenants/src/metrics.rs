//! When each tenant's certificates expire. A series goes with its certificate.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex},
};

use portico_api::{NamespacedName, tenant::plan::Plan};
use portico_reconcile::lock;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

#[derive(Clone, Debug, Default)]
pub(crate) struct Expiries(Arc<Mutex<BTreeMap<NamespacedName, Arc<Plan>>>>);

impl Expiries {
    /// A mistake in the spec stops the renewals, so the last good plan stays for an alert to see.
    pub fn follow(&self, tenant: &NamespacedName, plan: Option<&Arc<Plan>>) {
        match plan {
            Some(plan) if plan.layout.is_err() => {}
            Some(plan) => {
                lock(&self.0).insert(tenant.clone(), plan.clone());
            }
            None => {
                lock(&self.0).remove(tenant);
            }
        }
    }
}

impl Collector for Expiries {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let name = "certificate_expiry_timestamp_seconds";
        let help = "When a tenant's certificate expires";
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (tenant, plan) in lock(&self.0).iter() {
            let Ok(layout) = &plan.layout else { continue };
            for certificate in &layout.certificates {
                let Ok(issued) = &certificate.current else { continue };
                let labels = [
                    ("tenant_namespace", &*tenant.namespace),
                    ("tenant", &tenant.name),
                    ("secret", &certificate.secret),
                ];
                family.encode_family(&labels)?.encode_gauge(&issued.not_after)?;
            }
        }
        Ok(())
    }
}
