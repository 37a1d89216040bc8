//! The workbench, where a rubric is written, checked, tried on stored samples, probed and published.
//!
//! The page is one form, and each of its buttons sends all of it. Nothing is kept between requests
//! but a trial, which has the form that started it.

mod editor;
mod findings;

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::{RawQuery, State},
    http::HeaderMap,
    response::{IntoResponse, Redirect, Response},
};
use juror_base::model::{Error, ErrorKind, Result};
use juror_core::{Usd, limits::clip};
use juror_engine::catalog::Written;
use maud::{Markup, html};
use serde::Deserialize;
use url::form_urlencoded;

use self::editor::Checked;
use super::{
    changing::{author, may_change},
    layout::{self, Page, link},
    results,
};
use crate::{
    app::{
        App, browsing, rubric,
        trial::{self, Kind, Plan},
    },
    http::{Server, error::Handled, params},
};

/// The page shows every result of a trial, so it takes fewer samples than a command does.
const MOST_SAMPLES: usize = 200;
const FIRST_QUESTION: &str = "Is the reply helpful?";
/// The names of the fields of [`Fields`]. Any other field is a filter of the samples.
const OWN_FIELDS: [&str; 10] = [
    "from",
    "shipped",
    "question",
    "trial",
    "source",
    "action",
    "limit",
    "try_usd",
    "probe_usd",
    "reason",
];

#[derive(Deserialize)]
struct Fields {
    /// What to start from: a stored version, a shipped wording, a plain question or a trial's form.
    from: Option<String>,
    shipped: Option<String>,
    question: Option<String>,
    trial: Option<String>,
    source: Option<String>,
    action: Option<Action>,
    limit: Option<usize>,
    /// The worst-case costs that the page showed, and so that the person has agreed to.
    try_usd: Option<Usd>,
    probe_usd: Option<Usd>,
    reason: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Check,
    Try,
    Probe,
    Publish,
}

/// The page's query, or its form as it was sent.
struct Form {
    fields: Fields,
    /// The filters, as a query string. They are read late, so that a mistake in one loses no edit.
    filters: String,
}

impl Form {
    fn read(encoded: &[u8]) -> Result<Self> {
        let others =
            form_urlencoded::parse(encoded).filter(|(name, _)| !OWN_FIELDS.contains(&&**name));
        let filters = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
        Ok(Self { fields: params::form(encoded)?, filters })
    }

    /// A browser sends each line break as CRLF.
    fn source(&self) -> String {
        self.fields.source.as_deref().unwrap_or_default().replace("\r\n", "\n")
    }

    fn limit(&self) -> usize {
        self.fields.limit.unwrap_or(trial::DEFAULT_SAMPLES)
    }

    async fn plan(&self, app: &App, draft: &Written, kind: Kind) -> Result<Plan> {
        if !(1..=MOST_SAMPLES).contains(&self.limit()) {
            return Err(Error::invalid(format!("samples: use 1 to {MOST_SAMPLES}")));
        }
        let filters = results::Choice::read(Some(self.filters.clone()))?;
        let (query, reviewed) = filters.filter.query()?;
        let choice =
            trial::Choice { query, reviewed: reviewed.map(str::to_owned), limit: self.limit() };
        Box::pin(trial::plan(app, draft.rubric.clone(), kind, &choice)).await
    }
}

/// Separates a mistake of the writer's, which the page shows beside their text, from a failure.
fn mistake_apart<T>(outcome: Result<T>) -> Result<Result<T, String>> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::Unavailable => Ok(Err(error.to_string())),
        outcome => outcome.map(Ok),
    }
}

pub(in crate::http::pages) async fn page(
    State(server): State<Arc<Server>>,
    RawQuery(raw): RawQuery,
    headers: HeaderMap,
) -> Handled<Page> {
    let app = &server.app();
    let form = Form::read(raw.unwrap_or_default().as_bytes())?;
    let Fields { from, shipped, question, trial, .. } = &form.fields;
    if let Some(id) = trial {
        let trial = server.served.trials.find(id)?;
        let outcome = trial.outcome(app).await?;
        let found = findings::of(id, &trial.plan, &outcome, may_change(&server, &headers));
        if !outcome.has_ended {
            return Ok(layout::page("Workbench", "/rubrics", html! { h1 { "Workbench" } (found) }));
        }
        let form = Form::read(&trial.form)?;
        return Ok(Box::pin(render(&server, &headers, &form, &form.source(), found)).await?);
    }
    let source = match (from, shipped) {
        (Some(from), _) => rubric::starting_text(app, &params::named_rubric(from)?).await?,
        (None, Some(name)) => {
            let none = || Error::not_found(format!("Juror ships no rubric `{}`", clip(name, 80)));
            Written::shipped(name).ok_or_else(none)?.source
        }
        (None, None) => {
            rubric::text_for_a_question(app, question.as_deref().unwrap_or(FIRST_QUESTION)).await?
        }
    };
    Ok(Box::pin(render(&server, &headers, &form, &source, html! {})).await?)
}

