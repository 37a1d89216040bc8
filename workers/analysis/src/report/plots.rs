//! The charts of a report, as inline SVG that `page.css` colours.
//!
//! Names such as a variant's come from users. They pass through maud, which escapes them.

use juror_core::{limits::clip, stats::Confusion};
use maud::{Markup, html};

use super::svg::{Axis, grid_row, polyline, row_name};

const WIDTH: f64 = 540.0;
/// The pixels of the right and the top edge of the area in which data is drawn.
const RIGHT: f64 = WIDTH - 16.0;
const TOP: f64 = 10.0;
/// How many `series-N` classes `page.css` has colours for.
const COLOURS: usize = 6;
/// A name beside an axis is clipped to this length, so that it fits the margin.
const NAME_BYTES: usize = 26;

/// A chart, with the data that it shows.
pub enum Plot {
    /// A bar chart of histograms that have the same bins.
    Shares(Vec<Histogram>),
    /// Differences with their confidence intervals, one in each row, beside a line at zero.
    Intervals(Vec<Estimate>),
    /// A confusion matrix, in which a cell is darker the more samples it has.
    Confusion { matrix: Confusion, row_title: String, column_title: String },
    /// Named curves through `(bill, agreement)` points, and then the agreement that is the target.
    Frontier(Vec<(String, Vec<(f64, f64)>)>, f64),
}

/// How the scores of one variant, version or source are distributed.
#[derive(Clone)]
pub struct Histogram {
    pub name: String,
    /// Each bin's name and its share of the scores, as `Tally::histogram` gives them.
    pub bins: Vec<(String, f64)>,
}

/// A measured difference, with its confidence interval.
pub struct Estimate {
    pub name: String,
    pub difference: f64,
    pub interval: [f64; 2],
}

impl Plot {
    /// Draws the chart, below a legend if it has named series. `caption` is for screen readers.
    pub(super) fn draw(&self, caption: &str) -> Markup {
        let drawing = match self {
            Self::Shares(histograms) => shares(histograms),
            Self::Intervals(estimates) => intervals(estimates),
            Self::Confusion { matrix, row_title, column_title } => {
                confusion(matrix, row_title, column_title)
            }
            Self::Frontier(curves, target) => frontier(curves, *target),
        };
        let Drawing { legend, height, shapes } = drawing;
        html! {
            div.legend {
                @for (index, name) in legend.iter().enumerate() {
                    span.key.(series_class(index)) { (name) }
                }
            }
            svg width=(WIDTH) height=(height) viewBox={ "0 0 " (WIDTH) " " (height) }
                role="img" aria-label=(caption) { (shapes) }
        }
    }
}

/// What goes into a chart's `svg` element, and into its legend.
struct Drawing<'a> {
    /// The names of the series, in the order of their colours.
    legend: Vec<&'a str>,
    height: f64,
    shapes: Markup,
}

fn shares(histograms: &[Histogram]) -> Drawing<'_> {
    let bins = histograms.first().map(|first| first.bins.as_slice()).unwrap_or_default();
    let all_bins = histograms.iter().flat_map(|histogram| &histogram.bins);
    let tallest = all_bins.map(|(_, share)| *share).fold(0.1, f64::max);
    let bottom = 210.0;
    let x = Axis::of_categories(bins.len(), [52.0, RIGHT]);
    let y = Axis { values: [0.0, tallest * 1.05], pixels: [bottom, TOP] };

    // The bars of one bin stand side by side, and together fill four fifths of its width.
    let bar_width = 0.8 / histograms.len() as f64;
    let bar = |series: usize, bin: usize, share: f64| {
        let start = bin as f64 - 0.4 + bar_width * series as f64;
        let left = x.pixel(start);
        let top = y.pixel(share);
        html! { rect x=(left) y=(top) width=(x.pixel(start + bar_width) - left) height=(bottom - top) {} }
    };
    let shapes = html! {
        @for share in y.ticks() { (grid_row(y.pixel(share), x.pixels, &percent(share))) }
        @for (bin, (name, _)) in bins.iter().enumerate() {
            (column_name(x.pixel(bin as f64), bottom, name))
        }
        @for (series, histogram) in histograms.iter().enumerate() {
            g class=(series_class(series)) {
                @for (bin, (_, share)) in histogram.bins.iter().enumerate() { (bar(series, bin, *share)) }
            }
        }
        (axis_lines(x, y))
    };
    let legend = histograms.iter().map(|histogram| histogram.name.as_str()).collect();
    Drawing { legend, height: bottom + 26.0, shapes }
}

