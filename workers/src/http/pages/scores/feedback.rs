//! The section that says how well a rubric's scores predict users' feedback.

use juror_analysis::{
    Prediction,
    report::{figure, interval},
};
use maud::{Markup, html};

/// Renders nothing if no feedback has both low and high values.
pub(in crate::http::pages) fn section(predictions: &[Prediction]) -> Markup {
    html! {
        @if !predictions.is_empty() {
            h2 #feedback { "Do the scores predict feedback?" }
            div.card.scrolls tabindex="0" { table {
                thead { tr { th { "Feedback" } th { "Reading" } th { "Ranked right" } th.roomy { "Mean score if low" } th.roomy { "If high" } } }
                tbody {
                    @for Prediction { name, middle, separation } in predictions {
                        tr {
                            td { (name) div.quiet { "low is up to " (middle) } }
                            td { @match separation.interval {
                                [low, _] if low > 0.5 => span.pill.good { "Yes" },
                                [_, high] if high < 0.5 => span.pill.warn { "In reverse" },
                                _ => span.pill { "Not shown" },
                            } }
                            td { (figure(Some(separation.area))) div.quiet { (interval(Some(separation.interval))) } }
                            @for side in [0, 1] {
                                td.roomy { (figure(Some(separation.means[side]))) div.quiet { (separation.counts[side]) " samples" } }
                            }
                        }
                    }
                }
            } }
            p.quiet {
                "Of two samples, one with high feedback and one with low, this is how often the rubric scores the first higher. "
                "0.5 is chance. It describes the samples that got feedback, which are not a random few."
            }
        }
    }
}
