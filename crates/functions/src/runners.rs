//! What the leader keeps running for Functions' triggers: their timers, and the inquiries after their consumers.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use portico_api::{
    Kind, Name, NamespacedName, ObjectKey,
    function::trigger::{CronTrigger, Origin, Trigger, TriggerState, TriggerStatus},
};
use portico_reconcile::{Meta, Queue, lock, workloads};
use portico_triggers::{Endpoint, Inspector, Metrics, Report, Timer};
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{CONSUMER_LABEL, Term, pods};

/// It also bounds how often a busy trigger has its Function's status written.
const INQUIRIES: Duration = Duration::from_secs(3);

pub(crate) struct Plan<'a> {
    pub function: &'a Meta,
    pub triggers: &'a [Trigger],
    pub endpoint: Endpoint,
    /// Until it is, no timer starts.
    pub is_routed: bool,
    /// `None` if no trigger needs one.
    pub consumer: Option<Consumer>,
    pub stored: &'a [TriggerStatus],
}

pub(crate) enum Consumer {
    /// With the cause, if its pod is in trouble.
    Absent(Option<String>),
    At(SocketAddr),
}

pub(crate) struct Runners {
    queue: Arc<Queue<ObjectKey>>,
    metrics: Metrics,
    inspector: Inspector,
    functions: Mutex<HashMap<NamespacedName, Running>>,
}

#[derive(Default)]
struct Running {
    uid: String,
    timers: HashMap<Name, RunningTimer>,
    inquiry: Option<Inquiry>,
}

struct RunningTimer {
    settings: (CronTrigger, Endpoint),
    report: Report,
    _task: AbortOnDropHandle<()>,
}

struct Inquiry {
    address: SocketAddr,
    answer: watch::Receiver<Option<Result<Vec<TriggerStatus>, String>>>,
    _task: AbortOnDropHandle<()>,
}

impl Term<'_> {
    /// Of several pods, the newest that is ready.
    pub(crate) fn find_consumer(&self, function: &Meta) -> Consumer {
        let mut pods = self.pods_of(function, CONSUMER_LABEL, function.name());
        pods.retain(|pod| !pod.meta.is_deleting());
        pods.sort_by_key(|pod| pod.meta.created());
        for pod in pods.iter().rev() {
            let address = pod
                .status
                .as_ref()
                .and_then(|status| status.pod_ip.as_ref()?.parse().ok());
            if let Some(address) = address.filter(|_| pods::containers(pod).any(|container| container.ready)) {
                return Consumer::At(SocketAddr::new(address, portico_api::ADMIN_PORT));
            }
        }
        let deployments = self.deployments.children(function);
        let refusal = deployments
            .first()
            .and_then(|deployment| workloads::pod_refusal(deployment));
        let stuck = pods::stuck(&pods).and_then(|progress| progress.message);
        Consumer::Absent(stuck.or(refusal))
    }
}

impl Runners {
    pub fn new(queue: Arc<Queue<ObjectKey>>, metrics: Metrics) -> Self {
        Self {
            queue,
            metrics,
            inspector: Inspector::default(),
            functions: Mutex::default(),
        }
    }

    pub fn stop(&self, function: &NamespacedName) {
        lock(&self.functions).remove(function);
    }

    /// Starts and stops what the plan calls for, and returns each trigger's status.
    pub fn run(&self, plan: Plan<'_>) -> Vec<TriggerStatus> {
        let mut functions = lock(&self.functions);
        let running = functions.entry(plan.function.key()).or_default();
        if running.uid != plan.function.uid() {
            *running = Running {
                uid: plan.function.uid().into(),
                ..Running::default()
            };
        }
        running.inquiry = match (&plan.consumer, running.inquiry.take()) {
            (Some(Consumer::At(address)), Some(inquiry)) if inquiry.address == *address => Some(inquiry),
            (Some(Consumer::At(address)), _) => Some(self.inquire(plan.function, *address)),
            _ => None,
        };

        let mut earlier_timers = std::mem::take(&mut running.timers);
        let mut statuses = Vec::new();
        for trigger in plan.triggers {
            let stored = plan.stored.iter().find(|stored| stored.name == trigger.name);
            let stored = stored.cloned().unwrap_or_else(|| TriggerStatus {
                name: trigger.name.clone(),
                ..TriggerStatus::default()
            });
            let Origin::Cron(spec) = &trigger.origin else {
                statuses.push(subscriber_status(
                    stored,
                    plan.consumer.as_ref(),
                    running.inquiry.as_ref(),
                ));
                continue;
            };
            let earlier = earlier_timers.remove(&trigger.name);
            match self.timer(&plan, trigger, spec, earlier, &stored) {
                Some(timer) => {
                    statuses.push(timer.report.status());
                    running.timers.insert(trigger.name.clone(), timer);
                }
                None => statuses.push(TriggerStatus {
                    state: TriggerState::Starting,
                    ..stored
                }),
            }
        }
        statuses
    }

