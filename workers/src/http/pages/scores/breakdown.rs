//! The section that splits the scores by one kind of slice, with the costliest slices first.

use std::collections::{BTreeMap, BTreeSet};

use juror_analysis::{
    ResultSource, Summary, SummaryRow,
    report::{figure, interval, percent},
};
use juror_core::{RubricKind, SliceKind, limits::clip};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::Subject;
use crate::{
    app::App,
    http::pages::{
        layout::{Tab, tabs},
        scope::telling_tags,
    },
};

const MOST_TAGS: usize = 10;

/// Lists what the scores of `rubric` can be split by.
pub(super) fn choices(
    app: &App,
    source: &ResultSource,
    rubric: &str,
    tags: &BTreeMap<String, BTreeSet<String>>,
) -> Vec<String> {
    let in_samples = SliceKind::IN_SAMPLES.into_iter().filter(|_| app.config.store_samples);
    let others = source.rubrics_in_use().filter(|(it, other)| {
        it.name != rubric && other.kind() == RubricKind::Categorical && other.follows().is_none()
    });
    let categories = others.map(|(it, _)| SliceKind::Category(it.name));
    let mut names = Vec::from_iter(telling_tags(tags).take(MOST_TAGS).map(|(name, _)| name));
    names.extend(
        tags.keys().filter(|name| *name == "user" && !telling_tags(tags).any(|it| it.0 == *name)),
    );
    let of_tags = names.into_iter().map(|name| SliceKind::Tag(name.clone()));
    let all = [SliceKind::Variant].into_iter().chain(categories).chain(in_samples).chain(of_tags);
    all.map(|kind| kind.to_string()).collect()
}

pub(super) fn section(
    subject: &Subject<'_>,
    by: &str,
    choices: &[String],
    summary: &Summary,
) -> Markup {
    let tab = |choice: &'_ String| {
        subject.scope.link("/scores", &subject.query(&[("by", choice)])) + "#where"
    };
    let all = choices.iter().map(|it| Tab { url: tab(it), caption: it, is_current: it == by });
    let value = |row: &SummaryRow| row.key.by.get(by).cloned().flatten();
    let results = |value: &str| {
        let slice = format!("{by}={value}");
        let filter = if by == "day" { ("since", value) } else { ("slice", &*slice) };
        subject
            .scope
            .link("/results", &[("rubric", &subject.choice.rubric), ("sort", "lowest"), filter])
    };
    let mut rows = Vec::from_iter(&summary.rows);
    let cost = |row: &SummaryRow| row.cost.and_then(|it| it.costs_mean).unwrap_or_default();
    rows.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
    let largest = rows.iter().map(|row| cost(row)).fold(1e-9, f64::max);
    html! {
        (subject.heading("where", "Where it fails", Some("breakdown")))
        (tabs("Split by", all))
        div.card.scrolls tabindex="0" { table {
            thead { tr { th { (by) } th { "Costs the mean" } th { "Mean" } th.roomy { "Traffic" } th.roomy { "Scores" } } }
            tbody {
                @for row in rows {
                    tr {
                        td.prose {
                            @match value(row) {
                                Some(value) => a href=(results(&value)) { (clip(&value, 80)) },
                                None => span.quiet { "None" },
                            }
                            @if let Some(text) = &row.text { div.quiet { (text) } }
                        }
                        td { @if cost(row) >= 0.0005 { (figure(Some(cost(row)))) progress value=(cost(row) / largest) {} } @else { span.quiet { "–" } } }
                        td { (figure(row.figures.mean)) div.quiet { (interval(row.figures.interval)) } }
                        td.roomy { @if let Some(cost) = row.cost { (percent(cost.traffic_share)) } }
                        td.roomy { (row.figures.n) }
                    }
                }
            }
        } }
        p.quiet {
            "A slice's cost is how much higher the mean would be without it. "
            @if summary.left_out > 0 { (summary.left_out) " more cost less, and the CSV has them all. " }
            @if summary.read_share < 1.0 { "An even spread of " (percent(summary.read_share)) " of the results was read." }
        }
    }
}

/// The breakdown as a table, with its header first.
pub(super) fn rows(by: &str, summary: &Summary) -> Vec<Value> {
    let header = json!([
        by,
        "text",
        "version",
        "lane",
        "model",
        "costs_mean",
        "traffic_share",
        "n",
        "mean",
        "low",
        "high",
        "unscored_share"
    ]);
    let row = |SummaryRow { key, text, cost, figures, .. }: &SummaryRow| {
        let [low, high] = [0, 1].map(|end| figures.interval.map(|ends| ends[end]));
        json!([
            key.by.get(by),
            text,
            key.version,
            key.lane,
            key.scorer.to_string(),
            cost.and_then(|it| it.costs_mean),
            cost.map(|it| it.traffic_share),
            figures.n,
            figures.mean,
            low,
            high,
            figures.unscored_share,
        ])
    };
    [header].into_iter().chain(summary.rows.iter().map(row)).collect()
}
