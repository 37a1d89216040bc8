//! Checks that the random labels cover the whole time of the traffic. Labels from one week say
//! nothing about how the judge did in another.

use std::collections::HashSet;

use juror_base::model::Result;
use juror_core::RubricRef;

use super::{labelled::Matched, skips::Origin};
use crate::{ResultSource, SummaryRequest, SummaryRow, summarise};

/// The share of the traffic that is from times with no labels, if it is so large that a summary
/// withholds its corrected mean. Where several rows of the summary apply, this is the largest
/// share.
pub(super) async fn unlabelled_share(
    source: &ResultSource,
    matched: &Matched,
    name: &str,
    variant: Option<&str>,
) -> Result<Option<f64>> {
    if matched.random.scored.is_empty() || source.store_to_read().is_none() {
        return Ok(None);
    }
    let all_versions = RubricRef { name: name.to_owned(), version: None };
    let own_origins: HashSet<_> =
        matched.random.scored.iter().map(|it| Origin::of(&it.result)).collect();
    // A candidate version may have scored only the labelled samples, so for a candidate the live
    // version's rows show the traffic.
    let is_candidate = source.meaning(&matched.rubric).is_ok_and(|it| it.is_candidate);
    let live = source.current(&all_versions).ok().filter(|_| is_candidate);

    let shows_the_traffic = |row: &&SummaryRow| {
        let digest = row.key.rubric_id().digest;
        let is_of_live = live.is_some_and(|live| digest.as_deref() == Some(live.digest()));
        let origin = Origin { digest, lane: row.key.lane, scorer: row.key.scorer.clone() };
        let is_of_variant = variant.is_none() || row.key.variant() == variant;
        is_of_variant && (is_of_live || own_origins.contains(&origin))
    };
    let expired = source.expired(&all_versions).await?;
    let expired: HashSet<_> = expired.iter().map(|result| &result.id).collect();
    let all_have_expired = matched.random.scored.iter().all(|it| expired.contains(&it.result.id));
    let request = SummaryRequest {
        limit: None,
        at_most: None,
        rubric: Some(all_versions.clone()),
        by: Vec::from_iter(variant.map(|_| "variant".to_owned())),
        trend_since: None,
    };
    let summary = Box::pin(summarise(source, request)).await?;
    let rows = summary.rows.iter().filter(shows_the_traffic);
    // A summary does not see labels whose results are past retention, so it would report no gap. If
    // all the labels are that old, none of the stored traffic is from a labelled time.
    let share =
        |row: &SummaryRow| if all_have_expired { Some(1.0) } else { row.figures.unlabelled_share };
    Ok(rows.filter_map(share).reduce(f64::max))
}
