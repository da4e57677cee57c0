//! The tree as text, and as a Mermaid diagram.

use std::collections::HashMap;

use super::Node;
use crate::Style;

pub fn text(roots: &[Node], style: Style) -> String {
    let mut lines = Vec::new();
    for root in roots {
        draw(root, "", "", style, &mut lines);
    }
    lines.join("\n")
}

/// `branch` begins the node's own line, and `indent` the lines below it.
fn draw(node: &Node, branch: &str, indent: &str, style: Style, lines: &mut Vec<String>) {
    let name = if node.problems.is_empty() {
        style.good(&node.name)
    } else {
        style.bad(&node.name)
    };
    let mut line = format!("{branch}{} {name}", node.kind);
    if !node.detail.is_empty() {
        line += &style.faint(format!("  {}", node.detail));
    }
    lines.push(line);

    let rail = if node.children.is_empty() { " " } else { "│" };
    for problem in &node.problems {
        lines.push(format!("{indent}{rail} {}", style.bad(format!("! {problem}"))));
    }
    for warning in &node.warnings {
        lines.push(format!("{indent}{rail} {}", style.doubtful(format!("? {warning}"))));
    }
    for (index, child) in node.children.iter().enumerate() {
        let is_last = index + 1 == node.children.len();
        let (branch, below) = if is_last {
            ("└─ ", "   ")
        } else {
            ("├─ ", "│  ")
        };
        draw(
            child,
            &format!("{indent}{branch}"),
            &format!("{indent}{below}"),
            style,
            lines,
        );
    }
}

pub fn mermaid(roots: &[Node]) -> String {
    let mut diagram = Diagram::default();
    diagram.lines.push("flowchart LR".into());
    diagram
        .lines
        .push("  classDef problem stroke:#c00,stroke-width:2px".into());
    for root in roots {
        diagram.add(root);
    }
    diagram.lines.join("\n")
}

#[derive(Default)]
struct Diagram {
    lines: Vec<String>,
    count: usize,
    /// The numbers of the boxes, by their label and children.
    drawn: HashMap<(String, Vec<usize>), usize>,
}

impl Diagram {
    /// Returns the number of its box. A route or backend that is the same in several places is drawn once.
    fn add(&mut self, node: &Node) -> usize {
        let label = label(node);
        let children: Vec<_> = node.children.iter().map(|child| self.add(child)).collect();
        let number = self.count;
        if node.kind != "Listener" {
            let known = *self.drawn.entry((label.clone(), children.clone())).or_insert(number);
            if known != number {
                return known;
            }
        }
        self.count += 1;
        let class = if node.problems.is_empty() { "" } else { ":::problem" };
        self.lines.push(format!("  n{number}[\"{label}\"]{class}"));
        for child in children {
            self.lines.push(format!("  n{number} --> n{child}"));
        }
        number
    }
}

fn label(node: &Node) -> String {
    let mut label = escape(&format!("{} {}", node.kind, node.name));
    let findings = node.problems.iter().chain(&node.warnings).map(ToString::to_string);
    for row in [node.detail.clone()].into_iter().chain(findings) {
        if !row.is_empty() {
            label += "<br>";
            label += &escape(&row);
        }
    }
    label
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_ascii_alphanumeric() || " ./:=-".contains(character) {
            escaped.push(character);
        } else {
            escaped += &format!("#{};", u32::from(character));
        }
    }
    escaped
}
