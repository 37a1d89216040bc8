//! Where a fall lies: the tag or the variant that has most of it, and its worst samples.

use std::collections::BTreeMap;

use jiff::Timestamp;
use juror_core::{Lane, RubricRef, Status, limits::clip};
use url::form_urlencoded::byte_serialize;

use super::scores::Series;
use crate::{
    config::Config,
    model::{Evidence, Result, ResultView, SampleLink},
    report::percent,
    store::{Cursor, Order, ResultQuery, Store},
};

/// On each side of the fall's start.
const RESULTS: usize = 1000;
const WORST: usize = 3;
/// How many standard errors a group's share of the fall must lie above its share of the traffic.
const CLEARLY: f64 = 2.0;

/// A tag's name, or `None` for the variant, and its value.
type Group<'a> = (Option<&'a str>, &'a str);

/// One group's shares of the weight, and of the shortfall from the reference.
#[derive(Default)]
struct Part {
    traffic: f64,
    shortfall: f64,
}

/// Also gives when the fall's first result ended.
pub(super) async fn gather(
    store: &Store,
    config: &Config,
    series: &Series,
    first: Cursor,
) -> Result<(Option<Timestamp>, Evidence)> {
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
        sides.push(Vec::from_iter(results.filter(|result| result.model == series.model)));
    }
    let (before, since) = (&sides[0], &sides[1]);
    let mut evidence = Evidence::default();
    let mut suspects = Vec::from_iter(since);
    if let Some((group @ (name, value), of_fall, of_traffic)) = culprit(series, before, since) {
        let what =
            name.map_or("The variant ".to_owned(), |name| format!("The tag {}=", clip(name, 100)));
        evidence.text = Some(format!(
            "{what}{} has {} of the fall, and {} of the traffic.",
            clip(value, 100),
            percent(of_fall.min(1.0)),
            percent(of_traffic)
        ));
        evidence.tags.extend(name.map(|name| (name.to_owned(), value.to_owned())));
        suspects.retain(|result| groups(result).any(|own| own == group));
    } else {
        evidence.text = Some("No one tag or variant has most of the fall.".to_owned());
    }
    let score = |result: &ResultView| result.score().unwrap_or_default();
    suspects.sort_by(|a, b| score(a).total_cmp(&score(b)));
    let link = |result: &ResultView| SampleLink {
        job_id: result.job_id.clone(),
        score: score(result),
        url: sample_url(config, result),
    };
    evidence.samples = suspects.into_iter().take(WORST).map(link).collect();
    Ok((since.first().and_then(|result| result.received_at), evidence))
}

/// With its shares of the fall and of the traffic. A group that was as bad before has none of the fall.
fn culprit<'a>(
    series: &Series,
    before: &'a [ResultView],
    since: &'a [ResultView],
) -> Option<(Group<'a>, f64, f64)> {
    let reference = series.detector.reference().0;
    let shortfall = |it: &ResultView| reference - series.share(it.score().unwrap_or_default());
    let parts = |results: &'a [ResultView]| {
        let total: f64 = results.iter().map(|it| 1.0 / it.draw().rate).sum();
        let (mut parts, mut whole) = (BTreeMap::<Group<'a>, Part>::new(), 0.0);
        for result in results {
            let weight = 1.0 / result.draw().rate / total;
            whole += weight * shortfall(result);
            for group in groups(result) {
                let part = parts.entry(group).or_default();
                part.traffic += weight;
                part.shortfall += weight * shortfall(result);
            }
        }
        (parts, whole)
    };
    let ((then, whole_then), (now, whole_now)) = (parts(before), parts(since));
    let (fall, lows) =
        (whole_now - whole_then, since.iter().filter(|it| shortfall(it) > 0.0).count());
    let shares = now.iter().map(|(group, part)| {
        let earlier = then.get(group).map_or(0.0, |part| part.shortfall);
        (*group, (part.shortfall - earlier) / fall, part.traffic)
    });
    let stands_out = |(group, of_fall, of_traffic): &(Group<'_>, f64, f64)| {
        // One that took over the traffic is measured against the share that it had before.
        let usual = of_traffic.min(then.get(group).map_or(0.0, |part| part.traffic));
        let error = (usual.max(0.05) * (1.0 - usual).max(0.05) / lows as f64).sqrt();
        fall > 0.0 && *of_fall > 0.5 && of_fall.min(1.0) - usual > CLEARLY * error
    };
    let excess = |it: &(Group<'_>, f64, f64)| it.1.min(1.0) - it.2 / 2.0;
    shares.filter(stands_out).max_by(|a, b| excess(a).total_cmp(&excess(b)))
}

fn groups(result: &ResultView) -> impl Iterator<Item = Group<'_>> {
    let tags = result.tags.iter().map(|(name, value)| (Some(name.as_str()), value.as_str()));
    tags.chain(result.variant.as_deref().map(|variant| (None, variant)))
}

fn sample_url(config: &Config, result: &ResultView) -> String {
    let own = || format!("http://{}", config.listen.unwrap_or(([127, 0, 0, 1], 9464).into()));
    let base = config.alarms.public_url.as_ref().map_or_else(own, ToString::to_string);
    let id = String::from_iter(byte_serialize(result.job_id.as_bytes()));
    format!("{}/sample?id={id}&key={:016x}", base.trim_end_matches('/'), result.sample_key())
}
