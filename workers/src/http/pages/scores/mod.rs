//! The page of one rubric's scores: where and how the application fails, and why the mean fell.

mod breakdown;
mod causes;
pub(super) mod feedback;
mod kinds;

use std::sync::Arc;

use axum::{extract::State, response::Response};
use futures_util::future::try_join4;
use juror_analysis::{Failures, ResultSource, Selection, Summary, SummaryRequest, SummaryRow, Why};
use juror_base::model::{Error, Result};
use juror_core::{Lane, RubricRef};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    card::{self, Events, Size},
    download,
    layout::{self, Page, empty, link},
    overview::{adding_up, summary_of},
    scope::{self, Scope},
};
use crate::{
    app::{App, analyses, browsing, why},
    http::{
        Server, api,
        error::Handled,
        params::{self, Query},
    },
};

/// Of a period with more results than this, the page reads an even spread.
pub(super) const MOST_RESULTS: usize = 25_000;
const BREAKDOWN_ROWS: usize = 12;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Choice {
    rubric: String,
    since: Option<String>,
    #[serde(default)]
    tag: Vec<String>,
    #[serde(default)]
    slice: Vec<String>,
    /// The kind of slice of the breakdown.
    by: Option<String>,
    /// When the fall began. With none of this and the next three, it is the open alarm, or a day ago.
    from: Option<String>,
    alarm: Option<String>,
    control: Option<String>,
    candidate: Option<String>,
    /// For a download, which list.
    list: Option<List>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum List {
    Causes,
    Kinds,
    Breakdown,
}

/// What the page's sections are about.
struct Subject<'a> {
    choice: &'a Choice,
    rubric: RubricRef,
    scope: Scope,
}

impl<'a> Subject<'a> {
    fn of(choice: &'a Choice) -> Result<Self> {
        let scope = Scope::new(choice.since.clone(), &choice.tag, &choice.slice)?;
        Ok(Self { choice, rubric: params::named_rubric(&choice.rubric)?, scope })
    }

    /// The part of the page's address that the scope lacks, with `change` in place of its own.
    fn query<'b>(&'b self, change: &[(&'b str, &'b str)]) -> Vec<(&'b str, &'b str)> {
        let Choice { rubric, by, from, alarm, control, candidate, .. } = self.choice;
        let optional = [
            ("by", by),
            ("from", from),
            ("alarm", alarm),
            ("control", control),
            ("candidate", candidate),
        ];
        let given =
            optional.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
        let own = [("rubric", &**rubric)].into_iter().chain(given);
        own.filter(|(name, _)| change.iter().all(|it| it.0 != *name))
            .chain(change.iter().copied())
            .collect()
    }

    /// Renders a section's heading, with a link that saves its `list` as CSV.
    fn heading(&self, id: &str, title: &str, list: Option<&str>) -> Markup {
        html! {
            div.heading.section id=(id) {
                h2 { (title) }
                @if let Some(list) = list {
                    a.quiet href=(self.scope.link("/scores.csv", &self.query(&[("list", list)]))) download { "Save as CSV" }
                }
            }
        }
    }

    async fn why(&self, app: &App) -> Result<Why> {
        let Choice { from, alarm, control, candidate, .. } = self.choice;
        let variants = api::why::variants(control.clone(), candidate.clone())?;
        let mut selection = self.scope.selection()?;
        if variants.is_none() {
            selection.since = params::time("from", from)?;
        }
        let request = why::Request {
            rubric: self.rubric.clone(),
            until: None,
            variants,
            alarm: alarm.clone(),
        };
        Box::pin(why::why(app, selection, request)).await
    }

    /// Returns `None` if no rubric sorts the failures.
    async fn failures(&self, app: &App, source: &ResultSource) -> Result<Option<Failures>> {
        if source.follower_of(&self.rubric.name).is_none() {
            return Ok(None);
        }
        Box::pin(why::failures(app, self.scope.selection()?, &self.rubric, MOST_RESULTS))
            .await
            .map(Some)
    }

    /// Splits the scores of the same version, lane and judge as the `main` row.
    async fn breakdown(
        &self,
        app: &App,
        by: &str,
        main: Option<&SummaryRow>,
        limit: Option<usize>,
    ) -> Result<Summary> {
        let version = self.rubric.version.or(main.and_then(|row| row.key.version));
        let request = SummaryRequest {
            rubric: Some(RubricRef { version, ..self.rubric.clone() }),
            by: vec![by.to_owned()],
            limit,
            at_most: limit.map(|_| MOST_RESULTS),
            trend_since: None,
        };
        let selection =
            Selection { lane: main.and_then(|row| row.key.lane), ..self.scope.selection()? };
        let mut summary = Box::pin(analyses::summary(app, selection, request)).await?;
        summary.rows.retain(|row| main.is_none_or(|main| row.key.scorer == main.key.scorer));
        Ok(summary)
    }
}

