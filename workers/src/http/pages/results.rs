//! The page that lists samples with their results, with filters.

use std::{collections::BTreeSet, sync::Arc};

use axum::extract::{RawQuery, State};
use juror_analysis::ResultSource;
use juror_base::model::{Result, counted};
use juror_core::{Lane, limits::clip};
use juror_store::Order;
use maud::{Markup, html};
use serde::Deserialize;
use url::form_urlencoded;

use super::{
    layout::{self, Page, Tab, empty, link, outcome, reason, sample_link, tabs, when},
    scope::{suggestions, tag_choices},
};
use crate::{
    app::{
        browsing,
        results::{self, Listed, Listing, Sort},
    },
    http::{
        Server,
        error::Handled,
        params::{self, ResultFilter},
    },
};

const SHOWN: usize = 40;
const EXCERPT_BYTES: usize = 220;
/// The parameter, the caption and an example for each filter that is folded away until one of them
/// is used.
const MORE_FILTERS: [(&str, &str, &str); 9] = [
    ("version", "Version", "2"),
    ("label", "Judge's label", "resolved"),
    ("reviewed", "Person's label", "any"),
    ("min_score", "Score at least", "0.5"),
    ("until", "Until", "2026-12-31"),
    ("variant", "Variant", ""),
    ("session", "Session", ""),
    ("job", "Job id", ""),
    ("cause", "Cause", "invalid_verdict"),
];
const SORTS: [(Sort, &str, &str); 3] = [
    (Sort::Newest, "", "Newest"),
    (Sort::Oldest, "oldest", "Oldest"),
    (Sort::Lowest, "lowest", "Lowest"),
];

/// The page's query: the filters that the API has too, and which part of the list to show.
pub(super) struct Choice {
    pub(super) filter: ResultFilter,
    position: Position,
    /// The filters just as they were typed, for the form and the links to repeat.
    typed: Typed,
}

/// The names and values of filters that may not be valid.
pub(super) type Typed = Vec<(String, String)>;

#[derive(Deserialize)]
struct Position {
    sort: Option<Sort>,
    #[serde(default)]
    skip: usize,
}

impl Choice {
    pub(super) fn read(raw: Option<String>) -> Result<Self> {
        let raw = raw.unwrap_or_default();
        let mut typed = Self::as_typed(&raw);
        let filters = form_urlencoded::Serializer::new(String::new()).extend_pairs(&typed).finish();
        typed.retain(|(name, _)| name != "cursor");
        Ok(Self {
            filter: params::form(filters.as_bytes())?,
            position: params::form(raw.as_bytes())?,
            typed,
        })
    }

    pub(super) fn as_typed(query: &str) -> Typed {
        let mut typed = Vec::from_iter(form_urlencoded::parse(query.as_bytes()).into_owned());
        typed.retain(|(name, value)| !value.is_empty() && name != "sort" && name != "skip");
        typed
    }

    fn sort(&self) -> Sort {
        let is_oldest_first = self.filter.order == Some(Order::Oldest);
        self.position.sort.unwrap_or(if is_oldest_first { Sort::Oldest } else { Sort::Newest })
    }

    fn sort_name(&self) -> &'static str {
        SORTS.iter().find(|(sort, ..)| *sort == self.sort()).map_or("", |(_, name, _)| name)
    }

    fn link(&self, path: &str, more: &[(&str, &str)]) -> String {
        let typed = self.typed.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        link(path, &Vec::from_iter(typed.chain(more.iter().copied())))
    }
}

