//! The way from each Gateway through its listeners, routes and policies to Services and endpoints.

use std::{collections::HashSet, ops::Range};

use maud::{Markup, html};
use portico_api::{Kind, ObjectKey};
use portico_inspect::{facts::Attachment, tree::Node};

use super::{
    Screen,
    parts::{self, ROWS_PER_PAGE, empty, heading_with_filter, link, link_with_kind, mark, nothing_found},
};
use crate::{
    links::url_of,
    picture::{Health, is_route, own_health},
    query::{Query, Search},
    state::View,
};

const ENDPOINTS_NAMED: usize = 4;
const OBJECTS_NAMED: usize = 12;

/// A node of the tree, with those of its children that are shown.
pub(super) struct Branch<'a> {
    node: &'a Node,
    policies: Vec<&'a Attachment>,
    children: Vec<Branch<'a>>,
}

/// Which ways through the tree are shown. A way is kept if one of its nodes meets each demand.
#[derive(Clone)]
pub(super) struct Demands<'a> {
    search: Search,
    needs_finding: bool,
    object: Option<&'a ObjectKey>,
}

impl<'a> Demands<'a> {
    pub fn through(object: &'a ObjectKey) -> Self {
        Self {
            search: Query::parse(None).search(),
            needs_finding: false,
            object: Some(object),
        }
    }

    fn are_met(&self) -> bool {
        self.search.is_empty() && !self.needs_finding && self.object.is_none()
    }

    /// Those that the branch's own node leaves.
    fn after(&self, view: &View<'_>, branch: &Branch<'_>) -> Self {
        let mut left = self.clone();
        if !left.search.is_empty() {
            left.search = left
                .search
                .without(&branch.text(view))
                .without_any(&branch.node.endpoints);
        }
        let mut policies = branch.policies.iter().map(|attachment| &attachment.policy);
        let own = branch.node.object.iter();
        if branch.node.has_findings()
            || own
                .chain(policies.clone())
                .any(|key| view.picture.health_of(key) != Health::Good)
        {
            left.needs_finding = false;
        }
        if left.object == branch.node.object.as_ref() || policies.any(|key| Some(key) == left.object) {
            left.object = None;
        }
        left
    }
}

pub(super) fn screen(view: &View<'_>, query: &Query) -> Screen {
    let demands = Demands {
        search: query.search(),
        needs_finding: query.given("problems").is_some(),
        object: None,
    };
    let switch = html! {
        label.check { input type="checkbox" name="problems" checked[demands.needs_finding]; "Only problems" }
    };
    let branches = select(view, &demands);
    let others = other_objects(view, &demands, &branches);
    let content = html! {
        @if view.picture.roots.is_empty() && others.is_empty() {
            (empty("There are no Gateways or routes", "They appear here as soon as they exist."))
        } @else if branches.is_empty() && others.is_empty() {
            (nothing_found())
        } @else {
            @if !others.is_empty() {
                p.hint { "Also found:" @for key in others { span.found { (link_with_kind(key)) } } }
            }
            (draw(view, query, branches))
        }
    };
    Screen {
        title: "Map".into(),
        controls: heading_with_filter("Map", query, switch),
        content,
    }
}

/// Those that the search finds, and that have no place on the map.
fn other_objects<'a>(view: &View<'a>, demands: &Demands<'_>, shown: &[Branch<'_>]) -> Vec<&'a ObjectKey> {
    if demands.search.is_empty() || demands.needs_finding {
        return Vec::new();
    }
    let mut on_map = HashSet::new();
    let mut waiting: Vec<_> = shown.iter().collect();
    while let Some(branch) = waiting.pop() {
        on_map.extend(&branch.node.object);
        on_map.extend(branch.policies.iter().map(|attachment| &attachment.policy));
        waiting.extend(&branch.children);
    }
    let is_listed = |key: &&ObjectKey| {
        !matches!(key.kind, Kind::Secret | Kind::ConfigMap | Kind::EndpointSlice)
            && !on_map.contains(key)
            && demands.search.finds(|| key.to_string())
    };
    view.world
        .written_keys()
        .filter(is_listed)
        .take(OBJECTS_NAMED)
        .collect()
}

pub(super) fn select<'a>(view: &View<'a>, demands: &Demands<'_>) -> Vec<Branch<'a>> {
    let roots = view.picture.roots.iter();
    roots
        .filter_map(|root| Branch::select(view, root, None, demands))
        .collect()
}

/// One page of them.
pub(super) fn draw(view: &View<'_>, query: &Query, mut branches: Vec<Branch<'_>>) -> Markup {
    let total = branches.iter().map(Branch::rows).sum();
    let window = query.window(total, ROWS_PER_PAGE);
    keep_rows(&mut branches, &window, &mut 0);
    html! {
        ul.map { @for branch in &branches { (branch.draw(view)) } }
        (parts::pager(query, &window, total))
    }
}