fn frontier(curves: &[(String, Vec<(f64, f64)>)], target: f64) -> Drawing<'_> {
    // The axes always reach the strong judge's own bill, full agreement and the target.
    let all_points = || curves.iter().flat_map(|(_, points)| points);
    let highest_bill = all_points().map(|(bill, _)| *bill).fold(1.0, f64::max);
    let lowest_agreement = all_points().map(|(_, agreement)| *agreement).fold(target, f64::min);
    let padding = (1.0 - lowest_agreement) * 0.06;
    let bottom = 280.0;
    let x = Axis { values: [0.0, highest_bill * 1.04], pixels: [78.0, RIGHT] };
    let y = Axis { values: [lowest_agreement - padding, 1.0 + padding], pixels: [bottom, TOP] };

    let curve = |points: &[(f64, f64)]| {
        let pixels = points.iter().map(|(bill, agreement)| [x.pixel(*bill), y.pixel(*agreement)]);
        let pixels = Vec::from_iter(pixels);
        html! {
            (polyline(pixels.iter().copied()))
            @for [cx, cy] in pixels { circle cx=(cx) cy=(cy) r="3" {} }
        }
    };
    let shapes = html! {
        @for agreement in y.ticks() { (grid_row(y.pixel(agreement), x.pixels, &percent(agreement))) }
        @for bill in x.ticks() { (grid_column(x.pixel(bill), y.pixels, &percent(bill))) }
        (axis_lines(x, y))
        (axis_titles(x, y, "bill", "agreement"))
        line.axis x1=(x.pixels[0]) x2=(RIGHT) y1=(y.pixel(target)) y2=(y.pixel(target)) {}
        @for (series, (_, points)) in curves.iter().enumerate() {
            g class=(series_class(series)) { (curve(points.as_slice())) }
        }
    };
    let legend = curves.iter().map(|(name, _)| name.as_str()).collect();
    Drawing { legend, height: bottom + 46.0, shapes }
}

fn intervals(estimates: &[Estimate]) -> Drawing<'static> {
    // Zero is in the middle, so that a rise and a fall of the same size look alike.
    let ends = estimates.iter().flat_map(|estimate| estimate.interval);
    let reach = ends.map(f64::abs).fold(0.01, f64::max) * 1.1;
    let bottom = TOP + 34.0 * estimates.len() as f64;
    let x = Axis { values: [-reach, reach], pixels: [188.0, RIGHT] };
    let y = Axis::of_categories(estimates.len(), [TOP, bottom]);

    let row = |estimate: &Estimate, level: f64| {
        let ends = estimate.interval.into_iter().map(|end| [x.pixel(end), level]);
        html! {
            (row_name(level, x.pixels[0], &clip(&estimate.name, NAME_BYTES)))
            g class=(series_class(0)) {
                (polyline(ends))
                circle cx=(x.pixel(estimate.difference)) cy=(level) r="5" {}
            }
        }
    };
    let shapes = html! {
        @for tick in x.ticks() { (grid_column(x.pixel(tick), [bottom, TOP], &tick.to_string())) }
        (axis_lines(x, y))
        line.axis x1=(x.pixel(0.0)) x2=(x.pixel(0.0)) y1=(TOP) y2=(bottom) {}
        @for (index, estimate) in estimates.iter().enumerate() { (row(estimate, y.pixel(index as f64))) }
    };
    Drawing { legend: Vec::new(), height: bottom + 26.0, shapes }
}