pub(super) async fn page(
    State(server): State<Arc<Server>>,
    RawQuery(raw): RawQuery,
) -> Handled<Page> {
    let choice = Choice::read(raw)?;
    let app = server.app();
    let source = browsing::stored_rubrics(&app).await?;
    let (query, reviewed) = choice.filter.query()?;
    let position = (params::cursor(&choice.filter.cursor)?, choice.sort(), choice.position.skip);
    let listing = results::listing(&app, (query.clone(), reviewed), position, SHOWN, &source);
    let listing = Box::pin(listing).await?;
    let why_nothing_matches =
        if listing.results == 0 { results::why_nothing_matches(&app, &query).await? } else { None };

    let cursor = choice.filter.cursor.as_deref().unwrap_or_default();
    let next = choice.position.skip.saturating_add(SHOWN);
    let sort = ("sort", choice.sort_name());
    let further = match listing.older {
        _ if next < listing.samples => {
            Some(choice.link("/results", &[sort, ("cursor", cursor), ("skip", &next.to_string())]))
        }
        older => {
            older.map(|older| choice.link("/results", &[sort, ("cursor", &older.to_string())]))
        }
    };
    let sorts = SORTS.map(|(sort, name, caption)| Tab {
        url: choice.link("/results", &[("sort", name)]),
        caption,
        is_current: sort == choice.sort(),
    });
    let rubric = query.rubric.as_ref().map(|it| &*it.name);
    let body = html! {
        h1 { "Results" }
        form.card.filters action="/results" role="search" {
            input type="hidden" name="sort" value=(choice.sort_name());
            (Box::pin(filter_fields(&choice.typed, &source, "All")).await?)
            div.actions { button.primary { "Filter" } @if !choice.typed.is_empty() { a href="/results" { "Clear" } } }
        }
        @if !listing.shown.is_empty() {
            div.heading.count {
                p { (count(&listing, !cursor.is_empty())) }
                div.actions {
                    (tabs("Order", sorts))
                    a.button href=(choice.link("/results.csv", &[])) download { "Save as CSV" }
                    a.button href=(choice.link("/results.yaml", &[])) { "Save as test cases" }
                    a.button href=(choice.link("/workbench", &[("from", rubric.unwrap_or_default())])) { "Try a rubric on these" }
                }
            }
            (list(listing.shown.iter().map(Vec::as_slice), &source))
        } @else if let Some(why) = &why_nothing_matches {
            (empty("No result matches", html! { "That is because " (super::health::with_code(why)) "." }))
        } @else if further.is_some() {
            (empty("None so far", html! { "The latest results have no match. Look further back, or narrow the time." }))
        } @else if choice.typed.is_empty() {
            (empty("There are no results yet", html! { "Send traces to " code { "juror serve" } ", or run " code { "juror score samples.jsonl" } "." }))
        } @else {
            (empty("No result matches", html! { "Loosen a filter, or " a href="/results" { "clear them all" } "." }))
        }
        @if let Some(further) = further { p { a.button href=(further) rel="next" { "More" } } }
    };
    Ok(layout::page("Results", "/results", body))
}

fn count(Listing { samples, results, older, .. }: &Listing, is_further_back: bool) -> Markup {
    html! {
        b { (counted(*samples as u64, "sample")) }
        @if results > samples { ", with " (counted(*results as u64, "result")) }
        @if older.is_some() || is_further_back {
            span.quiet { ", among " @if is_further_back { "these older" } @else { "the latest" } " results" }
        }
    }
}

