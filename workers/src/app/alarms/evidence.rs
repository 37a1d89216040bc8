//! Gathers the evidence for a `score_drop` alarm, which is what `juror why` says of the fall.

use jiff::Timestamp;
use juror_analysis::{Example, ResultSource, Sides, WhyRequest};
use juror_base::{
    config::Config,
    model::{Evidence, Result, SampleLink},
};
use juror_core::{RubricRef, SliceKind};
use juror_store::{Cursor, Store};
use url::form_urlencoded::byte_serialize;

use super::scores::Series;

/// The alarm links to an example of each cause, and then to others until it has this many.
const EXAMPLES: usize = 3;

/// Explains the fall of the alarm `id`, which began with the result `first`.
pub(super) async fn gather(
    store: &Store,
    config: &Config,
    series: &Series,
    (id, first, since): (&str, Cursor, Timestamp),
) -> Result<Evidence> {
    let rubric = RubricRef { name: series.rubric.clone(), version: Some(series.version) };
    let request = WhyRequest { rubric, sides: Sides::Alarm { first, since }, until: None };
    let why = Box::pin(juror_analysis::why(&ResultSource::of(store).await?, request)).await?;

    // `forget` finds evidence by its tags and its samples, so it lists all that it quotes.
    let causes = || why.causes.iter().chain(&why.no_reply_causes);
    let named = causes().flat_map(|it| [&it.name].into_iter().chain(&it.same_as));
    let tags = named.chain(&why.coincides).filter_map(|it| match &it.slice.kind {
        SliceKind::Tag(name) => Some((name.clone(), it.slice.value.clone())),
        _ => None,
    });
    let mut examples = Vec::from_iter(causes().filter_map(|cause| cause.examples.first()));
    let others = causes().flat_map(|cause| cause.examples.iter().skip(1));
    let others = others.chain(why.examples.iter().filter(|_| why.causes.is_empty()));
    examples.extend(others.take(EXAMPLES.saturating_sub(examples.len())));

    let pages = pages_url(config);
    let link = |Example { job_id, sample, score, .. }: &Example| SampleLink {
        job_id: job_id.clone(),
        score: score.unwrap_or_default(),
        url: format!(
            "{pages}/sample?id={}&key={sample:016x}",
            String::from_iter(byte_serialize(job_id.as_bytes()))
        ),
    };
    let cause = |it| {
        let mut cause = serde_json::json!(it);
        cause["examples"].as_array_mut().into_iter().for_each(|examples| examples.truncate(1));
        cause
    };
    Ok(Evidence {
        text: Some(why.in_brief()),
        tags: tags.collect(),
        samples: examples.into_iter().map(link).collect(),
        causes: why.causes.iter().map(cause).collect(),
        url: Some(format!("{pages}/scores?rubric={}&alarm={id}", series.rubric)),
    })
}

/// Where the pages are: under `public_url`, or else at this process's own address.
fn pages_url(config: &Config) -> String {
    let own = || format!("http://{}", config.listen.unwrap_or(([127, 0, 0, 1], 9464).into()));
    let base = config.alarms.public_url.as_ref().map_or_else(own, ToString::to_string);
    base.trim_end_matches('/').to_owned()
}
