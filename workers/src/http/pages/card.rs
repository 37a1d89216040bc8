//! One rubric on the overview: its mean, what that leaves out, and how it has moved.

use juror_analysis::{
    Figures, SummaryRow, Trend, TrendPoint,
    report::{figure, interval, percent},
};
use juror_base::model::counted;
use juror_core::{
    Lane,
    stats::{Corrected, Difference},
};
use maud::{Markup, html};

use super::{
    chart::{Line, Point, chart},
    layout::link,
};

/// Renders the card for the summary rows of one rubric. The figures are of live traffic, or of
/// files if there is no live traffic. They are those of the newest version that is not a candidate,
/// under the model that gave most of its scores.
pub(super) fn of(rows: &[&SummaryRow], period: &str) -> Markup {
    let is_live = |row: &SummaryRow| row.key.lane == Some(Lane::Live);
    let has_live = rows.iter().any(|row| is_live(row));
    let rows = Vec::from_iter(rows.iter().copied().filter(|row| is_live(row) == has_live));
    let rank = |row: &&&SummaryRow| {
        (row.meaning.is_some_and(|it| !it.is_candidate), row.key.version, row.figures.n)
    };
    let Some((row, meaning)) =
        rows.iter().max_by_key(rank).and_then(|row| Some((row, row.meaning?)))
    else {
        return html! {};
    };
    let name = row.key.rubric.as_deref().unwrap_or_default();
    let version = row.key.rubric_id().to_string();
    let scale = meaning.scale;
    let since = if period == "all" { "" } else { period };

    // The chart has a line for each version and model that shares this scale.
    let alike =
        Vec::from_iter(rows.iter().filter(|it| it.meaning.is_some_and(|it| it.scale == scale)));
    let points = Trend::points(&Vec::from_iter(alike.iter().map(|row| &row.trend)));
    let line = |(own, points): (&&SummaryRow, Vec<_>)| {
        let version = own.key.rubric_id().to_string();
        let point = |point: TrendPoint| {
            let query = [
                ("rubric", &*version),
                ("since", &point.since.to_string()),
                ("until", &point.until.to_string()),
            ];
            let words = format!(
                "{} from {} UTC, mean {:.3}",
                counted(point.n, "sample"),
                point.since.strftime("%b %-d, %R"),
                point.mean
            );
            Point {
                at: point.since,
                value: point.mean,
                link: Some((link("/results", &query), words)),
            }
        };
        let name = format!("{version} {}", own.key.scorer);
        Line { name, is_guide: false, points: points.into_iter().map(point).collect() }
    };
    let lines = Vec::from_iter(alike.into_iter().zip(points).map(line));
    let figures = &row.figures;
    let review = link("/review", &[("rubric", name)]);
    html! {
        article.card {
            div.heading {
                h3 { a href=(link("/rubric", &[("name", name)])) { (name) } " " span.quiet { (meaning.role) } }
                @if let Some(found) = row.trend.change { (change(found)) }
            }
            dl.figures {
                div { dt { "The judge" } dd.big { (figure(figures.mean)) } dd.quiet { (interval(figures.interval)) } }
                div.corrected {
                    dt { "Corrected by labels" }
                    @if let Some(it) = figures.corrected {
                        dd.big { (figure(Some(it.mean))) }
                        dd.quiet { (interval(Some([it.low, it.high]))) " · " a href=(review) { (it.labels) " labels" } @if it.skipped > 0 { ", " (it.skipped) " skipped" } }
                    } @else {
                        dd.big.quiet { "–" }
                        @if let Some(share) = figures.unlabelled_share {
                            dd.quiet { (percent(share)) " of this traffic is from times with no labels" }
                        }
                        dd { a href=(review) { "Label " (figures.labels_needed.unwrap_or(Corrected::LEAST_LABELS)) " more" } }
                    }
                }
            }
            (chart(&format!("Mean of {name}"), &lines, [scale.min.0, scale.max.0]))
            @for (category, share) in &figures.shares.shares {
                a.share href=(link("/results", &[("rubric", &version), ("label", category), ("since", since)])) {
                    span { (category) } progress value=(share) {} span { (percent(*share)) }
                }
            }
            p.quiet {
                a href=(link("/results", &[("rubric", &version), ("since", since)])) { (counted(figures.n, "score")) }
                " by " (version) @if !has_live { " on files" }
                @if let Some(rate) = figures.shares.flip_rate { " · " (percent(rate)) " flipped" }
            }
            (unscored(figures, name, since))
        }
    }
}

/// Renders the change since the period before. It counts as clear only if it holds whatever the
/// unscored samples would have scored.
fn change(found: Difference) -> Markup {
    let Some(by) = found.difference else { return html! {} };
    html! {
        @match found.interval.filter(|_| found.is_significant()) {
            Some([low, _]) if low > 0.0 => span.pill.good { "▲ up " (figure(Some(by))) },
            Some([_, high]) if high < 0.0 => span.pill.bad { "▼ down " (figure(Some(-by))) },
            _ => span.pill { "No clear change" },
        }
    }
}

/// Renders what the mean leaves out, with links to those samples.
fn unscored(figures: &Figures, rubric: &str, since: &str) -> Markup {
    let results = |filter| link("/results", &[("rubric", rubric), filter, ("since", since)]);
    let missing = figures.missing;
    let causes = [
        (missing.errors, ("status", "error"), "failed"),
        (missing.skipped, ("cause", "budget_exhausted"), "skipped"),
    ];
    html! {
        p.quiet {
            (percent(figures.unscored_share)) " not scored"
            @for (count, filter, words) in causes {
                @if count > 0 { " · " a href=(results(filter)) { (count) " " (words) } }
            }
            @if missing.cut > 0 { " · " (missing.cut) " on cut evidence" }
            @if missing.no_reply > 0 {
                " · " a href=(results(("cause", "no_reply"))) { (percent(figures.no_reply_rate)) " got no reply" }
            }
        }
    }
}