fn confusion(matrix: &Confusion, row_title: &str, column_title: &str) -> Drawing<'static> {
    let bottom = TOP + f64::max(200.0, 24.0 * matrix.rows.len() as f64);
    let x = Axis::of_categories(matrix.columns.len(), [64.0, RIGHT]);
    let y = Axis::of_categories(matrix.rows.len(), [TOP, bottom]);
    let largest_count = matrix.counts.iter().flatten().copied().fold(1, u64::max);

    let cell = |row: f64, column: f64, count: u64| {
        let left = x.pixel(column - 0.49);
        let top = y.pixel(row - 0.48);
        // Even the darkest cell stays light enough for its count to be read.
        let shade = 0.04 + 0.6 * count as f64 / largest_count as f64;
        html! {
            rect class=(series_class(0)) x=(left) y=(top) fill-opacity=(format!("{shade:.2}"))
                width=(x.pixel(column + 0.49) - left) height=(y.pixel(row + 0.48) - top) {}
            text x=(x.pixel(column)) y=(y.pixel(row) + 4.0) text-anchor="middle" { (count) }
        }
    };
    let shapes = html! {
        @for (row, score) in matrix.rows.iter().enumerate() {
            (row_name(y.pixel(row as f64), x.pixels[0], &score.to_string()))
        }
        @for (column, score) in matrix.columns.iter().enumerate() {
            (column_name(x.pixel(column as f64), bottom, &score.to_string()))
        }
        (axis_lines(x, y))
        (axis_titles(x, y, column_title, row_title))
        @for (row, counts) in matrix.counts.iter().enumerate() {
            @for (column, count) in counts.iter().enumerate() { (cell(row as f64, column as f64, *count)) }
        }
    };
    Drawing { legend: Vec::new(), height: bottom + 46.0, shapes }
}

/// A vertical grid line at the pixel `x`, with `text` below it.
fn grid_column(x: f64, [bottom, top]: [f64; 2], text: &str) -> Markup {
    html! {
        line.grid x1=(x) x2=(x) y1=(top) y2=(bottom) {}
        (column_name(x, bottom, text))
    }
}

/// Text that is centred on the pixel `x`, just below the pixel `bottom`.
fn column_name(x: f64, bottom: f64, text: &str) -> Markup {
    html! { text x=(x) y=(bottom + 18.0) text-anchor="middle" { (text) } }
}

/// The lines along the left and the bottom edge of the data.
fn axis_lines(x: Axis, y: Axis) -> Markup {
    let [left, right] = x.pixels;
    let bottom = y.pixels[0].max(y.pixels[1]);
    html! { path.axis d=(format!("M{left},{TOP} V{bottom} H{right}")) {} }
}

/// The titles of the axes: one below the chart, and one that reads upwards along its left edge.
fn axis_titles(x: Axis, y: Axis, x_title: &str, y_title: &str) -> Markup {
    let bottom = y.pixels[0].max(y.pixels[1]);
    let upwards = format!("translate(14 {}) rotate(-90)", bottom.midpoint(TOP));
    html! {
        (column_name(x.pixels[0].midpoint(x.pixels[1]), bottom + 20.0, x_title))
        text transform=(upwards) text-anchor="middle" { (y_title) }
    }
}

/// The CSS class that colours a series.
fn series_class(index: usize) -> String {
    format!("series-{}", index % COLOURS)
}

/// A share as a percentage, with a decimal only where it needs one.
fn percent(share: f64) -> String {
    format!("{}%", (share * 1e3).round() / 10.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_chart_shows_names_from_users_as_text() {
        let name = || "<b>".to_owned();
        let matrix = Confusion::of(&[(0.0, 1.0), (1.0, 1.0)], true).unwrap();
        for plot in [
            Plot::Shares(vec![Histogram { name: name(), bins: vec![(name(), 1.0)] }]),
            Plot::Intervals(vec![Estimate { name: name(), difference: 0.0, interval: [0.0; 2] }]),
            Plot::Confusion { matrix, row_title: name(), column_title: name() },
            Plot::Frontier(vec![(name(), vec![(1.0, 1.0)])], 1.0),
        ] {
            let markup = plot.draw("A caption").into_string();
            assert!(markup.contains("&lt;b&gt;") && !markup.contains("<b>"), "{markup}");
            assert!(!markup.contains("NaN"), "{markup}");
        }
    }
}
