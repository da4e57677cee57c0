//! When each tenant's certificates expire. A series goes with its certificate.

use std::fmt;

use portico_reconcile::lock;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use crate::Plans;

#[derive(Debug)]
pub(crate) struct Expiries(pub Plans);

impl Collector for Expiries {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (name, help) = ("certificate_expiry_timestamp_seconds", "When a tenant's certificate expires");
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (tenant, plan) in lock(&self.0).iter() {
            for certificate in plan.layout.iter().flat_map(|layout| &layout.certificates) {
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