    fn timer(
        &self,
        plan: &Plan<'_>,
        trigger: &Trigger,
        spec: &CronTrigger,
        earlier: Option<RunningTimer>,
        stored: &TriggerStatus,
    ) -> Option<RunningTimer> {
        let settings = (spec.clone(), plan.endpoint.clone());
        let function = plan.function.key();
        let report = match earlier {
            Some(earlier) if earlier.settings == settings => return Some(earlier),
            Some(earlier) => earlier.report,
            None if plan.is_routed => Report::new(&function, stored.clone(), &self.metrics),
            None => return None,
        };
        let timer = Timer::new(
            trigger,
            spec,
            &function.to_string(),
            plan.endpoint.clone(),
            report.clone(),
            plan.stored,
        )
        .ok()?;
        let mut changes = report.changes();
        let queue = self.queue.clone();
        let publish = async move {
            while changes.changed().await.is_ok() {
                queue.mark(function.of_kind(Kind::Function));
                sleep(INQUIRIES).await;
            }
        };
        let task = tokio::spawn(async {
            tokio::join!(timer.run(), publish);
        });
        Some(RunningTimer {
            settings,
            report,
            _task: AbortOnDropHandle::new(task),
        })
    }

    fn inquire(&self, function: &Meta, address: SocketAddr) -> Inquiry {
        let (sender, answer) = watch::channel(None);
        let key = function.key().of_kind(Kind::Function);
        let inspector = self.inspector.clone();
        let queue = self.queue.clone();
        let task = tokio::spawn(async move {
            loop {
                let latest = Some(inspector.ask(address).await.map_err(|error| format!("{error:#}")));
                if *sender.borrow() != latest {
                    sender.send_replace(latest);
                    queue.mark(key.clone());
                }
                sleep(INQUIRIES).await;
            }
        });
        Inquiry {
            address,
            answer,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

fn subscriber_status(stored: TriggerStatus, consumer: Option<&Consumer>, inquiry: Option<&Inquiry>) -> TriggerStatus {
    let answer = inquiry.map(|inquiry| inquiry.answer.borrow().clone());
    let (state, cause) = match (consumer, answer) {
        // A new leader has yet to hear.
        (_, Some(None)) => return stored,
        (_, Some(Some(Ok(all)))) => match all.into_iter().find(|status| status.name == stored.name) {
            Some(status) => return with_history(status, stored),
            None => (TriggerState::Starting, None),
        },
        (_, Some(Some(Err(cause)))) => (TriggerState::Unknown, Some(format!("cannot ask the consumer: {cause}"))),
        (Some(Consumer::Absent(Some(cause))), None) => (
            TriggerState::Disconnected,
            Some(format!("the consumer does not start: {cause}")),
        ),
        (_, None) => (TriggerState::Starting, None),
    };
    let status = TriggerStatus {
        name: stored.name.clone(),
        state,
        last_error: cause,
        ..TriggerStatus::default()
    };
    with_history(status, stored)
}

/// A new pod knows nothing of what went wrong before it.
fn with_history(mut status: TriggerStatus, stored: TriggerStatus) -> TriggerStatus {
    if status.last_error.is_none() && stored.last_error_time.is_some() {
        status.last_error = stored.last_error;
        status.last_error_time = stored.last_error_time;
    }
    status.last_dropped = status.last_dropped.or(stored.last_dropped);
    status
}
