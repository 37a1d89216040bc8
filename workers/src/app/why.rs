//! Explains a fall in a rubric's scores, and gives its kinds of failure.

use jiff::{SignedDuration, Timestamp};
use juror_analysis::{Failures, Prediction, Selection, Sides, Why, WhyRequest};
use juror_base::model::{Alarm, AlarmKind, Error, Result};
use juror_core::RubricRef;
use juror_store::Cursor;

use super::{App, analyses};

/// With no time and no alarm, this much of the latest traffic is explained.
const LATELY: SignedDuration = SignedDuration::from_hours(24);

/// The kinds of failure of more scores than this are worked out from an even spread of them.
pub const MOST_SCORES: usize = 100_000;

/// What `juror why` asks for. The start of the fall is the selection's `since`.
pub struct Request {
    pub rubric: RubricRef,
    pub until: Option<Timestamp>,
    /// An experiment's control and candidate, to hold against each other in place of two periods.
    pub variants: Option<[String; 2]>,
    /// The id of the alarm to explain, which may be resolved. The rubric's open alarm by default.
    pub alarm: Option<String>,
}

pub async fn why(app: &App, mut from: Selection, request: Request) -> Result<Why> {
    let Request { mut rubric, mut until, variants, alarm } = request;
    let since = from.since.take();
    let reads_the_store = from.results.is_none();
    let source = analyses::source(app, from).await?;
    let sides = match (variants, since) {
        (Some([control, candidate]), since) => Sides::Variants { control, candidate, since },
        (None, Some(since)) => Sides::Since(since),
        (None, None) => match score_drop(app, &rubric, alarm).await?.filter(|_| reads_the_store) {
            Some(alarm) if until.is_none_or(|until| until > alarm.since) => {
                rubric.version = alarm.version;
                until = until.or(alarm.resolved_at);
                sides_of(&alarm)
            }
            _ => Sides::Since(
                until
                    .unwrap_or_else(Timestamp::now)
                    .saturating_sub(LATELY)
                    .map_err(Error::invalid)?,
            ),
        },
    };
    Box::pin(juror_analysis::why(&source, WhyRequest { rubric, sides, until })).await
}

/// An alarm that an earlier release raised has only its time.
fn sides_of(&Alarm { first_result, since, .. }: &Alarm) -> Sides {
    first_result.map_or(Sides::Since(since), |first| Sides::Alarm { first: Cursor(first), since })
}

/// Finds the rubric's `score_drop` alarm with this id, or else the oldest that is open.
async fn score_drop(app: &App, rubric: &RubricRef, id: Option<String>) -> Result<Option<Alarm>> {
    let Some(store) = app.existing_store().await? else { return Ok(None) };
    let mut alarms = store.alarms.all().await?.into_iter().filter(|alarm| {
        alarm.kind == AlarmKind::ScoreDrop
            && alarm.rubric.as_ref() == Some(&rubric.name)
            && (rubric.version.is_none() || alarm.version == rubric.version)
    });
    let Some(id) = id else { return Ok(alarms.find(|alarm| alarm.resolved_at.is_none())) };
    let gone = || Error::not_found("that alarm is no longer kept; choose a time in its place");
    alarms.find(|alarm| alarm.id == id).map(Some).ok_or_else(gone)
}

/// Gives the kinds of failure among about `most` of the rubric's results.
pub async fn failures(
    app: &App,
    from: Selection,
    rubric: &RubricRef,
    most: usize,
) -> Result<Failures> {
    Box::pin(juror_analysis::failures(&analyses::source(app, from).await?, rubric, most)).await
}

/// Says how well about `most` of the rubric's scores predict each kind of feedback.
pub async fn predictions(
    app: &App,
    from: Selection,
    rubric: &RubricRef,
    most: usize,
) -> Result<Vec<Prediction>> {
    Box::pin(juror_analysis::predictions(&analyses::source(app, from).await?, rubric, most)).await
}
