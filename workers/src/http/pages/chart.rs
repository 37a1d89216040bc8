//! A chart of lines over time, as inline SVG that takes its colours from the page's style sheet.

use jiff::Timestamp;
use juror_analysis::report::svg::{Axis, grid_row, polyline};
use juror_core::limits::clip;
use maud::{Markup, html};

use super::layout::number;

const HEIGHT: f64 = 220.0;
// The margins round the grid. Those at the left and the bottom hold the axes' text, and that at the
// top holds the numbers of marks.
const LEFT: f64 = 52.0;
const RIGHT: f64 = 14.0;
const TOP: f64 = 26.0;
const BOTTOM: f64 = HEIGHT - 28.0;
/// Only the latest marks are drawn.
const MOST_MARKS: usize = 6;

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

/// Something that happened at one time, such as an alarm. It is drawn as a numbered vertical line.
pub(super) struct Mark {
    pub(super) at: Timestamp,
    pub(super) words: String,
    pub(super) is_an_alarm: bool,
}

pub(super) struct Chart<'a> {
    /// For screen readers.
    pub(super) title: &'a str,
    pub(super) lines: &'a [Line],
    pub(super) marks: Vec<Mark>,
    /// The ends of the vertical axis.
    pub(super) values: [f64; 2],
    /// The width in the units of the height, which is about its pixels on a wide screen.
    pub(super) width: f64,
}

impl Chart<'_> {
    /// Draws the chart, or nothing if its lines have no points.
    pub(super) fn draw(self) -> Markup {
        let Self { title, lines, mut marks, values: [low, high], width } = self;
        let times = || lines.iter().flat_map(|line| &line.points).map(|point| point.at);
        let Some((first, last)) = times().min().zip(times().max()) else { return html! {} };
        marks.retain(|mark| mark.at >= first);
        marks.sort_by_key(|mark| mark.at);
        marks.drain(..marks.len().saturating_sub(MOST_MARKS));
        let last = marks.last().map_or(last, |mark| mark.at.max(last));

        let seconds = |at: Timestamp| at.duration_since(first).as_secs_f64();
        let span = seconds(last);
        let time_axis = Axis { values: [0.0, span], pixels: [LEFT + 6.0, width - RIGHT] };
        let value_axis = Axis { values: [low, high], pixels: [BOTTOM, TOP] };
        let x = |at: Timestamp| time_axis.pixel(seconds(at));
        let y = |value: f64| value_axis.pixel(value);
        let date = |at: Timestamp| {
            at.strftime(if span > 4.0 * 86_400.0 { "%b %-d" } else { "%b %-d, %R" }).to_string()
        };
        let class = |index: usize, line: &Line| {
            if line.is_guide { "guide".to_owned() } else { format!("series-{}", index % 4) }
        };
        // Marks that are close in time have their numbers side by side.
        let mut free_until = width;
        let mut number_at = Vec::from_iter(marks.iter().rev().map(|mark| {
            free_until = x(mark.at).min(free_until - 20.0);
            free_until
        }));
        number_at.reverse();

        html! {
            figure.chart {
                svg viewBox={ "0 0 " (width) " " (HEIGHT) } role="group" aria-label=(title) {
                    @for value in [low, low.midpoint(high), high] {
                        (grid_row(y(value), [LEFT, width - RIGHT], &number(value)))
                    }
                    @if span > 0.0 { text x=(LEFT) y=(HEIGHT - 4.0) { (date(first)) } }
                    text x=(x(last)) y=(HEIGHT - 4.0) text-anchor=(if span > 0.0 { "end" } else { "middle" }) { (date(last)) " UTC" }
                    @for (at, mark) in marks.iter().enumerate() {
                        g.mark.alarm[mark.is_an_alarm] {
                            title { (mark.words) }
                            line x1=(x(mark.at)) x2=(x(mark.at)) y1=(TOP - 4.0) y2=(BOTTOM) {}
                            text x=(number_at[at]) y=(TOP - 8.0) text-anchor="middle" { (at + 1) }
                        }
                    }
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
                figcaption {
                    @if lines.len() > 1 {
                        @for (index, line) in lines.iter().enumerate() { span.key.(class(index, line)) { (line.name) } }
                    }
                    @for (at, mark) in marks.iter().enumerate() {
                        span.marked.alarm[mark.is_an_alarm] { b { (at + 1) } " " (clip(&mark.words, 60)) }
                    }
                }
            }
        }
    }
}

/// Draws values from 0 to `most` as a line the size of a word.
pub(super) fn sparkline(values: &[f64], most: f64) -> Markup {
    let across = Axis { values: [0.0, values.len() as f64 - 1.0], pixels: [2.0, 118.0] };
    let up = Axis { values: [0.0, most], pixels: [26.0, 2.0] };
    let pixels = values.iter().enumerate().map(|(at, it)| [across.pixel(at as f64), up.pixel(*it)]);
    html! { svg.sparkline.series-0 viewBox="0 0 120 28" aria-hidden="true" { (polyline(pixels)) } }
}
