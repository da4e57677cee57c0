//! The metrics of the budgets for memory and for open files.

use std::{fmt, sync::Arc};

use portico_net::budget::Budget;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

use crate::metrics::encode_count;

#[derive(Debug)]
pub struct BudgetMetrics(pub Arc<Budget>);

impl Collector for BudgetMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Budget { memory, files, .. } = &*self.0;
        for (name, help, value) in [
            ("memory_used_bytes", "Memory that traffic holds", memory.used()),
            ("memory_limit_bytes", "The budget for that memory", memory.limit()),
            ("files_used", "Sockets to clients and backends", files.used()),
            ("files_limit", "The budget for those sockets", files.limit()),
        ] {
            encoder
                .encode_descriptor(name, help, None, MetricType::Gauge)?
                .encode_gauge(&(value as i64))?;
        }
        let help = "Stalled connections and streams that were closed to stay within a budget";
        let mut family = encoder.encode_descriptor("shed", help, None, MetricType::Counter)?;
        encode_count(family.encode_family(&[("budget", "memory")])?, memory.shed())?;
        encode_count(family.encode_family(&[("budget", "files")])?, files.shed())
    }
}
