//! The page that lists results, the newest first, with filters.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use juror_analysis::{ResultSource, excerpt};
use juror_core::limits::clip;
use juror_store::Order;
use maud::{Markup, html};
use url::form_urlencoded;

use super::layout::{self, Page, empty, link, outcome, reason, sample_link, when};
use crate::http::error::Handled;
use crate::{
    app::{
        browsing,
        results::{self, Listed},
    },
    http::{
        Server,
        params::{self, Query, ResultFilter},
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

pub(super) async fn page(
    State(server): State<Arc<Server>>,
    Query(filter): Query<ResultFilter>,
    RawQuery(raw): RawQuery,
) -> Handled<Page> {
    let query = filter.query()?;
    let from = (filter.order.unwrap_or(Order::Newest), params::cursor(&filter.cursor)?);
    let chosen = query.0.rubric.clone();
    let (listed, next) = results::page(&server.app(), query, from, SHOWN, true).await?;
    let source = browsing::stored_rubrics(&server.app()).await?;

    // The form and the link to the next page repeat the filters just as they were typed.
    let raw = raw.unwrap_or_default();
    let given = Vec::from_iter(
        form_urlencoded::parse(raw.as_bytes()).filter(|it| it.0 != "cursor" && !it.1.is_empty()),
    );
    let given = Vec::from_iter(given.iter().map(|(name, value)| (&**name, &**value)));
    let version = chosen.as_ref().and_then(|it| it.version).map(|it| it.to_string());
    let value = |name: &str| match name {
        "version" => version.as_deref(),
        _ => given.iter().find(|it| it.0 == name).map(|it| it.1),
    };
    let field = |(name, words, example): (&str, &str, &str)| {
        html! {
            label { (words) input name=(name) value=[value(name)] placeholder=(example); }
        }
    };
    let select = |name: &str, words: &str, all: &[&str], own: Option<&str>| {
        html! {
            label { (words) select name=(name) {
                option value="" { "All" }
                @for it in all.iter().copied().chain(own.filter(|own| !all.contains(own))) { option selected[own == Some(it)] { (it) } }
            } }
        }
    };
    let further =
        next.map(|next| link("/results", &[&given[..], &[("cursor", &next.to_string())]].concat()));
    let body = html! {
        h1 { "Results" }
        form.card.filters action="/results" role="search" {
            div.fields {
                (select("rubric", "Rubric", &source.names(), chosen.as_ref().map(|it| &*it.name)))
                (field(("search", "Reason has", "refund")))
                (field(("max_score", "Score at most", "0.5")))
                (field(("since", "Since", "7d")))
                @for tag in filter.tag.iter().map(Some).chain([None]) {
                    label { "Tag" input name="tag" value=[tag] placeholder="name=value"; }
                }
                @for slice in filter.slice.iter().map(Some).chain([None]) {
                    label { "Slice" input name="slice" value=[slice] placeholder="tool_error=search"; }
                }
                (select("status", "Status", &["scored", "error", "skipped"], value("status")))
            }
            details open[MORE_FILTERS.iter().any(|it| value(it.0).is_some()) || filter.lane.is_some()] {
                summary { "More filters" }
                div.fields {
                    @for filter in MORE_FILTERS { (field(filter)) }
                    (select("lane", "Lane", &["live", "offline", "shadow"], value("lane")))
                }
            }
            div.actions { button.primary { "Filter" } @if !given.is_empty() { a href="/results" { "Clear" } } }
        }
        @if !listed.is_empty() {
            (list(&listed, &source))
        } @else if further.is_some() {
            (empty("None so far", html! { "The latest results have no match. Look further back, or narrow the time." }))
        } @else if given.is_empty() {
            (empty("There are no results yet", html! { "Send traces to " code { "juror serve" } ", or run " code { "juror score samples.jsonl" } "." }))
        } @else {
            (empty("No result matches", html! { "Loosen a filter, or " a href="/results" { "clear them all" } "." }))
        }
        @if let Some(further) = further { p { a.button href=(further) rel="next" { "Further back" } } }
    };
    Ok(layout::page("Results", "/results", body))
}

/// Renders results as rows, each with its score and the start of its input, output and reason.
pub(super) fn list(listed: &[Listed], source: &ResultSource) -> Markup {
    html! {
        ol.rows {
            @for Listed { result, job, .. } in listed {
                @let job = job.as_ref().and_then(|job| job.parse().ok());
                @let text = |field| excerpt(job.as_ref()?, field).map(|text| clip(&text, EXCERPT_BYTES));
                li { a href=(sample_link(result)) {
                    div { (outcome(result, source.rubric(&result.rubric).ok().map(|it| it.scale()))) }
                    div.said {
                        @if let Some(input) = text("input") { p.quiet dir="auto" { (input) } }
                        p dir="auto" { (text("output").unwrap_or_else(|| clip(&result.job_id, 80))) }
                    }
                    p.why dir="auto" { (clip(reason(result), EXCERPT_BYTES)) }
                    p.quiet.about { span { (result.rubric) } (when(result.timestamp.unwrap_or(result.received_at))) }
                } }
            }
        }
    }
}
