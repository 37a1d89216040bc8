//! What a page offers as a file: lists as CSV, samples as test cases, and a rubric's text.

use std::{io, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::{RawQuery, State},
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};
use juror_base::model::{Result, counted, memory::Reservation};
use juror_store::{Cursor, Order};
use serde::Deserialize;
use serde_json::Value;

use super::results::Choice;
use crate::{
    app::{
        App,
        export::spreadsheet,
        results::{self, Listed},
        rubric, suite,
    },
    http::{
        Server,
        error::Handled,
        params::{self, Query},
    },
};

/// The extension and the media type of each kind of file.
const CSV: (&str, &str) = ("csv", "text/csv; charset=utf-8");
const YAML: (&str, &str) = ("yaml", "application/yaml; charset=utf-8");
const MOST_CASES: usize = 100;
const RESULTS_AT_ONCE: usize = 200;
const MEMORY_TIMEOUT: Duration = Duration::from_secs(30);
/// Without this mark, Excel reads the file in the system's own encoding.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Answers with rows, each of which is a list of values. `name` must be safe in a header.
pub(super) fn table(name: &str, rows: &[Value]) -> Result<Response> {
    let mut csv = Vec::from(BYTE_ORDER_MARK);
    for row in rows.iter().filter_map(Value::as_array) {
        spreadsheet::line(row, &mut csv)?;
    }
    Ok(as_file(name, CSV, csv.into()))
}

/// Answers with all the results that match, with their samples. They are read as the client takes
/// them, so a list of any length needs the memory of one page.
pub(super) async fn results(
    State(server): State<Arc<Server>>,
    RawQuery(raw): RawQuery,
) -> Handled<Response> {
    let choice = Arc::new(Choice::read(raw)?);
    let app = server.app();
    // The first page is read now, so that a mistake in a filter gets an error and not a cut file.
    let mut first = Vec::from(BYTE_ORDER_MARK);
    spreadsheet::header(true, &mut first).map_err(juror_base::model::Error::from)?;
    let (rows, next) = page(&app, &choice, None).await?;
    first.extend(rows);
    let rest = stream::try_unfold(next, move |from| {
        let (app, choice) = (app.clone(), choice.clone());
        async move {
            let Some(from) = from else { return Ok(None) };
            let reading =
                Reservation::new(MEMORY_TIMEOUT).cover(Box::pin(page(&app, &choice, Some(from))));
            reading.await.map(Some).map_err(io::Error::other)
        }
    });
    Ok(as_file("results", CSV, Body::from_stream(stream::iter([Ok(first)]).chain(rest))))
}

async fn page(
    app: &App,
    choice: &Choice,
    from: Option<Cursor>,
) -> Result<(Vec<u8>, Option<Cursor>)> {
    let query = choice.filter.query()?;
    let (listed, next) =
        results::page(app, query, (Order::Newest, from), RESULTS_AT_ONCE, true).await?;
    let mut csv = Vec::new();
    for Listed { result, job, .. } in listed {
        spreadsheet::row(&result, job.and_then(|job| job.parse().ok()).as_ref(), true, &mut csv)?;
    }
    Ok((csv, next))
}

/// Answers with a suite that has a case for each of the newest samples that match.
pub(super) async fn cases(
    State(server): State<Arc<Server>>,
    RawQuery(raw): RawQuery,
) -> Handled<Response> {
    let filter = Choice::read(raw)?.filter;
    let app = server.app();
    let adding = suite::add_matches(&app, suite::NEW_SUITE, filter.query()?, Some(MOST_CASES));
    let added = Box::pin(adding).await?;
    let left_out = added.why_unfit.map(|why| {
        let why = why.replace(|c: char| !c.is_ascii_graphic(), " ");
        format!("# No case is made of {}: {why}\n", counted(added.unfit as u64, "sample"))
    });
    let notice = format!(
        "# The newest samples of the list, up to {MOST_CASES}. They hold customers' text, so read them before you commit them.\n"
    );
    Ok(as_file("cases", YAML, [notice, left_out.unwrap_or_default(), added.text].concat().into()))
}

#[derive(Deserialize)]
pub(super) struct Wording {
    rubric: String,
}

pub(super) async fn rubric(
    State(server): State<Arc<Server>>,
    Query(wording): Query<Wording>,
) -> Handled<Response> {
    let reference = params::named_rubric(&wording.rubric)?;
    let text = rubric::starting_text(&server.app(), &reference).await?;
    Ok(as_file(&reference.name, YAML, text.into()))
}

fn as_file(name: &str, (extension, media_type): (&str, &str), body: Body) -> Response {
    let headers = [
        (header::CONTENT_TYPE, media_type.to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.{extension}\"")),
    ];
    (headers, body).into_response()
}