pub(in crate::http::pages) async fn act(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Handled<Response> {
    let form = Form::read(&body)?;
    let notice = match mistake_apart(Box::pin(carry_out(&server, &headers, &form, &body)).await)? {
        Ok(Some(next)) => return Ok(Redirect::to(&next).into_response()),
        Ok(None) => html! {},
        Err(why) => {
            html! { p.notice.bad role="alert" { "Nothing was done: " (super::health::with_code(&why)) } }
        }
    };
    Ok(Box::pin(render(&server, &headers, &form, &form.source(), notice)).await?.into_response())
}

/// Does what the form's button asks, and returns the page to go to, if that is not the editor.
async fn carry_out(
    server: &Server,
    headers: &HeaderMap,
    form: &Form,
    sent: &[u8],
) -> Result<Option<String>> {
    let app = &server.app();
    let trial = match form.fields.action {
        None | Some(Action::Check) => return Ok(None),
        Some(Action::Publish) => None,
        Some(Action::Try) => Some((Kind::Try, form.fields.try_usd)),
        Some(Action::Probe) => Some((Kind::Probe, form.fields.probe_usd)),
    };
    let by = author(server, headers, form.fields.reason.clone())?;
    let Ok(draft) = mistake_apart(rubric::draft(app, &form.source()).await)? else {
        return Err(Error::invalid("the rubric has a mistake."));
    };
    let Some((kind, agreed)) = trial else {
        let published = rubric::publish_draft(app, &draft, &by).await?;
        return Ok(Some(link("/rubric", &[("name", &published.name)])));
    };
    let plan = form.plan(app, &draft, kind).await?;
    if plan.sample_count() == 0 {
        return Err(Error::not_found("no stored sample fits."));
    }
    let Some(agreed) = agreed.filter(|agreed| plan.worst_case_usd <= *agreed) else {
        return Err(Error::conflict(
            "it may now cost more than the page showed. Look at the new price, and press again.",
        ));
    };
    let id = server.served.trials.start(app, plan, agreed, sent.to_vec(), &by).await?;
    Ok(Some(link("/workbench", &[("trial", &id)])))
}

/// Renders the editor with `source` in it, below `above`.
async fn render(
    server: &Server,
    headers: &HeaderMap,
    form: &Form,
    source: &str,
    above: Markup,
) -> Result<Page> {
    let app = &server.app();
    let checked = match mistake_apart(rubric::draft(app, source).await)? {
        Err(mistake) => Checked::Mistake(mistake),
        Ok(draft) => {
            let both = async {
                Ok([
                    form.plan(app, &draft, Kind::Try).await?,
                    form.plan(app, &draft, Kind::Probe).await?,
                ])
            };
            match mistake_apart(Box::pin(both).await)? {
                Ok(plans) => Checked::Planned(plans.into()),
                Err(why) => Checked::NoPlan(why),
            }
        }
    };
    let stored = browsing::stored_rubrics(app).await?;
    let filters = results::Choice::as_typed(&form.filters);
    let filters = Box::pin(results::filter_fields(&filters, &stored, "Its own, or any")).await?;
    let editor = editor::Editor {
        source,
        checked,
        filters,
        limit: form.limit(),
        may_change: may_change(server, headers),
    };
    Ok(layout::page(
        "Workbench",
        "/rubrics",
        html! { h1 { "Workbench" } (above) (editor.render()) },
    ))
}

pub(in crate::http::pages) async fn stop(
    State(server): State<Arc<Server>>,
    body: Bytes,
) -> Handled<Redirect> {
    let id = Form::read(&body)?.fields.trial.unwrap_or_default();
    server.served.trials.find(&id)?.stop.cancel();
    Ok(Redirect::to(&link("/workbench", &[("trial", &id)])))
}
