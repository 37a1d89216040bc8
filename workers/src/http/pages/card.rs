//! One rubric's card: its mean, what that leaves out, and how it has moved.

use juror_analysis::{
    Figures, SummaryRow, Trend, TrendPoint,
    report::{figure, interval, percent},
};
use juror_base::model::{Alarm, AlarmKind, Result, counted};
use juror_core::{
    Lane, Scale,
    stats::{Corrected, Difference},
};
use juror_store::AuditEntry;
use maud::{Markup, html};

use super::{
    chart::{Chart, Line, Mark, Point},
    layout::link,
    scope::Scope,
};
use crate::app::{App, browsing};

/// The most labels whose shares a card lists.
const MOST_SHARES: usize = 12;

/// How much of a wide page's width the card takes.
#[derive(Clone, Copy)]
pub(super) enum Size {
    Half,
    TwoThirds,
}

/// What charts mark.
pub(super) struct Events {
    pub(super) alarms: Vec<Alarm>,
    rollout_steps: Vec<AuditEntry>,
    /// Variants are named by the application, so only those who may read samples see them.
    shows_variants: bool,
}

impl Events {
    pub(super) async fn read(app: &App, shows_variants: bool) -> Result<Self> {
        let (alarms, rollout_steps) = browsing::events(app).await?;
        Ok(Self { alarms, rollout_steps, shows_variants })
    }

    pub(super) fn open_score_drop(&self, rubric: &str) -> Option<&Alarm> {
        self.of(rubric).find(|it| it.kind == AlarmKind::ScoreDrop && it.resolved_at.is_none())
    }

    fn of(&self, rubric: &str) -> impl Iterator<Item = &Alarm> {
        self.alarms.iter().filter(move |alarm| alarm.rubric.as_deref() == Some(rubric))
    }

    fn marks(&self, rubric: &str, trend: &Trend) -> Vec<Mark> {
        let alarms = self.of(rubric).map(|alarm| {
            let words = format!("{} alarm", <&str>::from(alarm.kind).replace('_', " "));
            Mark { at: alarm.since, words, is_an_alarm: true }
        });
        // An entry reads like `rollout canary polite@2 --percent 10`.
        let steps = self.rollout_steps.iter().filter_map(|entry| {
            let [_, step, version] = entry.change.split(' ').take(3).collect::<Vec<_>>()[..] else {
                return None;
            };
            let words = format!("{step} @{}", version.strip_prefix(rubric)?.strip_prefix('@')?);
            Some(Mark { at: entry.at, words, is_an_alarm: false })
        });
        let variants =
            trend.new_variants.iter().filter(|_| self.shows_variants).map(|(name, at)| Mark {
                at: *at,
                words: format!("new variant {name}"),
                is_an_alarm: false,
            });
        alarms.chain(steps).chain(variants).collect()
    }
}

/// Chooses the row that stands for a rubric. It is of live traffic, or of files if there is none,
/// and of the newest version that is not a candidate, under the model that gave most of its scores.
pub(super) fn main_row<'a>(rows: &[&'a SummaryRow]) -> Option<&'a SummaryRow> {
    rows.iter().copied().max_by_key(|row| {
        let is_live = row.key.lane == Some(Lane::Live);
        (is_live, row.meaning.is_some_and(|it| !it.is_candidate), row.key.version, row.figures.n)
    })
}

/// Renders the card for the summary rows of one rubric.
pub(super) fn of(rows: &[&SummaryRow], scope: &Scope, events: &Events, size: Size) -> Markup {
    let Some((row, meaning)) = main_row(rows).and_then(|row| Some((row, row.meaning?))) else {
        return html! {};
    };
    let name = row.key.rubric.as_deref().unwrap_or_default();
    let version = row.key.rubric_id().to_string();
    let figures = &row.figures;
    let scores = scope.link("/scores", &[("rubric", name)]);
    let mut shares = Vec::from_iter(&figures.shares.shares);
    shares.sort_by(|a, b| b.1.total_cmp(a.1));
    html! {
        article.card {
            div.heading {
                h3 { a href=(scores) { (name) } " " span.quiet { (meaning.role) } }
                @if events.open_score_drop(name).is_some() {
                    a.pill.bad href=(scores) { "▼ down, with an alarm" }
                } @else if let Some(found) = row.trend.change.filter(|_| meaning.has_scores) { (change(found)) }
            }
            @if meaning.has_scores {
                (means(figures, name, meaning.scale))
                (chart(rows, row, meaning.scale, scope, events.marks(name, &row.trend), size))
            }
            @for (category, share) in shares.into_iter().take(MOST_SHARES) {
                a.share href=(scope.link("/results", &[("rubric", &version), ("label", category)])) {
                    span { (category) } progress value=(share) {} span { (percent(*share)) }
                }
            }
            p.quiet {
                a href=(scope.link("/results", &[("rubric", &version)])) { (counted(figures.n, if meaning.has_scores { "score" } else { "label" })) }
                " by " (version) @if row.key.lane != Some(Lane::Live) { " on files" }
                @if let Some(rate) = figures.shares.flip_rate { " · " (percent(rate)) " flipped" }
                " · " (unscored(figures, name, scope))
            }
        }
    }
}

