//! A traffic thread, and the state that its connections share.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::poll_fn,
    io,
    rc::Rc,
    sync::Arc,
    task::{Poll, Waker},
    time::Duration,
};

use foldhash::HashMap;
use portico_ir::{Port, Transport};
use socket2::Socket;
use tokio::{
    runtime::LocalOptions,
    sync::{Notify, mpsc, oneshot, watch},
    task::{JoinHandle, spawn_local},
};
use tokio_util::task::TaskTracker;

use crate::{
    accept,
    error::Error,
    http::PolicyState,
    metrics::Counters,
    observe::Exporter,
    snapshot::Snapshot,
    splice::Pipes,
    udp,
    upstream::{Prober, Upstreams, Verdicts},
};

const SWEEP: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) enum Phase {
    #[default]
    Serving,
    Draining,
    Closing,
}

pub(crate) enum Command {
    /// Comes with the sockets for the snapshot's new ports.
    Serve(Arc<Snapshot>, Vec<(Port, Socket)>),
    Enter(Phase),
}

#[derive(Clone)]
pub(crate) struct Handle {
    commands: mpsc::Sender<(Command, oneshot::Sender<()>)>,
    counters: Arc<Counters>,
}

impl Handle {
    /// The first thread also runs the health checks, and tells the others through `verdicts`.
    pub fn spawn((index, count): (usize, usize), verdicts: Arc<watch::Sender<Verdicts>>) -> io::Result<Self> {
        let (commands, inbox) = mpsc::channel(1);
        let counters = Arc::<Counters>::default();
        let shared = counters.clone();
        let (report, started) = std::sync::mpsc::sync_channel(1);
        std::thread::Builder::new()
            .name(format!("traffic-{index}"))
            .spawn(move || {
                match tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build_local(LocalOptions::default())
                {
                    Ok(runtime) => {
                        let _ = report.send(Ok(()));
                        let worker = Rc::new(Worker {
                            counters: shared,
                            place: (index, count),
                            ..Worker::default()
                        });
                        runtime.block_on(obey(
                            worker,
                            inbox,
                            verdicts.subscribe(),
                            (index == 0).then(|| Prober::new(verdicts)),
                        ));
                    }
                    Err(error) => drop(report.send(Err(error))),
                }
            })?;
        started.recv().map_err(io::Error::other)??;
        Ok(Self { commands, counters })
    }

    pub fn counters(&self) -> Arc<Counters> {
        self.counters.clone()
    }

    pub async fn run(&self, command: Command) {
        let (done, finished) = oneshot::channel();
        if self.commands.send((command, done)).await.is_ok() {
            let _ = finished.await;
        }
    }
}

#[derive(Default)]
pub(crate) struct Worker {
    /// The `Rc` spares each request an atomic operation on a line that all threads share.
    #[expect(clippy::redundant_allocation)]
    snapshot: RefCell<Rc<Arc<Snapshot>>>,
    pub phase: Cell<Phase>,
    pub upstreams: Upstreams,
    pub policies: PolicyState,
    pub pipes: Pipes,
    pub counters: Arc<Counters>,
    pub mirrors: Cell<usize>,
    pub exporter: Exporter,
    /// Its place among the threads, and their number.
    pub place: (usize, usize),
    chores: TaskTracker,
    connections: RefCell<HashMap<u64, Waker>>,
    next_connection: Cell<u64>,
    all_closed: Notify,
}

impl Worker {
    #[expect(clippy::redundant_allocation)]
    pub fn snapshot(&self) -> Rc<Arc<Snapshot>> {
        self.snapshot.borrow().clone()
    }

    pub fn report(&self, error: Error, client: std::net::IpAddr) {
        tracing::debug!(%client, reason = error.reason(), "failed");
        self.counters.errors[error as usize].increment();
    }

    /// Runs work that a stop waits for, after the connections.
    pub fn spawn_chore(&self, chore: impl Future<Output = ()> + 'static) {
        self.chores.spawn_local(chore);
    }