/// Renders a field for each filter. `no_rubric` is the caption for choosing none.
pub(super) async fn filter_fields(
    typed: &Typed,
    source: &ResultSource,
    no_rubric: &str,
) -> Result<Markup> {
    let values =
        |name: &'static str| typed.iter().filter(move |it| it.0 == name).map(|it| it.1.as_str());
    let rubric = values("rubric").next().and_then(|text| params::named_rubric(text).ok());
    let version = rubric.as_ref().and_then(|it| it.version).map(|it| it.to_string());
    let value = |name: &str| match name {
        "version" if version.is_some() => version.as_deref(),
        _ => typed.iter().find(|it| it.0 == name).map(|it| it.1.as_str()),
    };
    let field = |(name, words, example): (&str, &str, &str)| {
        html! { label { (words) input name=(name) value=[value(name)] placeholder=(example); } }
    };
    let select = |name: &str, words: &str, all: &[&str], own: Option<&str>| {
        html! {
            label { (words) select name=(name) {
                option value="" { @if name == "rubric" { (no_rubric) } @else { "All" } }
                @for it in all.iter().copied().chain(own.filter(|own| !all.contains(own))) { option selected[own == Some(it)] { (it) } }
            } }
        }
    };
    let tags = tag_choices(&source.recent_tags(rubric.as_ref()).await?, "");
    let categories = source.rubrics_in_use().flat_map(|(_, rubric)| {
        rubric.labels().map(|(label, _)| format!("category:{}={label}", rubric.name()))
    });
    let starts = ["tool=", "tool_error=", "document="].map(str::to_owned);
    let slices = Vec::from_iter(BTreeSet::from_iter(categories).into_iter().chain(starts));
    Ok(html! {
        div.fields {
            (select("rubric", "Rubric", &source.names(), rubric.as_ref().map(|it| &*it.name)))
            (field(("search", "Text has", "refund")))
            (field(("max_score", "Score at most", "0.5")))
            (field(("since", "Since", "7d")))
            @for tag in values("tag").map(Some).chain([None]) {
                label { "Tag" input name="tag" list="tags" value=[tag] placeholder="name=value"; }
            }
            @for slice in values("slice").map(Some).chain([None]) {
                label.long[slice.is_some()] { "Slice" input name="slice" list="slices" value=[slice] placeholder="tool=find"; }
            }
            (select("status", "Status", &["scored", "error", "skipped"], value("status")))
        }
        (suggestions("tags", &tags))
        (suggestions("slices", &slices))
        details open[MORE_FILTERS.iter().any(|it| value(it.0).is_some()) || value("lane").is_some()] {
            summary { "More filters" }
            div.fields {
                @for filter in MORE_FILTERS { (field(filter)) }
                (select("lane", "Lane", &["live", "offline", "shadow"], value("lane")))
            }
        }
    })
}

/// Renders a row for each sample: the start of its request and its reply, each of its results, and
/// the reason for the worst of those. The first result of each has its sample's excerpts.
pub(super) fn list<'a>(
    samples: impl Iterator<Item = &'a [Listed]>,
    source: &ResultSource,
) -> Markup {
    let scale = |it: &Listed| source.rubric(&it.result.rubric).ok().map(|rubric| rubric.scale());
    let badness = |it: &Listed| match it.result.score.zip(scale(it)) {
        Some((score, scale)) => scale.normalise(score).0,
        None => {
            if it.result.cause.is_some() {
                0.99
            } else {
                2.0
            }
        }
    };
    html! {
        div.rows.samples {
            div.headings aria-hidden="true" { span { "Sample" } span { "Verdicts" } span { "Reason" } span { "Time, UTC" } }
            ol { @for results in samples {
                @let Listed { result, job, .. } = &results[0];
                @let job = job.as_ref().and_then(|job| job.parse().ok()).unwrap_or_default();
                @let text = |field: &str| job[field].as_str().map(|text| clip(text, EXCERPT_BYTES));
                @let mut ranked = Vec::from_iter(results);
                @let () = ranked.sort_by(|a, b| badness(a).total_cmp(&badness(b)).then(a.result.rubric.name.cmp(&b.result.rubric.name)));
                li { a href=(sample_link(result)) {
                    div.said {
                        @if let Some(input) = text("input") { p.quiet dir="auto" { (input) } }
                        p dir="auto" { (text("output").unwrap_or_else(|| clip(&result.job_id, 80))) }
                    }
                    div.verdicts {
                        @for it in &ranked {
                            p { (outcome(&it.result, scale(it))) " " span.quiet { (it.result.rubric) @if it.result.lane == Lane::Shadow { " shadow" } } }
                        }
                    }
                    p.why dir="auto" { (clip(reason(&ranked[0].result), EXCERPT_BYTES)) }
                    p.quiet.about { (when(result.timestamp.unwrap_or(result.received_at))) }
                } }
            } }
        }
    }
}