pub(super) async fn page(
    State(server): State<Arc<Server>>,
    Query(choice): Query<Choice>,
) -> Handled<Page> {
    let mut subject = Subject::of(&choice)?;
    let app = server.app();
    let source = browsing::stored_rubrics(&app).await?;
    let rubric = source.current(&subject.rubric)?;
    let name = rubric.name();
    let version = subject.rubric.version;
    let is_own = |row: &SummaryRow| {
        row.key.rubric.as_deref() == Some(name) && (version.is_none() || row.key.version == version)
    };
    let summary = Box::pin(summary_of(&server, &mut subject.scope, is_own)).await?;
    let rows =
        Vec::from_iter(summary.iter().flat_map(|(it, _)| &it.rows).filter(|row| is_own(row)));
    let main = card::main_row(&rows);
    let events = Events::read(&app, true).await?;
    let tags = source.recent_tags(Some(&subject.rubric)).await?;

    // The lists read the store side by side.
    let mut splits = breakdown::choices(&app, &source, name, &tags);
    splits.extend(source.outside_score_names().await?.iter().map(|name| format!("score:{name}")));
    let by = choice.by.as_deref().unwrap_or("variant");
    let why =
        async { if rubric.has_scores() { subject.why(&app).await.map(Some) } else { Ok(None) } };
    let breakdown = subject.breakdown(&app, by, main, Some(BREAKDOWN_ROWS));
    let predictions =
        why::predictions(&app, subject.scope.selection()?, &subject.rubric, MOST_RESULTS);
    let (why, failures, breakdown, predictions) =
        Box::pin(try_join4(why, subject.failures(&app, &source), breakdown, predictions)).await?;

    let Subject { scope, .. } = &subject;
    let query = subject.query(&[]);
    let why = why.map(|why| {
        causes::section(&subject, &why, &breakdown, events.open_score_drop(name).is_some())
    });
    let leads_with_why = events.open_score_drop(name).is_some()
        || [&choice.from, &choice.alarm, &choice.control].iter().any(|it| it.is_some());
    let body = html! {
        div.heading {
            h1 { (choice.rubric) }
            div.actions {
                @if rubric.has_scores() { a.button href=(scope.link("/results", &[("rubric", &choice.rubric), ("sort", "lowest")])) { "Lowest scores" } }
                a.button href=(link("/review", &[("rubric", name)])) { "Review" }
                a.button href=(link("/rubric", &[("name", name)])) { "Wording" }
            }
        }
        @if let Some(description) = rubric.description() { p.quiet.lead { (super::health::with_code(description)) } }
        div.heading { (scope.period_tabs("/scores", &query)) (scope.filter("/scores", &query, &scope::tag_choices(&tags, "tag:"))) }
        @if let Some(why) = why.as_ref().filter(|_| leads_with_why) { (why) h2 { "Over time" } }
        @match main {
            _ if summary.is_none() => (adding_up()),
            Some(main) => div.split.even { (card::of(&rows, scope, &events, Size::TwoThirds)) (distribution(main)) },
            None => (empty("No scores in this period", html! { "Choose a longer one, or remove a filter." })),
        }
        @if let Some(why) = why.as_ref().filter(|_| !leads_with_why) { (why) }
        @if rubric.has_scores() && rubric.follows().is_none() { (kinds::section(&subject, failures.as_ref())) }
        @if rubric.has_scores() { (breakdown::section(&subject, by, &splits, &breakdown)) }
        (feedback::section(&predictions))
    };
    Ok(layout::page(name, "/", body))
}

fn distribution(row: &SummaryRow) -> Markup {
    html! {
        @if row.meaning.is_some_and(|it| it.has_scores) {
            article.card {
                h3 { "Scores " span.quiet { "of the " @if row.key.lane == Some(Lane::Live) { "live " } "samples" } }
                @for (bar, share) in row.histogram.iter().rev() {
                    div.share.short { span { (bar) } progress value=(share) {} span { (juror_analysis::report::percent(*share)) } }
                }
            }
        }
    }
}

/// Answers with one of the page's lists as CSV.
pub(super) async fn csv(
    State(server): State<Arc<Server>>,
    Query(choice): Query<Choice>,
) -> Handled<Response> {
    let subject = Subject::of(&choice)?;
    let app = server.app();
    let source = browsing::stored_rubrics(&app).await?;
    let list =
        choice.list.ok_or_else(|| Error::invalid("list: choose causes, kinds or breakdown"))?;
    let (name, rows) = match list {
        List::Causes => ("causes", causes::rows(&subject.why(&app).await?)),
        List::Kinds => ("kinds", kinds::rows(subject.failures(&app, &source).await?.as_ref())),
        List::Breakdown => {
            let by = choice.by.as_deref().unwrap_or("variant");
            ("breakdown", breakdown::rows(by, &subject.breakdown(&app, by, None, None).await?))
        }
    };
    Ok(download::table(&format!("{}-{name}", subject.rubric.name), &rows)?)
}
