//! The charts of rate, errors and latency, as inline SVG.

use maud::{Markup, html};
use portico_api::ObjectKey;
use portico_inspect::requests::duration;

use crate::history::{History, Sample, Tally};

/// The figures beside a chart are of about this many of the last seconds.
const RECENT_SECONDS: f64 = 30.0;
const WIDTH: f64 = 200.0;
const HEIGHT: f64 = 40.0;

/// One line of a chart, with its class and its value in each sample.
struct Series {
    class: &'static str,
    value: fn(&Sample<'_>) -> Option<f64>,
}

pub(super) struct Chart {
    title: &'static str,
    /// `None` while nothing has been measured.
    figure: Option<String>,
    /// Each part has the class of its line. The first part names `figure`.
    legend: Vec<(&'static str, String)>,
    series: &'static [Series],
    describe: fn(f64) -> String,
    is_alarming: bool,
}

const RATE: [Series; 1] = [Series {
    class: "rate",
    value: |sample| Some(sample.tally.responses as f64 / sample.seconds),
}];
const ERRORS: [Series; 2] = [
    Series {
        class: "client-errors",
        value: |sample| Some(sample.tally.client_errors as f64 / sample.seconds),
    },
    Series {
        class: "server-errors",
        value: |sample| Some(sample.tally.server_errors as f64 / sample.seconds),
    },
];
const LATENCY: [Series; 3] = [
    Series {
        class: "p99",
        value: |sample| sample.tally.percentile(99.0),
    },
    Series {
        class: "p95",
        value: |sample| sample.tally.percentile(95.0),
    },
    Series {
        class: "p50",
        value: |sample| sample.tally.percentile(50.0),
    },
];

fn per_second(rate: f64) -> String {
    match rate {
        0.0 => "0/s".into(),
        ..1.0 => format!("{rate:.2}/s"),
        ..10.0 => format!("{rate:.1}/s"),
        _ => format!("{rate:.0}/s"),
    }
}

fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        0.0 => "0%".into(),
        ..0.1 => "<0.1%".into(),
        share @ ..10.0 => format!("{share:.1}%"),
        share => format!("{share:.0}%"),
    }
}

fn charts(samples: &[Sample<'_>]) -> [Chart; 3] {
    let mut recent = Tally::default();
    let mut seconds = 0.0;
    for sample in samples.iter().rev() {
        if seconds >= RECENT_SECONDS {
            break;
        }
        recent.add(sample.tally);
        seconds += sample.seconds;
    }
    let has_responses = recent.responses > 0;
    let mut errors = Vec::new();
    let mut latencies = Vec::new();
    if has_responses {
        errors.push(("server-errors", "5xx".into()));
        errors.push((
            "client-errors",
            format!("4xx {}", percent(recent.client_errors, recent.responses)),
        ));
    }
    if let (Some(high), Some(highest)) = (recent.percentile(95.0), recent.percentile(99.0)) {
        latencies.push(("p50", "p50".into()));
        latencies.push(("p95", format!("p95 {}", duration(high))));
        latencies.push(("p99", format!("p99 {}", duration(highest))));
    }
    [
        Chart {
            title: "Requests",
            figure: (seconds > 0.0).then(|| per_second(recent.responses as f64 / seconds)),
            legend: Vec::new(),
            series: &RATE,
            describe: per_second,
            is_alarming: false,
        },
        Chart {
            title: "Errors",
            figure: has_responses.then(|| percent(recent.server_errors, recent.responses)),
            legend: errors,
            series: &ERRORS,
            describe: per_second,
            is_alarming: recent.server_errors > 0,
        },
        Chart {
            title: "Latency",
            figure: recent.percentile(50.0).map(duration),
            legend: latencies,
            series: &LATENCY,
            describe: duration,
            is_alarming: false,
        },
    ]
}

impl Chart {
    fn peak(&self, samples: &[Sample<'_>]) -> f64 {
        let values = self
            .series
            .iter()
            .flat_map(|series| samples.iter().filter_map(series.value));
        values.fold(0.0, f64::max)
    }

    fn caption(&self) -> Markup {
        html! {
            div.caption {
                span {
                    @if let Some((class, name)) = self.legend.first() { span.legend.(class) { (name) } " " }
                    strong.alarming[self.is_alarming] { (self.figure.as_deref().unwrap_or("–")) }
                }
                @for (class, text) in self.legend.iter().skip(1) { span.legend.(class) { (text) } }
            }
        }
    }

    fn plot(&self, samples: &[Sample<'_>]) -> Markup {
        let peak = self.peak(samples);
        let label = format!(
            "{} in the last two minutes, up to {}",
            self.title,
            (self.describe)(peak)
        );
        html! {
            svg.plot viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(label) {
                title { (label) }
                @for series in self.series {
                    @for run in runs(series, samples, peak) { (draw(series.class, &run)) }
                }
            }
        }
    }
}

/// The points of each unbroken part of a line. A line that is zero throughout has none.
fn runs(series: &Series, samples: &[Sample<'_>], peak: f64) -> Vec<Vec<(f64, f64)>> {
    if !samples.iter().filter_map(series.value).any(|value| value > 0.0) {
        return Vec::new();
    }
    let mut runs = vec![Vec::new()];
    for sample in samples {
        match ((series.value)(sample), runs.last_mut()) {
            (Some(value), Some(run)) => run.push((sample.position * WIDTH, HEIGHT * (1.0 - 0.9 * value / peak))),
            _ => runs.push(Vec::new()),
        }
    }
    runs.retain(|run| !run.is_empty());
    runs
}

fn draw(class: &str, run: &[(f64, f64)]) -> Markup {
    let (Some((left, _)), Some((right, _))) = (run.first(), run.last()) else {
        return Markup::default();
    };
    let points: Vec<_> = run.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    // The last step of no length turns a single point into a dot.
    let line = format!("M{}h0", points.join(" "));
    html! {
        g.(class) {
            path.area d={ (line) "L" (format!("{right:.1},{HEIGHT} {left:.1},{HEIGHT}")) "Z" } {}
            path.line d=(line) {}
        }
    }
}

/// Three large charts: a route's, or with `None` those of all Gateways.
pub(super) fn panels(history: &History, route: Option<&ObjectKey>) -> Markup {
    let samples = history.samples(route);
    html! {
        div.panels {
            @for chart in charts(&samples) {
                @let peak = chart.peak(&samples);
                section.card.panel {
                    div.axis {
                        h2 { (chart.title) }
                        @if history.is_empty() {
                            span { "no figures yet" }
                        } @else if peak > 0.0 {
                            span { "peak " ((chart.describe)(peak)) }
                        }
                    }
                    (chart.caption())
                    (chart.plot(&samples))
                    div.axis { span { "2 minutes ago" } span { "now" } }
                }
            }
        }
    }
}

/// Three small ones, as the cells of a table's row.
pub(super) fn cells(history: &History, route: &ObjectKey) -> Markup {
    let samples = history.samples(Some(route));
    html! {
        @for chart in charts(&samples) {
            td.chart data-label=(chart.title) { (chart.caption()) (chart.plot(&samples)) }
        }
    }
}
