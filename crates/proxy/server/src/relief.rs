//! One thread's part in bringing memory and open files back within their budgets.

use std::{rc::Rc, sync::Arc, time::Duration};

use portico_http::free_spare_fields;
use portico_net::{
    budget::{self, Budget, Pressure},
    free_spare_buffers, splice,
};
use tokio::time::sleep;

use crate::{http2, pipeline::Pipeline};

const INTERVAL: Duration = Duration::from_millis(20);

/// It gives up the cheapest things first, and sleeps while there is no pressure.
pub(crate) async fn run(budget: Arc<Budget>, pipeline: Rc<Pipeline>) {
    loop {
        budget.until_pressure().await;
        pipeline.filters.relieve();
        if budget.files.pressure() >= Pressure::Shedding || budget.memory.pressure() >= Pressure::Full {
            pipeline.upstreams.close_idle();
        }
        budget::shed_stalled();
        sleep(INTERVAL).await;
    }
}

/// Gives the system what this thread keeps for use again. After a peak, each such piece pins a page of the allocator's.
pub(crate) fn return_memory() {
    splice::sweep();
    free_spare_buffers();
    free_spare_fields();
    http2::end_idle_tasks();
    // By itself it returns pages only in the course of allocating, which an idle thread does not do.
    mimalloc::collect(true);
}
