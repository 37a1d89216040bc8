//! The form that gives a label, what takes it, and who is giving it.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, Redirect},
};
use juror_core::{DetailedResult, Rubric};
use maud::{Markup, html};
use serde::Deserialize;
use url::form_urlencoded;

use super::{
    layout::{key_text, link},
    sample,
};
use crate::{
    analysis::choices,
    app::{
        jobs,
        labels::{self, Given, JobId, NewLabel, Whose},
        review::Queue,
    },
    http::{Server, access, params},
    model::{Error, Result, ResultView},
};

const COOKIE: &str = "juror_reviewer";
/// For labels that are no digits themselves. `n`, `s` and `u` have other uses.
const KEYS: &str = "123456789abcdefghijklm";

pub(super) struct Target<'a> {
    pub(super) result: &'a DetailedResult,
    pub(super) rubric: &'a Rubric,
    /// Where to go once the label is in.
    pub(super) back: String,
    /// In a queue, each label has a key.
    pub(super) queue: Option<Queue>,
}

/// A trusted proxy's word, or else the name that they chose or signed in with. On loopback with no
/// token, that is whoever runs the server.
pub(super) fn reviewer(server: &Server, headers: &HeaderMap) -> Option<String> {
    if server.app().config.review.user_header.is_some() {
        return server.proxied_user(headers).map(|name| name.trim().to_owned());
    }
    let cookies = headers.get_all(header::COOKIE).into_iter().filter_map(|it| it.to_str().ok());
    let cookies = cookies
        .flat_map(|all| all.split(';'))
        .flat_map(|one| form_urlencoded::parse(one.trim().as_bytes()));
    let chosen = cookies.filter(|(name, _)| name == COOKIE).map(|(_, value)| value.into_owned());
    let own = (!server.access.has_tokens()).then(whoami::username).and_then(|name| name.ok());
    let mut names = chosen.chain(access::login(headers).map(|(name, _)| name)).chain(own);
    names.find_map(|name| labels::check_name(&name).ok().map(str::to_owned))
}

pub(super) fn form(Target { result, rubric, back, queue }: &Target<'_>) -> Markup {
    let choices = Vec::from_iter(
        choices(rubric).into_iter().map(|(value, words)| (value.to_string(), words)),
    );
    let are_digits = choices.iter().all(|(value, _)| matches!(value.as_bytes(), [b'0'..=b'9']));
    let key = |at: usize| {
        if are_digits { Some(&*choices[at].0) } else { KEYS.get(at..=at) }
            .filter(|_| queue.is_some())
    };
    html! {
        form.labelling method="post" action="/review/label" {
            (subject(result, &result.rubric.to_string(), back))
            @if let Some(queue) = queue { input type="hidden" name="queue" value=(<&str>::from(queue)); }
            div.choices {
                @for (at, (value, words)) in choices.iter().enumerate() {
                    button name="label" value=(value) data-key=[key(at)] aria-keyshortcuts=[key(at)] {
                        @if let Some(key) = key(at).filter(|key| key != words) { kbd { (key) } " " }
                        (words)
                    }
                }
            }
            label {
                span { @if queue.is_some() { kbd { "n" } " " } "Note, if you have one" }
                textarea name="note" rows="2" maxlength="1000" data-key=[queue.map(|_| "n")] {}
            }
        }
    }
}

/// The fields that say which sample is meant. A browser would change a line break in a plain one.
pub(super) fn subject(result: &DetailedResult, rubric: &str, back: &str) -> Markup {
    let key = key_text(ResultView::from(result).sample_key());
    html! {
        input type="hidden" name="id" value=(serde_json::json!(result.job_id));
        input type="hidden" name="key" value=(key);
        input type="hidden" name="rubric" value=(rubric);
        input type="hidden" name="back" value=(back);
    }
}

#[derive(Deserialize)]
struct Sent {
    /// As JSON.
    id: String,
    key: String,
    rubric: String,
    back: String,
    queue: Option<Queue>,
    label: Option<String>,
    note: Option<String>,
}

impl Sent {
    fn job_id(&self) -> Result<String> {
        serde_json::from_str(&self.id).map_err(|error| Error::invalid(error).context("id"))
    }

    fn rubric_name(&self) -> &str {
        self.rubric.split('@').next().unwrap_or_default()
    }
}

fn named_reviewer(server: &Server, headers: &HeaderMap) -> Result<String> {
    reviewer(server, headers)
        .ok_or_else(|| Error::invalid("give your name on the review page first"))
}

/// Only to one of our own pages.
fn redirect(to: &str) -> Redirect {
    let is_ours = ["/review?", "/sample?"].iter().any(|start| to.starts_with(start));
    Redirect::to(if is_ours && to.bytes().all(|byte| byte.is_ascii_graphic()) {
        to
    } else {
        "/review"
    })
}

pub(super) async fn label(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Redirect> {
    let (sent, by) = (params::form::<Sent>(&body)?, named_reviewer(&server, &headers)?);
    let cases = jobs::cases(&server.app(), &sent.job_id()?).await?;
    let case = sample::find(&cases, Some(&sent.key))?;
    // A change of mind leaves the sample in the draw.
    let was_random =
        case.labels.iter().any(|it| it.random && it.by == by && it.rubric == sent.rubric_name());
    let own = case.results.iter().rfind(|it| it.rubric.name.as_deref() == Some(sent.rubric_name()));
    let label = NewLabel {
        job_id: JobId::Text(sent.job_id()?),
        label: Given::Text(sent.label.ok_or_else(|| Error::invalid("choose a label"))?),
        rubric: sent.rubric,
        by,
        note: sent.note,
        random: Some(was_random || sent.queue == Some(Queue::Random)),
        variant: None,
        result_id: Some(own.unwrap_or(&case.results[0]).id.clone()),
    };
    labels::add(&server.app(), vec![label]).await?;
    Ok(redirect(&sent.back))
}

pub(super) async fn undo(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Redirect> {
    let (sent, by) = (params::form::<Sent>(&body)?, named_reviewer(&server, &headers)?);
    let sample =
        u64::from_str_radix(&sent.key, 16).map_err(|error| Error::invalid(error).context("key"))?;
    let whose = Whose {
        rubric: sent.rubric_name().to_owned(),
        by,
        job_id: Some(sent.job_id()?),
        sample: Some(sample),
    };
    labels::delete(&server.app(), whose).await?;
    Ok(redirect(&sent.back))
}

#[derive(Deserialize)]
struct Named {
    name: String,
    back: String,
}

pub(super) async fn name(body: Bytes) -> Result<impl IntoResponse> {
    let Named { name, back } = params::form(&body)?;
    let cookie = link("", &[(COOKIE, labels::check_name(&name)?)]).split_off(1);
    Ok((
        [(header::SET_COOKIE, cookie + "; Max-Age=31536000; Path=/; HttpOnly; SameSite=Lax")],
        redirect(&back),
    ))
}

pub(super) fn name_form(known: Option<&str>, back: &str) -> Markup {
    html! {
        form.actions method="post" action="/review/name" {
            input type="hidden" name="back" value=(back);
            input name="name" value=[known] required maxlength="100" aria-label="Your name" placeholder="Your name" autofocus[known.is_none()];
            button.primary { "Save" }
        }
    }
}
