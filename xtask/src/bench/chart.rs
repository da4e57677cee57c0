//! A bar chart of each proxy's ratio to the better of nginx and HAProxy.

use std::fmt::{self, Write};

use super::rounds::Quartiles;

/// One workload.
pub struct Group {
    pub title: &'static str,
    /// Portico's is the first.
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub name: &'static str,
    pub ratio: Quartiles,
}

const HEADING: &str =
    "CPU on everyday traffic, against the better of nginx and HAProxy, with quartiles. Shorter is better.";
const LEFT: f64 = 240.0;
const UNIT: f64 = 160.0;
/// Longer bars are cut off, and their labels say how long they are.
const LONGEST: f64 = 2.5;
const ROW: usize = 15;
const GROUP: usize = 5 * ROW;

fn x_of(ratio: f64) -> f64 {
    (LEFT + UNIT * ratio.min(LONGEST)).round()
}

pub fn draw(groups: &[Group]) -> Result<String, fmt::Error> {
    let mut svg = String::new();
    let height = 40 + groups.len() * GROUP;
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(svg, r#"<rect width="760" height="{height}" fill="white"/>"#)?;
    writeln!(svg, r#"<text x="10" y="20" font-weight="bold">{HEADING}</text>"#)?;
    for (index, group) in groups.iter().enumerate() {
        let top = 36 + index * GROUP;
        writeln!(svg, r#"<text x="10" y="{}">{}</text>"#, top + 2 * ROW + 3, group.title)?;
        for (row, bar) in group.bars.iter().enumerate() {
            let colour = if row == 0 { "#1f6feb" } else { "#b6bec8" };
            draw_bar(&mut svg, bar, top + row * ROW, colour)?;
        }
    }
    let level = format!("M{} 30V{}", x_of(1.0), height - 14);
    writeln!(
        svg,
        r#"<path d="{level}" stroke="black" stroke-dasharray="2 3"/></svg>"#
    )?;
    Ok(svg)
}

fn draw_bar(svg: &mut String, bar: &Bar, top: usize, colour: &str) -> fmt::Result {
    let Quartiles { low, median, high } = bar.ratio;
    let width = x_of(median) - LEFT;
    writeln!(
        svg,
        r#"<rect x="{LEFT}" y="{top}" width="{width}" height="12" fill="{colour}"/>"#
    )?;
    writeln!(
        svg,
        r#"<path d="M{} {}H{}" stroke="black"/>"#,
        x_of(low),
        top + 6,
        x_of(high)
    )?;
    let left = x_of(high.max(1.0)) + 6.0;
    writeln!(
        svg,
        r#"<text x="{left}" y="{}">{} {median:.2}</text>"#,
        top + 10,
        bar.name
    )
}
