//! The parts from which every chart is drawn, both in a report and on the server's pages.
//!
//! The markup has classes and no colours, so each page's style sheet decides how a chart looks.

use maud::{Markup, html};

/// A linear mapping from values to pixels along one side of a chart.
#[derive(Clone, Copy)]
pub struct Axis {
    /// The lowest and the highest value that the chart shows.
    pub values: [f64; 2],
    /// The pixels at which those two values lie. SVG counts pixels from the top, so on a vertical
    /// axis the first is the larger.
    pub pixels: [f64; 2],
}

impl Axis {
    /// An axis on which `count` categories stand at 0, 1, 2 and so on, each in an equal share.
    pub(super) fn of_categories(count: usize, pixels: [f64; 2]) -> Self {
        Self { values: [-0.5, count as f64 - 0.5], pixels }
    }

    /// The whole pixel at which `value` lies. An axis of a single value has it in the middle.
    pub fn pixel(&self, value: f64) -> f64 {
        let [low, high] = self.values;
        let [start, end] = self.pixels;
        let share = if high > low { (value - low) / (high - low) } else { 0.5 };
        (start + share * (end - start)).round()
    }

    /// Round values at which to mark the axis, in ascending order. Their step is the smallest of
    /// 1, 2 or 5 times a power of ten that divides the axis into at most six parts.
    pub(super) fn ticks(&self) -> Vec<f64> {
        let [low, high] = self.values;
        let least_step = (high - low) / 6.0;
        if !least_step.is_normal() {
            return vec![low];
        }
        let power = 10_f64.powf(least_step.log10().floor());
        let factor = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= least_step);
        let step = factor.unwrap_or(10.0) * power;
        // The tolerance keeps a tick at the very end of the axis from being lost to rounding.
        let first = (low / step - 1e-9).ceil() as i64;
        let last = (high / step + 1e-9).floor() as i64;
        (first..=last).map(|multiple| (multiple as f64 * step * 1e9).round() / 1e9).collect()
    }
}

/// A horizontal grid line at the pixel `y`, with `text` at its left end.
pub fn grid_row(y: f64, [left, right]: [f64; 2], text: &str) -> Markup {
    html! {
        line.grid x1=(left) x2=(right) y1=(y) y2=(y) {}
        (row_name(y, left, text))
    }
}

/// Text that ends just before the pixel `left`, level with the pixel `y`.
pub(super) fn row_name(y: f64, left: f64, text: &str) -> Markup {
    html! { text x=(left - 6.0) y=(y + 4.0) text-anchor="end" { (text) } }
}

/// A line through pixels, each given as `[x, y]`.
pub fn polyline(pixels: impl Iterator<Item = [f64; 2]>) -> Markup {
    let points = Vec::from_iter(pixels.map(|[x, y]| format!("{x},{y}")));
    html! { polyline points=(points.join(" ")) {} }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(low: f64, high: f64) -> Vec<f64> {
        Axis { values: [low, high], pixels: [0.0, 100.0] }.ticks()
    }

    #[test]
    fn a_vertical_axis_has_its_highest_value_at_the_top() {
        let axis = Axis { values: [1.0, 5.0], pixels: [210.0, 10.0] };
        assert_eq!([1.0, 2.0, 5.0].map(|value| axis.pixel(value)), [210.0, 160.0, 10.0]);
    }

    #[test]
    fn categories_stand_in_the_middle_of_equal_shares() {
        let axis = Axis::of_categories(3, [40.0, 340.0]);
        assert_eq!([0.0, 1.0, 2.0].map(|index| axis.pixel(index)), [90.0, 190.0, 290.0]);
    }

    #[test]
    fn ticks_are_round_and_lie_on_the_axis() {
        assert_eq!(ticks(0.0, 1.05), [0.0, 0.2, 0.4, 0.6, 0.8, 1.0]);
        assert_eq!(ticks(-0.011, 0.011), [-0.01, -0.005, 0.0, 0.005, 0.01]);
        assert_eq!(ticks(0.3, 0.7), [0.3, 0.4, 0.5, 0.6, 0.7]);
        assert_eq!(ticks(-110.0, 110.0), [-100.0, -50.0, 0.0, 50.0, 100.0]);
    }

    #[test]
    fn an_axis_of_one_value_has_one_tick_in_the_middle() {
        let axis = Axis { values: [1.0, 1.0], pixels: [0.0, 100.0] };
        assert_eq!(axis.ticks(), [1.0]);
        assert_eq!(axis.pixel(1.0), 50.0);
    }
}
