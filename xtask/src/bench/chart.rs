//! A bar chart of each proxy's ratio to the better of nginx and HAProxy.

use std::fmt::{self, Write};

/// A workload, and each proxy's quartiles.
pub type Group = (&'static str, Vec<(&'static str, [f64; 3])>);

const LEFT: f64 = 240.0;
const UNIT: f64 = 160.0;
/// Longer bars are cut off, and their labels say how long they are.
const LONGEST: f64 = 2.5;
const ROW: usize = 15;

pub fn draw(groups: &[Group]) -> Result<String, fmt::Error> {
    let (mut svg, height, x) = (String::new(), 40 + groups.len() * 5 * ROW, |ratio: f64| {
        LEFT + UNIT * ratio.min(LONGEST)
    });
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 760 {height}" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(svg, r#"<rect width="760" height="{height}" fill="white"/>"#)?;
    writeln!(
        svg,
        r#"<text x="10" y="20" font-weight="bold">Cost against the better of nginx and HAProxy, with quartiles. Shorter is better.</text>"#
    )?;
    for (at, (title, bars)) in groups.iter().enumerate() {
        let top = 36 + at * 5 * ROW;
        writeln!(svg, r#"<text x="10" y="{}">{title}</text>"#, top + 2 * ROW + 3)?;
        for (row, (name, [low, ratio, high])) in bars.iter().enumerate() {
            let (y, colour) = (top + row * ROW, if row == 0 { "#1f6feb" } else { "#b6bec8" });
            writeln!(
                svg,
                r#"<rect x="{LEFT}" y="{y}" width="{:.0}" height="12" fill="{colour}"/>"#,
                x(*ratio) - LEFT
            )?;
            writeln!(
                svg,
                r#"<path d="M{:.0} {}H{:.0}" stroke="black"/>"#,
                x(*low),
                y + 6,
                x(*high)
            )?;
            writeln!(
                svg,
                r#"<text x="{:.0}" y="{}">{name} {ratio:.2}</text>"#,
                x(high.max(1.0)) + 6.0,
                y + 10
            )?;
        }
    }
    writeln!(
        svg,
        r#"<path d="M{} 30V{}" stroke="black" stroke-dasharray="2 3"/></svg>"#,
        x(1.0),
        height - 14
    )?;
    Ok(svg)
}
