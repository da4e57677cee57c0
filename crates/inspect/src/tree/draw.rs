//! The tree as text, and as a Mermaid diagram.

use std::collections::HashMap;

use super::Node;
use crate::Style;

pub fn text(roots: &[Node], style: Style) -> String {
    let mut lines = Vec::new();
    roots.iter().for_each(|root| draw(root, ("", ""), style, &mut lines));
    if lines.is_empty() {
        "There are no Gateways or routes.".into()
    } else {
        lines.join("\n")
    }
}

fn draw(node: &Node, (branch, indent): (&str, &str), style: Style, lines: &mut Vec<String>) {
    let name = if node.problems.is_empty() {
        style.good(&node.name)
    } else {
        style.bad(&node.name)
    };
    let detail = Some(&node.detail)
        .filter(|detail| !detail.is_empty())
        .map(|detail| style.faint(format!("  {detail}")));
    lines.push(format!("{branch}{} {name}{}", node.kind, detail.unwrap_or_default()));
    let rail = if node.children.is_empty() { " " } else { "│" };
    lines.extend(
        node.problems
            .iter()
            .map(|problem| format!("{indent}{rail} {}", style.bad(format!("! {problem}")))),
    );
    for (at, child) in node.children.iter().enumerate() {
        let (branch, below) = if at + 1 == node.children.len() {
            ("└─ ", "   ")
        } else {
            ("├─ ", "│  ")
        };
        draw(
            child,
            (&format!("{indent}{branch}"), &format!("{indent}{below}")),
            style,
            lines,
        );
    }
}

pub fn mermaid(roots: &[Node]) -> String {
    let mut lines = vec![
        "flowchart LR".into(),
        "  classDef problem stroke:#c00,stroke-width:2px".into(),
    ];
    let mut drawn = HashMap::new();
    roots.iter().for_each(|root| _ = add(root, &mut drawn, &mut lines));
    lines.join("\n")
}

/// Returns its number. A route or backend that is the same in several places is drawn once.
fn add(node: &Node, drawn: &mut HashMap<String, usize>, lines: &mut Vec<String>) -> usize {
    let escape = |c: char| {
        if c.is_ascii_alphanumeric() || " ./:=-".contains(c) {
            c.to_string()
        } else {
            format!("#{};", u32::from(c))
        }
    };
    let rows = [format!("{} {}", node.kind, node.name), node.detail.clone()]
        .into_iter()
        .chain(node.problems.clone());
    let label = rows
        .filter(|row| !row.is_empty())
        .map(|row| row.chars().map(escape).collect::<String>())
        .collect::<Vec<_>>()
        .join("<br>");
    let children: Vec<_> = node.children.iter().map(|child| add(child, drawn, lines)).collect();
    let next = drawn.len();
    let number = *drawn
        .entry(format!(
            "{label}{children:?}{:?}",
            (node.kind == "Listener").then_some(next)
        ))
        .or_insert(next);
    if number == next {
        lines.push(format!(
            "  n{number}[\"{label}\"]{}",
            if node.problems.is_empty() { "" } else { ":::problem" }
        ));
        lines.extend(children.iter().map(|child| format!("  n{number} --> n{child}")));
    }
    number
}
