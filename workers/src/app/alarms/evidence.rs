//! Gathers the evidence for a `score_drop` alarm: the tag or the variant that accounts for most of
//! the fall, and the worst samples.

use std::collections::BTreeMap;

use juror_analysis::report::percent;
use juror_base::{
    config::Config,
    model::{Evidence, Result, ResultView, SampleLink},
};
use juror_core::{Lane, RubricRef, Status, limits::clip};
use juror_store::{Cursor, Order, ResultQuery, Store};
use url::form_urlencoded::byte_serialize;

use super::scores::Series;

/// How many results are read on each side of the fall's start.
const RESULTS: usize = 1000;
/// How many of the worst samples the alarm links to.
const WORST: usize = 3;
/// How many standard errors a slice's share of the fall must lie above its share of the traffic.
const STANDARD_ERRORS: f64 = 2.0;

/// The part of the traffic that has one variant, or one value of a tag.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slice<'a> {
    /// The tag's name, or `None` if `value` is a variant.
    tag: Option<&'a str>,
    value: &'a str,
}

/// What one slice contributes to the results on one side of the fall's start.
#[derive(Default)]
struct Contribution {
    /// The slice's share of the results' weight.
    traffic: f64,
    /// How far the slice pulls the mean below the detector's reference.
    shortfall: f64,
}

/// A slice that may account for the fall.
struct Suspect<'a> {
    slice: Slice<'a>,
    /// This can exceed 1, if other slices have improved.
    share_of_fall: f64,
    share_of_traffic: f64,
}

/// Compares the results before and after `first`, which is the cursor at which the fall began.
pub(super) async fn gather(
    store: &Store,
    config: &Config,
    series: &Series,
    first: Cursor,
) -> Result<Evidence> {
    let rubric = RubricRef { name: series.rubric.clone(), version: Some(series.version) };
    let query = ResultQuery {
        lane: Some(Lane::Live),
        status: Some(Status::Scored),
        ..ResultQuery::of_rubric(Some(&rubric))
    };
    let mut sides = Vec::new();
    for from in [(Order::Newest, Some(first)), (Order::Oldest, Some(Cursor(first.0 - 1)))] {
        let (rows, _) = store.records.page(&query, from, RESULTS, false).await?;
        let results = rows.iter().filter_map(|row| ResultView::parse(row.json.as_bytes()).ok());
        let is_in_series = |result: &ResultView| {
            let scorer = result.scorer();
            !result.cut && series.fits(&scorer, scorer.judge_settings.is_some())
        };
        sides.push(Vec::from_iter(results.filter(is_in_series)));
    }
    let before = &sides[0];
    let since = &sides[1];

    // Name the slice that accounts for the fall, and take the worst samples from that slice.
    let mut evidence = Evidence::default();
    let mut worst = Vec::from_iter(since);
    if let Some(Suspect { slice, share_of_fall, share_of_traffic }) = culprit(series, before, since)
    {
        let Slice { tag, value } = slice;
        let what =
            tag.map_or("The variant ".to_owned(), |name| format!("The tag {}=", clip(name, 100)));
        evidence.text = Some(format!(
            "{what}{} has {} of the fall, and {} of the traffic.",
            clip(value, 100),
            percent(share_of_fall.min(1.0)),
            percent(share_of_traffic)
        ));
        evidence.tags.extend(tag.map(|name| (name.to_owned(), value.to_owned())));
        worst.retain(|result| slices(result).any(|own| own == slice));
    } else {
        evidence.text = Some("No one tag or variant has most of the fall.".to_owned());
    }
    let score = |result: &ResultView| result.score().unwrap_or_default();
    worst.sort_by(|a, b| score(a).total_cmp(&score(b)));
    let link = |result: &ResultView| SampleLink {
        job_id: result.job_id.clone(),
        score: score(result),
        url: sample_url(config, result),
    };
    evidence.samples = worst.into_iter().take(WORST).map(link).collect();
    Ok(evidence)
}

/// Finds the slice that accounts for more than half of the fall, and for clearly more than its
/// share of the traffic. A slice that was just as bad before accounts for none of the fall.
fn culprit<'a>(
    series: &Series,
    before: &'a [ResultView],
    since: &'a [ResultView],
) -> Option<Suspect<'a>> {
    let reference = series.detector.reference().mean;
    let shortfall = |it: &ResultView| reference - series.share(it.score().unwrap_or_default());
    // Returns each slice's contribution, and the shortfall of all the results together.
    let contributions = |results: &'a [ResultView]| {
        let total: f64 = results.iter().map(|it| 1.0 / it.draw().rate).sum();
        let mut by_slice = BTreeMap::<Slice<'a>, Contribution>::new();
        let mut whole = 0.0;
        for result in results {
            let weight = 1.0 / result.draw().rate / total;
            whole += weight * shortfall(result);
            for slice in slices(result) {
                let contribution = by_slice.entry(slice).or_default();
                contribution.traffic += weight;
                contribution.shortfall += weight * shortfall(result);
            }
        }
        (by_slice, whole)
    };
    let (then, whole_then) = contributions(before);
    let (now, whole_now) = contributions(since);
    let fall = whole_now - whole_then;
    let low_scores = since.iter().filter(|it| shortfall(it) > 0.0).count();

    let suspects = now.iter().map(|(slice, contribution)| {
        let earlier = then.get(slice).map_or(0.0, |earlier| earlier.shortfall);
        Suspect {
            slice: *slice,
            share_of_fall: (contribution.shortfall - earlier) / fall,
            share_of_traffic: contribution.traffic,
        }
    });
    let stands_out = |suspect: &Suspect<'a>| {
        let Suspect { slice, share_of_fall, share_of_traffic } = *suspect;
        // A slice that has taken over the traffic is measured against the share that it had before.
        let usual = share_of_traffic.min(then.get(&slice).map_or(0.0, |earlier| earlier.traffic));
        let error = (usual.max(0.05) * (1.0 - usual).max(0.05) / low_scores as f64).sqrt();
        fall > 0.0
            && share_of_fall > 0.5
            && share_of_fall.min(1.0) - usual > STANDARD_ERRORS * error
    };
    // Of two slices that explain as much, the smaller says more about the cause.
    let excess = |it: &Suspect<'_>| it.share_of_fall.min(1.0) - it.share_of_traffic / 2.0;
    suspects.filter(stands_out).max_by(|a, b| excess(a).total_cmp(&excess(b)))
}

/// The slices that a result is in: one for each of its tags, and one for its variant.
fn slices(result: &ResultView) -> impl Iterator<Item = Slice<'_>> {
    let tags = result.tags.iter().map(|(name, value)| Slice { tag: Some(name.as_str()), value });
    tags.chain(result.variant.as_deref().map(|value| Slice { tag: None, value }))
}

/// The URL of the sample's page, under `public_url` or else under this process's own address.
fn sample_url(config: &Config, result: &ResultView) -> String {
    let own = || format!("http://{}", config.listen.unwrap_or(([127, 0, 0, 1], 9464).into()));
    let base = config.alarms.public_url.as_ref().map_or_else(own, ToString::to_string);
    let id = String::from_iter(byte_serialize(result.job_id.as_bytes()));
    format!("{}/sample?id={id}&key={:016x}", base.trim_end_matches('/'), result.sample_key())
}