fn means(figures: &Figures, rubric: &str, scale: Scale) -> Markup {
    let review = link("/review", &[("rubric", rubric)]);
    html! {
        dl.figures {
            div {
                dt { "The judge, from " (scale.min) " to " (scale.max) }
                dd.big { (figure(figures.mean)) }
                dd.quiet { (interval(figures.interval)) }
            }
            @if let Some(audited) = figures.audited {
                div {
                    dt { "Corrected by audits" }
                    dd.big.quiet[audited.mean.is_none()] { (figure(audited.mean)) }
                    dd.quiet { @if let Some(it) = audited.figure() { (interval(Some([it.low, it.high]))) " · " } (counted(audited.audits, "audit")) }
                }
            }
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
    }
}

/// Draws a line for each version and model that shares the lane and the scale of the `main` row.
fn chart(
    rows: &[&SummaryRow],
    main: &SummaryRow,
    scale: Scale,
    scope: &Scope,
    marks: Vec<Mark>,
    size: Size,
) -> Markup {
    let is_alike = |row: &&&SummaryRow| {
        row.key.lane == main.key.lane && row.meaning.is_some_and(|it| it.scale == scale)
    };
    let alike = Vec::from_iter(rows.iter().filter(is_alike));
    let points = Trend::points(&Vec::from_iter(alike.iter().map(|row| &row.trend)));
    let line = |(own, mut points): (&&SummaryRow, Vec<TrendPoint>)| {
        // The first few scores of a step that has just begun would look like a leap.
        if matches!(&points[..], [_, .., before, last] if last.n < 10 && 4 * last.n < before.n) {
            points.pop();
        }
        let version = own.key.rubric_id().to_string();
        let point = |TrendPoint { since, until, n, mean }| {
            let query = [
                ("rubric", &*version),
                ("since", &since.to_string()),
                ("until", &until.to_string()),
            ];
            let from = since.strftime("%b %-d, %R");
            let words = format!("{} from {from} UTC, mean {mean:.3}", counted(n, "sample"));
            Point { at: since, value: mean, link: Some((scope.link("/results", &query), words)) }
        };
        let name = format!("{version} {}", own.key.scorer);
        Line { name, is_guide: false, points: points.into_iter().map(point).collect() }
    };
    let lines = Vec::from_iter(alike.into_iter().zip(points).map(line));

    // Most means lie in the upper half of their scale, where a fall is easier to see on its own.
    let middle = scale.min.0.midpoint(scale.max.0);
    let is_high = lines.iter().flat_map(|line| &line.points).all(|point| point.value >= middle);
    let title = format!("Mean of {}", main.key.rubric.as_deref().unwrap_or_default());
    let width = match size {
        Size::Half => 540.0,
        Size::TwoThirds => 640.0,
    };
    let values = [if is_high { middle } else { scale.min.0 }, scale.max.0];
    Chart { title: &title, lines: &lines, marks, values, width }.draw()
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
fn unscored(figures: &Figures, rubric: &str, scope: &Scope) -> Markup {
    let results = |filter| scope.link("/results", &[("rubric", rubric), filter]);
    let missing = figures.missing;
    let causes = [
        (missing.errors, ("status", "error"), "failed"),
        (missing.skipped, ("cause", "budget_exhausted"), "skipped"),
    ];
    html! {
        (percent(figures.unscored_share)) " not scored"
        @for (count, filter, words) in causes {
            @if count > 0 { " · " a.pill.warn href=(results(filter)) { (count) " " (words) } }
        }
        @if missing.cut > 0 { " · " (missing.cut) " on cut evidence" }
        @if missing.no_reply > 0 {
            " · " a href=(results(("cause", "no_reply"))) { (percent(figures.no_reply_rate)) " got no reply" }
        }
    }
}
