//! A traffic thread. It makes the thread's state, hands each part to those who need it, and runs the proxy's commands.

use std::{collections::BTreeMap, io, rc::Rc, sync::Arc, time::Duration};

use portico_ir::{Port, Transport};
use portico_net::{
    budget::{self, Budget},
    quic, tcp_info, warnings,
};
use portico_telemetry::{Counters, Tap, ThreadIndex};
use portico_upstream::{FailingEndpoints, HealthChecker, Probing};
use socket2::Socket;
use tokio::{
    runtime::LocalOptions,
    sync::{mpsc, oneshot, watch},
    task::{JoinHandle, spawn_local},
};

use crate::{
    accept::Acceptor,
    drain::{Drain, DrainState},
    health::Pulse,
    http3,
    layer4::{Layer4, udp},
    pipeline::Pipeline,
    relief,
    snapshot::Snapshot,
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) enum Command {
    Serve {
        snapshot: Arc<Snapshot>,
        new_sockets: Vec<NewSocket>,
    },
    /// Asks each client to reconnect after its current request.
    Drain,
    /// Stops accepting. It is done when the work in progress is.
    Close,
    /// Drops the work that is left after `Close`. It is done when that has been logged.
    Cut,
}

pub(crate) struct NewSocket {
    pub port: Port,
    pub socket: Socket,
    /// Set if it is for QUIC.
    pub route: Option<quic::Route>,
}

struct Message {
    command: Command,
    done: oneshot::Sender<()>,
}

#[derive(Clone)]
pub(crate) struct WorkerHandle {
    messages: mpsc::Sender<Message>,
    pub counters: Arc<Counters>,
    pub pulse: Pulse,
}

/// What all of a proxy's threads are given.
#[derive(Clone)]
pub(crate) struct Common {
    pub budget: Arc<Budget>,
    pub probing: Probing,
    /// The first thread runs the health checks, and tells the others through this.
    pub failing: watch::Sender<FailingEndpoints>,
    pub tap: Tap,
}

impl WorkerHandle {
    /// Returns the handle, and the thread's work, which must be run on a local runtime.
    fn new(thread: ThreadIndex, common: Common) -> (Self, impl AsyncFnOnce() + Send) {
        let (messages, inbox) = mpsc::channel(1);
        let handle = Self {
            messages,
            counters: Arc::default(),
            pulse: Pulse::new(),
        };
        let counters = handle.counters.clone();
        let pulse = handle.pulse.clone();
        let work = async move || {
            let _vital = pulse.vital("a traffic thread has died");
            budget::install(common.budget.clone());
            let verdicts = common.failing.subscribe();
            let mut worker = Worker::new(thread, counters, pulse);
            if thread.index == 0 {
                let upstreams = worker.pipeline.upstreams.clone();
                worker.health_checker = Some(HealthChecker::new(upstreams, common.failing, common.probing));
            }
            let relief = relief::run(common.budget, worker.pipeline.clone());
            let telemetry = worker.pipeline.telemetry.clone();
            // In a task of its own, it is not polled each time the others wake.
            let tapped = telemetry.clone();
            spawn_local(async move { tapped.tap.follow(common.tap).await });
            tokio::select! {
                () = worker.run_commands(inbox, verdicts) => {}
                () = relief => {}
                () = telemetry.access_log.flush_regularly() => {}
            }
        };
        (handle, work)
    }

    pub fn on_this_thread(thread: ThreadIndex, common: Common) -> Self {
        let (handle, work) = Self::new(thread, common);
        spawn_local(work());
        handle
    }

    pub fn on_new_thread(thread: ThreadIndex, common: Common) -> io::Result<Self> {
        let (handle, work) = Self::new(thread, common);
        let (report_start, started) = std::sync::mpsc::sync_channel(1);
        let run = move || {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            match builder.enable_all().build_local(LocalOptions::default()) {
                Ok(runtime) => {
                    let _ = report_start.send(Ok(()));
                    runtime.block_on(work());
                }
                Err(error) => {
                    let _ = report_start.send(Err(error));
                }
            }
        };
        std::thread::Builder::new()
            .name(format!("traffic-{}", thread.index))
            .spawn(run)?;
        started.recv().map_err(io::Error::other)??;
        Ok(handle)
    }

    /// Returns when the thread has carried the command out.
    pub async fn run(self, command: Command) {
        let (done, finished) = oneshot::channel();
        let sent = self.messages.send(Message { command, done }).await;
        if sent.is_ok() {
            let _ = finished.await;
        }
    }
}

struct Worker {
    pipeline: Rc<Pipeline>,
    layer4: Rc<Layer4>,
    drain: Rc<Drain>,
    health_checker: Option<HealthChecker>,
    ports: BTreeMap<Port, PortTask>,
    pulse: Pulse,
}