    /// Runs a client's connection. Its task is woken when the phase changes, and a stop waits for it.
    pub fn spawn_connection(self: &Rc<Self>, connection: impl Future<Output = ()> + 'static) {
        let registration = Registration {
            worker: self.clone(),
            id: self.next_connection.get(),
        };
        self.next_connection.set(registration.id + 1);
        registration.record(Waker::noop());
        spawn_local(async move {
            registration.record(&poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
            connection.await;
            drop(registration);
        });
    }
}

struct Registration {
    worker: Rc<Worker>,
    id: u64,
}

impl Registration {
    fn record(&self, waker: &Waker) {
        let mut connections = self.worker.connections.borrow_mut();
        connections.insert(self.id, waker.clone());
        self.worker.counters.open_connections.set(connections.len() as u64);
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut connections = self.worker.connections.borrow_mut();
        connections.remove(&self.id);
        self.worker.counters.open_connections.set(connections.len() as u64);
        if connections.is_empty() {
            self.worker.all_closed.notify_waiters();
        }
    }
}

/// The task that serves a port. It closes the socket when `stop` is dropped.
struct Open {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

async fn obey(
    worker: Rc<Worker>,
    mut inbox: mpsc::Receiver<(Command, oneshot::Sender<()>)>,
    mut verdicts: watch::Receiver<Verdicts>,
    mut prober: Option<Prober>,
) {
    let mut ports = BTreeMap::<Port, Open>::new();
    let mut sweeps = tokio::time::interval(SWEEP);
    loop {
        let (command, done) = tokio::select! {
            next = inbox.recv() => match next { Some(next) => next, None => return },
            _ = sweeps.tick() => {
                worker.upstreams.sweep();
                worker.policies.sweep();
                worker.pipes.sweep();
                continue;
            }
            Ok(()) = verdicts.changed() => {
                worker.upstreams.verdicts.replace(verdicts.borrow_and_update().clone());
                continue;
            }
        };
        match command {
            Command::Serve(snapshot, opened) => {
                worker.snapshot.replace(Rc::new(snapshot.clone()));
                prober.iter_mut().for_each(|prober| prober.follow(&worker));
                close(&mut ports, |port| snapshot.family(*port).is_none()).await;
                ports.extend(
                    opened
                        .into_iter()
                        .filter(|_| worker.phase.get() != Phase::Closing)
                        .map(|(port, socket)| (port, open(&worker, port, socket))),
                );
            }
            Command::Enter(phase) => {
                worker.phase.set(phase);
                worker.connections.borrow().values().for_each(Waker::wake_by_ref);
                if phase == Phase::Closing {
                    close(&mut ports, |port| port.transport == Transport::Tcp).await;
                    // New endpoints must still reach the requests that are left.
                    let worker = worker.clone();
                    spawn_local(async move {
                        while !worker.connections.borrow().is_empty() {
                            worker.all_closed.notified().await;
                        }
                        worker.chores.close();
                        worker.chores.wait().await;
                        let _ = done.send(());
                    });
                    continue;
                }
            }
        }
        let _ = done.send(());
    }
}

fn open(worker: &Rc<Worker>, port: Port, socket: Socket) -> Open {
    let (worker, (stop, stopped)) = (worker.clone(), oneshot::channel());
    let task = spawn_local(async move {
        let served = match port.transport {
            Transport::Tcp => accept::serve(worker, port, socket.into(), stopped).await,
            Transport::Udp => udp::serve(worker, port, socket.into(), stopped).await,
        };
        if let Err(error) = served {
            tracing::error!(%port, %error, "cannot serve the port");
        }
    });
    Open { stop, task }
}

async fn close(ports: &mut BTreeMap<Port, Open>, is_unwanted: impl Fn(&Port) -> bool) {
    let unwanted: Vec<_> = ports.extract_if(.., |port, _| is_unwanted(port)).collect();
    for (_, Open { stop, task }) in unwanted {
        drop(stop);
        let _ = task.await;
    }
}
