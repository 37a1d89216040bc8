//! Lists and deletes stored results.

mod filters;
mod listing;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use juror_analysis::{ResultSource, excerpt, worst_first};
use juror_base::model::{Error, JsonText, Label, Result, memory};
use juror_core::{JobResult, SliceKind, as_text, limits::clip};
use juror_store::{
    Author, Cursor, Forgotten, Order, ResultQuery, StoreError, StoredResult, Wanted,
};
use juror_traffic::later_value_tag;
use serde_json::{Value, json};

pub(crate) use self::filters::result_filters;
pub use self::listing::{Listing, Sort, listing};
use super::{App, budget::ValueToForget, queue_erasure};

const PAGE: usize = 64;
const REQUEST_BYTES: usize = 1000;

/// What `juror results` asks for.
pub struct Request {
    pub query: ResultQuery,
    /// Whether to list only scores, with the lowest for its scale first. Otherwise the oldest
    /// result is first.
    pub worst: bool,
    pub limit: Option<usize>,
    pub with_samples: bool,
}

/// One result of a listing.
pub struct Listed {
    pub result: JobResult,
    /// The result's job, if that was asked for and is kept.
    pub job: Option<JsonText>,
    /// The result's position, after which a listing of the oldest first can go on.
    pub cursor: Cursor,
}

impl Listed {
    /// Cuts the sample down to the start of its request and its reply, which is all that a list shows.
    pub(super) fn with_only_excerpts(self) -> Self {
        let excerpts = self.job.as_ref().and_then(|job| job.parse().ok()).map(|job| {
            let input = request_text(&job).map(|text| clip(&text, REQUEST_BYTES));
            JsonText(json!({"input": input, "output": excerpt(&job, "output")}).to_string())
        });
        Self { job: excerpts, ..self }
    }
}

/// What the user asked, which in a list of messages is the last of theirs.
pub fn request_text(job: &Value) -> Option<String> {
    let input = job.get("input").filter(|input| !input.is_null())?;
    let mut messages = input.as_array().into_iter().flatten();
    let asked = messages.rfind(|message| message["role"] == "user").map(|it| &it["content"]);
    Some(as_text(asked.unwrap_or(input)).into_owned()).filter(|text| !text.trim().is_empty())
}

/// Which jobs to forget.
pub enum Forget {
    /// The jobs, traces or sessions with these ids.
    Jobs(Vec<String>),
    /// Every job with all of these tags.
    Tagged(Vec<(String, String)>),
}

/// Streams the results that match, or returns `None` if there is no store yet.
pub async fn list(app: &App, request: Request) -> Result<Option<BoxStream<'_, Result<Listed>>>> {
    let Some(store) = app.existing_store().await? else { return Ok(None) };
    let Request { query, worst, limit, with_samples } = request;
    let query = narrowed(app, query, None).await?;
    let rows = if worst {
        let cursors = worst_first(store, query.clone()).await?;
        let pages = stream::iter(cursors).chunks(PAGE);
        let rows = pages
            .flat_map(move |page| store.records.admitted_at(page, query.clone(), with_samples));
        rows.take(limit.unwrap_or(usize::MAX)).boxed()
    } else {
        store.records.rows(query, with_samples, limit)
    };
    Ok(Some(rows.map(|row| Ok(listed(row?)?)).boxed()))
}

/// Returns up to `limit` results from beyond a cursor, and the cursor to go on from. A page of
/// large rows ends early, and so does a search for something rare. With `reviewed`, it has only the
/// samples that a person gave that label, or any label if that is `any`.
pub async fn page(
    app: &App,
    (query, reviewed): (ResultQuery, Option<&str>),
    from: (Order, Option<Cursor>),
    limit: usize,
    with_samples: bool,
) -> Result<(Vec<Listed>, Option<Cursor>)> {
    let store = app.store().await?;
    let query = narrowed(app, query, reviewed).await?;
    let (rows, next) = store.records.page(&query, from, limit, with_samples).await?;
    memory::need(bytes_to_show(&rows)).await?;
    Ok((rows.into_iter().map(listed).collect::<Result<_, _>>()?, next))
}

/// For a query that matched nothing, a message if that is because one of its tags or slices does not exist.
pub async fn why_nothing_matches(app: &App, query: &ResultQuery) -> Result<Option<String>> {
    ResultSource::of(app.store().await?).await?.why_nothing_matches(query).await
}