/// The task that serves a port. It closes the socket when `stop` is dropped.
struct PortTask {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Worker {
    fn new(thread: ThreadIndex, counters: Arc<Counters>, pulse: Pulse) -> Self {
        let pipeline = Pipeline::new(thread, counters.clone());
        let layer4 = Layer4 {
            snapshot: pipeline.snapshot.clone(),
            upstreams: pipeline.upstreams.clone(),
            telemetry: pipeline.telemetry.clone(),
        };
        Self {
            pipeline: Rc::new(pipeline),
            layer4: Rc::new(layer4),
            drain: Rc::new(Drain::new(counters)),
            health_checker: None,
            ports: BTreeMap::new(),
            pulse,
        }
    }

    async fn run_commands(
        mut self,
        mut inbox: mpsc::Receiver<Message>,
        mut failing: watch::Receiver<FailingEndpoints>,
    ) {
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        loop {
            tokio::select! {
                message = inbox.recv() => match message {
                    Some(message) => self.run(message).await,
                    None => return,
                },
                _ = sweeps.tick() => self.sweep(),
                Ok(()) = failing.changed() => self.pipeline.upstreams.set_failing(failing.borrow_and_update().clone()),
            }
        }
    }

    async fn run(&mut self, Message { command, done }: Message) {
        match command {
            Command::Serve { snapshot, new_sockets } => self.serve(snapshot, new_sockets).await,
            Command::Drain => self.drain.enter(DrainState::Draining),
            Command::Close => return self.close(done).await,
            Command::Cut => self.cut().await,
        }
        let _ = done.send(());
    }

    fn sweep(&self) {
        self.pipeline.upstreams.sweep();
        self.pipeline.filters.sweep();
        self.pipeline.telemetry.sweep();
        relief::return_memory();
        budget::settle();
        tcp_info::sweep();
        warnings::sweep();
        self.pulse.beat();
    }

    async fn serve(&mut self, snapshot: Arc<Snapshot>, new_sockets: Vec<NewSocket>) {
        self.pipeline.snapshot.set(snapshot.clone());
        let upstreams = &self.pipeline.upstreams;
        upstreams.set_backends(snapshot.backends.clone());
        upstreams.set_origin(snapshot.sidecar.is_some(), snapshot.mesh.credentials.clone());
        if let Some(health_checker) = &mut self.health_checker {
            health_checker.follow_backends();
        }
        self.close_ports(|port| !snapshot.ports.contains_key(port)).await;
        if self.drain.state() != DrainState::Closing {
            for socket in new_sockets {
                self.open_port(socket);
            }
        }
    }

    async fn close(&mut self, done: oneshot::Sender<()>) {
        self.drain.enter(DrainState::Closing);
        self.close_ports(|port| port.transport == Transport::Tcp).await;
        // It waits in a task of its own, since new endpoints must still reach the requests that are left.
        let drain = self.drain.clone();
        let telemetry = self.pipeline.telemetry.clone();
        spawn_local(async move {
            drain.until_all_closed().await;
            budget::let_accounts_end().await;
            telemetry.finish().await;
            warnings::flush();
            let _ = done.send(());
        });
    }

    async fn cut(&self) {
        budget::close_all();
        self.drain.until_all_closed().await;
        budget::let_accounts_end().await;
        self.pipeline.telemetry.access_log.flush();
        warnings::flush();
    }

    fn open_port(&mut self, NewSocket { port, socket, route }: NewSocket) {
        let acceptor = Acceptor {
            pipeline: self.pipeline.clone(),
            layer4: self.layer4.clone(),
            drain: self.drain.clone(),
        };
        let (stop, stopped) = oneshot::channel();
        let vital = self.pulse.vital("a traffic thread has stopped serving a port");
        let task = spawn_local(async move {
            let served = match (port.transport, route) {
                (Transport::Tcp, _) => Rc::new(acceptor).serve(port, socket.into(), stopped).await,
                (Transport::Udp, Some(route)) => http3::serve_port(acceptor, port, socket, route, stopped).await,
                (Transport::Udp, None) => udp::serve(acceptor.layer4, port, socket.into(), stopped).await,
            };
            match served {
                Ok(()) => vital.dismiss(),
                Err(error) => tracing::error!(%port, %error, "cannot serve the port"),
            }
        });
        self.ports.insert(port, PortTask { stop, task });
    }

    async fn close_ports(&mut self, is_unwanted: impl Fn(&Port) -> bool) {
        let unwanted: Vec<_> = self.ports.extract_if(.., |port, _| is_unwanted(port)).collect();
        for (_, PortTask { stop, task }) in unwanted {
            drop(stop);
            let _ = task.await;
        }
    }
}