fn keep_rows(branches: &mut Vec<Branch<'_>>, window: &Range<usize>, next_row: &mut usize) {
    branches.retain_mut(|branch| {
        if branch.is_row() {
            *next_row += 1;
            return window.contains(&(*next_row - 1));
        }
        keep_rows(&mut branch.children, window, next_row);
        !branch.children.is_empty()
    });
}

impl<'a> Branch<'a> {
    fn select(view: &View<'a>, node: &'a Node, parent: Option<&ObjectKey>, demands: &Demands<'_>) -> Option<Self> {
        let mut branch = Self {
            node,
            policies: policies(view, node, parent),
            children: Vec::new(),
        };
        let left = demands.after(view, &branch);
        for child in &node.children {
            branch
                .children
                .extend(Self::select(view, child, node.object.as_ref(), &left));
        }
        (left.are_met() || !branch.children.is_empty()).then_some(branch)
    }

    /// A page never parts a route from its backends.
    fn is_row(&self) -> bool {
        self.children.is_empty() || self.node.object.as_ref().is_some_and(is_route)
    }

    fn rows(&self) -> usize {
        if self.is_row() {
            1
        } else {
            self.children.iter().map(Self::rows).sum()
        }
    }

    fn text(&self, view: &View<'_>) -> String {
        let node = self.node;
        let mut text = format!("{} {} {}", node.kind, node.name, node.detail);
        for attachment in &self.policies {
            text += &format!(" {} {}", attachment.policy, policy_fields(view, &attachment.policy));
        }
        text
    }

    fn draw(&self, view: &View<'_>) -> Markup {
        let node = self.node;
        // An Ingress's findings have a node of their own, beside the Gateways.
        let health = match &node.object {
            Some(key) if key.kind == Kind::Ingress => view.picture.health_of(key),
            _ => own_health(node),
        };
        // A route is marked for its backends' problems too, as it is in the list of routes.
        let overall = match &node.object {
            Some(key) if is_route(key) => view.picture.health_of(key),
            _ => health,
        };
        let column = match node.kind {
            "Gateway" | "ListenerSet" | "Listener" => "narrow",
            _ => "wide",
        };
        html! {
            li.(column) {
                div.node.(health.class()) {
                    div.kind { (mark(overall)) (node.kind) }
                    div.name { (self.name()) }
                    @if !node.detail.is_empty() { div.small.faint { (node.detail) } }
                    @if let Some(finding) = node.problems.iter().chain(&node.warnings).next() {
                        div.small.finding { (parts::sentence(&finding.cause)) }
                    }
                    @for attachment in &self.policies { (policy_chip(view, &attachment.policy)) }
                }
                @if !self.children.is_empty() {
                    ul { @for child in &self.children { (child.draw(view)) } }
                } @else if !node.endpoints.is_empty() {
                    ul { li.narrow { (endpoints(&node.endpoints)) } }
                }
            }
        }
    }

    fn name(&self) -> Markup {
        let node = self.node;
        let Some(key) = node.object.as_ref().filter(|key| !key.name.is_lowered()) else {
            return html! { (node.name) };
        };
        let port = node.name.strip_prefix(&key.name.to_string()).unwrap_or_default();
        html! { (link(key)) span.faint { (port) } }
    }
}

/// A listener has those that name it as their section.
fn policies<'a>(view: &View<'a>, node: &Node, parent: Option<&ObjectKey>) -> Vec<&'a Attachment> {
    let Some(target) = node.object.as_ref().or(parent) else {
        return Vec::new();
    };
    let has_listeners = matches!(target.kind, Kind::Gateway | Kind::ListenerSet);
    let mut policies: Vec<_> = view.picture.attachments.get(target).into_iter().flatten().collect();
    policies.retain(|attachment| match (&node.object, &attachment.section) {
        (None, section) => section.as_deref() == Some(&*node.name),
        (Some(_), Some(_)) => !has_listeners,
        (Some(_), None) => true,
    });
    policies.dedup_by_key(|attachment| &attachment.policy);
    policies
}

pub(super) fn policy_fields(view: &View<'_>, policy: &ObjectKey) -> String {
    view.entries
        .get(policy)
        .map(|entry| entry.fields.join(", "))
        .unwrap_or_default()
}

fn policy_chip(view: &View<'_>, policy: &ObjectKey) -> Markup {
    let health = if view.world.has(policy) {
        view.picture.health_of(policy)
    } else {
        Health::Problem
    };
    html! {
        a.policy.(health.class()) href=(url_of(policy)) title=(policy.to_string()) {
            @if health != Health::Good { (mark(health)) }
            strong { (policy.name.name) } " " span { (policy_fields(view, policy)) }
        }
    }
}

fn endpoints(addresses: &[String]) -> Markup {
    html! {
        div.node.endpoints {
            div.kind { "Endpoints" }
            @for address in addresses.iter().take(ENDPOINTS_NAMED) { code { (address) } }
            @if addresses.len() > ENDPOINTS_NAMED {
                div.small.faint { "and " (addresses.len() - ENDPOINTS_NAMED) " more" }
            }
        }
    }
}