/// Checks a query, and limits it to the samples that a person gave the label `reviewed`.
async fn narrowed(app: &App, query: ResultQuery, reviewed: Option<&str>) -> Result<ResultQuery> {
    let store = app.store().await?;
    let mut query = as_stored(app, query)?;
    for slice in &query.slices {
        if let SliceKind::Category(rubric) = &slice.kind {
            ResultSource::of(store).await?.check_category(rubric)?;
        }
    }
    if let Some(wanted) = reviewed {
        let labels = store.labels.all(query.rubric.as_ref().map(|it| &*it.name)).await?;
        let fits = |label: &&Label| wanted == "any" || label.is_written_as(wanted);
        query.samples = Some(labels.iter().filter(fits).collect());
    }
    Ok(query)
}

/// Estimates the memory that showing these rows takes. All the results are parsed at once, and
/// their samples one at a time.
pub(super) fn bytes_to_show(rows: &[StoredResult]) -> usize {
    let results = rows.iter().map(|row| JsonText::bytes_to_show([&*row.json]));
    results.sum::<usize>()
        + JsonText::bytes_to_show(rows.iter().filter_map(|row| row.job.as_deref()))
}

/// Makes a query match its session and tags in every form that redaction may have stored them in.
/// It refuses a slice that the store cannot know.
pub(super) fn as_stored(app: &App, mut query: ResultQuery) -> Result<ResultQuery> {
    app.check_slices_are_kept(query.slices.iter().map(|it| it.kind.clone()), &Default::default())?;
    let mut other_forms = BTreeMap::<String, Vec<String>>::new();
    let session = query.session.iter().map(|value| ("session", value.as_str()));
    for (name, value) in session.chain(query.wanted_tags()) {
        let mut forms = app.config.redactor.stored_forms(name, value);
        forms.retain(|form| form != value);
        other_forms.entry(value.to_owned()).or_default().extend(forms);
    }
    query.other_forms = other_forms;
    Ok(query)
}

fn listed(row: StoredResult) -> Result<Listed, StoreError> {
    let result = serde_json::from_str(&row.json)?;
    Ok(Listed { result, job: row.job.map(JsonText), cursor: row.cursor })
}

/// Deletes all that the store and the broker keep of these jobs.
pub async fn forget(app: &App, jobs: Forget, by: &Author) -> Result<Forgotten> {
    // The reason goes into the audit trail, which must not keep the value that is being forgotten.
    let redactor = &app.config.redactor;
    let tags = if let Forget::Tagged(tags) = &jobs { &tags[..] } else { &[] };
    let value = ValueToForget::of(app, tags);
    let by = &value.left_out_of(by);
    let (queries, what) = match jobs {
        Forget::Jobs(ids) => {
            // A session's job has the session as its id.
            let forms = ids.iter().flat_map(|id| redactor.stored_forms("session", id));
            (BTreeSet::from_iter(forms).iter().map(|id| ResultQuery::of_job(id)).collect(), "by id")
        }
        Forget::Tagged(tags) if tags.is_empty() => return Err(Error::invalid("name a tag")),
        Forget::Tagged(tags) => {
            let query = |tags| ResultQuery { tags, ..ResultQuery::default() };
            (in_every_stored_form(app, &tags)?.into_iter().map(query).collect(), "by tag")
        }
    };
    let store = app.known_store().await?;
    store.forgettings.use_key_of(redactor);
    let sweep_queues =
        async |wanted: Wanted<'_>| Box::pin(queue_erasure::sweep(app, store, wanted)).await;
    Ok(Box::pin(store.erasure.forget(queries, what, by, value.erase(store), sweep_queues)).await?)
}

/// Lists each combination of forms in which a stored job may have these tags. A value may be stored
/// plain or hashed, and a session may have it only as the mark of a later turn.
fn in_every_stored_form(
    app: &App,
    tags: &[(String, String)],
) -> Result<Vec<Vec<(String, String)>>> {
    let redactor = &app.config.redactor;
    let mut lists = vec![Vec::new()];
    for (name, value) in tags {
        if !redactor.can_tell_apart(name, value) {
            return Err(Error::invalid(format!(
                "the value of `{name}` is a secret, and with no redaction key all those are stored \
                 alike. Forget the jobs by their ids. If the fleet has a key, or 0.2.0 stored them, \
                 set JUROR_REDACT_KEY and try again"
            )));
        }
        let mut longer = Vec::new();
        for form in redactor.stored_forms(name, value) {
            let of_a_later_turn = (later_value_tag(name, &form), "true".to_owned());
            for tag in [[(name.clone(), form)], [of_a_later_turn]] {
                longer.extend(lists.iter().map(|list: &Vec<_>| [&list[..], &tag[..]].concat()));
            }
        }
        lists = longer;
    }
    Ok(lists)
}
