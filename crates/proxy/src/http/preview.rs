//! A request's way through the handler's own steps, with nothing sent anywhere.

use futures::FutureExt;
use http::request::Parts;

use super::{RequestBody, client::Client, filters::Call, handler::admit, policy::Chain, request, response::Response};
use crate::{
    accept::Accepted,
    error::Error,
    inspect::Fate,
    snapshot::{Listener, Rule, Snapshot, WeightedBackend},
    tls,
};

/// What comes of it for each of its rule's backends, or for none. `on_listener` sees the request as matches do.
pub(crate) fn preview<'a>(
    snapshot: &'a Snapshot,
    (accepted, server_name): (Accepted, Option<&str>),
    mut head: Parts,
    on_listener: impl FnOnce(&'a Listener, &str, &Parts, Option<&'a Rule>),
) -> Result<Vec<Fate>, Error> {
    let client = Client::new(
        accepted,
        server_name.map(|name| tls::Session::imagined(name).into()),
        false,
    )
    .ok_or(Error::InvalidHost)?;
    let authority = request::normalize(&mut head, false, false)?;
    let host = authority
        .as_ref()
        .map(request::hostname)
        .transpose()?
        .unwrap_or_default();
    let listener = snapshot.listener(client.port, &host).ok_or(Error::NoRoute)?;
    let address = request::add_forwarded(&mut head.headers, &client, &listener.settings.port, authority.as_ref());
    let (route, no_rule) = (snapshot.route(listener, &host, &head), Rule::default());
    on_listener(listener, &host, &head, route.map(|(rule, _)| &**rule));
    admit(&client, snapshot, listener, &host, &head)?;
    let (rule, prefix) = route.map_or((&no_rule, ""), |(rule, prefix)| (rule, prefix));
    let fate = |chosen: Option<&WeightedBackend>| {
        let mut head = head.clone();
        let mut call = Call {
            client: &client,
            snapshot,
            head: &mut head,
            body: &RequestBody::EMPTY,
            host: &host,
            prefix,
            deadline: None,
            address,
            response_headers: None,
        };
        match (
            answer(&mut call, listener, rule, chosen),
            chosen.and_then(|chosen| snapshot.backend(chosen.backend?)),
        ) {
            (Ok(Some(response)), _) => Fate::Answered {
                status: response.status(),
                headers: response.headers().clone(),
            },
            (Ok(None), Some(backend)) => Fate::of(backend, Some(head)),
            (Ok(None), None) => if route.is_some() {
                Error::InvalidRule
            } else {
                Error::NoRoute
            }
            .into(),
            (Err(error), _) => error.into(),
        }
    };
    Ok(if rule.backends.is_empty() {
        vec![fate(None)]
    } else {
        rule.backends.iter().map(Some).map(fate).collect()
    })
}

fn answer(
    call: &mut Call<'_>,
    listener: &Listener,
    rule: &Rule,
    chosen: Option<&WeightedBackend>,
) -> Result<Option<Response>, Error> {
    let filters = || {
        rule.filters
            .iter()
            .chain(chosen.into_iter().flat_map(|chosen| &chosen.filters))
    };
    let mut chain = Chain::default();
    chain.gather(call.snapshot, listener, rule, chosen)?;
    let preflight = filters()
        .filter(|_| !chain.is_empty())
        .find_map(|filter| filter.answer_preflight(call));
    let mut answer = chain.preview(call, preflight)?;
    for filter in filters().filter(|filter| !filter.calls_a_server()) {
        if answer.is_none() {
            answer = filter
                .on_request(call)
                .now_or_never()
                .and_then(|flow| flow.break_value())
                .transpose()?;
        }
    }
    let Some(mut response) = answer else {
        return chain.rewrite(call).map(|()| None);
    };
    filters().for_each(|filter| filter.on_response(call, response.headers_mut()));
    chain.compress(call.head, &mut response);
    Ok(Some(response))
}
