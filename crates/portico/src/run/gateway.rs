//! Feeds the translator with edits and certificates, gives its output to the proxy, and says what has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use portico_api::{Kind, NamespacedName, ObjectKey};
use portico_ir::Port;
use portico_manifest::Document;
use portico_server::Proxy;
use portico_translate::Translator;
use tokio::sync::mpsc;

use super::{
    Changes,
    issuing::{Issuing, Message},
};
use crate::{
    admin::Admin,
    process,
    report::{self, complain, say},
};

pub struct Inputs {
    pub edits: mpsc::Receiver<Changes>,
    pub messages: mpsc::Receiver<Message>,
}

pub struct FileGateway<'a> {
    pub proxy: Proxy,
    pub admin: Arc<Admin>,
    translator: Translator,
    issuing: Option<&'a Issuing>,
    bind: IpAddr,
    documents: BTreeMap<ObjectKey, Arc<Document>>,
    /// Objects whose problems have been printed, so that their recovery is too.
    troubled: BTreeSet<ObjectKey>,
    /// With whether each is open.
    pub ports: BTreeMap<Port, bool>,
}

impl<'a> FileGateway<'a> {
    pub fn new(
        proxy: Proxy,
        admin: Arc<Admin>,
        translator: Translator,
        issuing: Option<&'a Issuing>,
        bind: IpAddr,
    ) -> Self {
        Self {
            proxy,
            admin,
            translator,
            issuing,
            bind,
            documents: BTreeMap::new(),
            troubled: BTreeSet::new(),
            ports: BTreeMap::new(),
        }
    }

    /// An access log has standard output to itself.
    pub fn say(&self, line: impl std::fmt::Display) {
        if self.proxy.process_settings().access_log.is_some() {
            complain(line)
        } else {
            say(line)
        }
    }

    /// Applies edits until `end` is done. An edit that has begun is finished first.
    pub async fn follow(&mut self, inputs: &mut Inputs, end: impl Future) {
        let mut end = std::pin::pin!(end);
        loop {
            tokio::select! {
                Some(changes) = inputs.edits.recv() => self.apply(changes).await,
                Some(message) = inputs.messages.recv() => self.take(message).await,
                _ = &mut end => return,
            }
        }
    }

    async fn take(&mut self, message: Message) {
        let mut applied = None;
        let mut stored = None;
        match message {
            Message::Answers(secret, answers, sender) => {
                self.translator.set_answers(secret, answers);
                applied = Some(sender);
            }
            Message::Progress(secret, progress) => self.translator.set_progress(secret, progress),
            Message::Stored(secret) => {
                self.load_certificate(&secret);
                stored = Some(secret);
            }
        }
        self.publish(&[], false).await;
        drop(applied);
        if let Some(secret) = stored {
            self.say(format_args!("Issued a certificate for Secret {secret}"));
        }
    }

    /// A Secret among the manifests comes before ours.
    fn load_certificate(&mut self, secret: &NamespacedName) {
        let key = secret.of_kind(Kind::Secret);
        if let Some(issuing) = self.issuing.filter(|_| !self.documents.contains_key(&key)) {
            self.translator.replace(key, issuing.stored(secret));
        }
    }

    /// Gives the translator the stored certificates of the Secrets that have come into use, or gone from the manifests.
    fn load_certificates(&mut self, edited: &[ObjectKey]) {
        let Some(issuing) = self.issuing else {
            return;
        };
        for key in edited.iter().filter(|key| key.kind == Kind::Secret) {
            if self.documents.contains_key(key) {
                issuing.written.borrow_mut().insert(key.name.clone());
            } else {
                issuing.written.borrow_mut().remove(&key.name);
                self.load_certificate(&key.name);
            }
        }
        for (key, is_wanted) in self.translator.take_wanted() {
            if is_wanted && key.kind == Kind::Secret {
                self.load_certificate(&key.name);
            }
        }
    }

    pub async fn apply(&mut self, changes: Changes) {
        // Ingresses have their Gateway even while the files are empty.
        if changes.is_empty() && !self.ports.is_empty() && self.ports.values().all(|is_open| *is_open) {
            return;
        }
        let is_first = self.documents.is_empty();
        let mut edited = Vec::new();
        for (key, document) in changes {
            let object = document.as_ref().map(|document| document.object.clone());
            self.translator.replace(key.clone(), object);
            match document {
                Some(document) => self.documents.insert(key.clone(), document),
                None => self.documents.remove(&key),
            };
            edited.push(key);
        }
        self.load_certificates(&edited);
        self.publish(&edited, is_first).await;
        match edited.len() {
            _ if is_first => {}
            0 => {}
            1 => self.say("Applied changes to 1 object"),
            count => self.say(format_args!("Applied changes to {count} objects")),
        }
    }

    async fn publish(&mut self, edited: &[ObjectKey], is_first: bool) {
        let output = self.translator.take_output();
        let failures = self.proxy.apply(output.resources.into_iter().collect()).await;
        self.admin.set_resources(self.proxy.resources());
        process::follow_log_level(&self.proxy);
        if let Some(issuing) = self.issuing {
            issuing.acme.set_requests(output.certificates, true);
        }

        for (key, status) in &output.statuses {
            let was_troubled = self.troubled.remove(key);
            let Some((document, status)) = self.documents.get(key).zip(status.as_ref()) else {
                continue;
            };
            let has_notes = status.ingress().is_some_and(|status| !status.notes.is_empty());
            if report::has_problem(status) || report::has_unfilled_secret(status) || has_notes {
                self.troubled.insert(key.clone());
            }
            if was_troubled || self.troubled.contains(key) {
                self.say(report::describe(document, status));
            }
        }
        for key in edited {
            let is_unserved = output.statuses.get(key).map_or(is_first, Option::is_none);
            if is_unserved
                && (key.kind.is_route() || key.kind == Kind::Ingress)
                && let Some(route) = self.documents.get(key)
            {
                self.say(report::describe_unserved(route));
            }
        }
        self.report_ports(&failures);
    }

    fn report_ports(&mut self, failures: &BTreeMap<Port, std::io::Error>) {
        let mut ports = BTreeMap::new();
        for port in self.proxy.ports() {
            ports.insert(port, !failures.contains_key(&port));
        }
        for (port, is_open) in &ports {
            if self.ports.get(port) == Some(is_open) {
                continue;
            }
            let address = format!("{} ({})", SocketAddr::new(self.bind, port.number), port.transport);
            match failures.get(port) {
                Some(error) => complain(format_args!("error: cannot listen on {address}: {error}")),
                None => self.say(format_args!("Listening on {address}")),
            }
        }
        self.ports = ports;
        let describe = |(port, error): (&Port, _)| format!("it cannot listen on port {}: {error}", port.number);
        self.admin.set_problems(failures.iter().map(describe).collect());
    }
}
