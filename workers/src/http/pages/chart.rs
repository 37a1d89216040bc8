//! A chart of lines over time, as inline SVG that takes its colours from the page's style sheet.

use jiff::Timestamp;
use juror_analysis::report::svg::{Axis, grid_row, polyline};
use maud::{Markup, html};

use super::layout::number;

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 150.0;
// The pixels of the grid's edges. The margins at the left and the bottom hold the axes' text.
const LEFT: f64 = 44.0;
const RIGHT: f64 = WIDTH - 10.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 24.0;

/// One series of a chart.
pub(super) struct Line {
    pub(super) name: String,
    /// Whether the line is only there to compare with, and so is drawn dashed.
    pub(super) is_guide: bool,
    pub(super) points: Vec<Point>,
}

pub(super) struct Point {
    pub(super) at: Timestamp,
    pub(super) value: f64,
    /// A URL and its tooltip. Only a point that has a link is drawn as a dot.
    pub(super) link: Option<(String, String)>,
}

/// Draws `lines` on a vertical axis from `low` to `high`, or nothing if they have no points.
/// `title` is for screen readers.
pub(super) fn chart(title: &str, lines: &[Line], [low, high]: [f64; 2]) -> Markup {
    let times = || lines.iter().flat_map(|line| &line.points).map(|point| point.at);
    let Some((first, last)) = times().min().zip(times().max()) else { return html! {} };
    let seconds = |at: Timestamp| at.duration_since(first).as_secs_f64();
    let span = seconds(last);
    let time_axis = Axis { values: [0.0, span], pixels: [LEFT + 6.0, RIGHT] };
    let value_axis = Axis { values: [low, high], pixels: [BOTTOM, TOP] };
    let x = |at: Timestamp| time_axis.pixel(seconds(at));
    let y = |value: f64| value_axis.pixel(value);
    let date = |at: Timestamp| {
        at.strftime(if span > 4.0 * 86_400.0 { "%b %-d" } else { "%b %-d, %R" }).to_string()
    };
    let class = |index: usize, line: &Line| {
        if line.is_guide { "guide".to_owned() } else { format!("series-{}", index % 4) }
    };
    html! {
        figure.chart {
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="group" aria-label=(title) {
                @for value in [low, low.midpoint(high), high] {
                    (grid_row(y(value), [LEFT, RIGHT], &number(value)))
                }
                @if span > 0.0 {
                    text x=(LEFT) y=(HEIGHT - 4.0) { (date(first)) }
                }
                text x=(x(last)) y=(HEIGHT - 4.0) text-anchor=(if span > 0.0 { "end" } else { "middle" }) { (date(last)) " UTC" }
                @for (index, line) in lines.iter().enumerate() {
                    g class=(class(index, line)) {
                        (polyline(line.points.iter().map(|point| [x(point.at), y(point.value)])))
                        @for point in &line.points {
                            @if let Some((url, tooltip)) = &point.link {
                                a href=(url) aria-label=(tooltip) {
                                    title { (tooltip) }
                                    circle cx=(x(point.at)) cy=(y(point.value)) r="3" {}
                                }
                            }
                        }
                    }
                }
            }
            @if lines.len() > 1 {
                figcaption { @for (index, line) in lines.iter().enumerate() { span.key.(class(index, line)) { (line.name) } } }
            }
        }
    }
}
