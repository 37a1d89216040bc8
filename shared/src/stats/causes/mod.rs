//! Finds the slices of traffic that explain why a mean is lower in one period than in another.
//!
//! A sample's expected score is a base, times one factor of at most 1 for each chosen slice that it
//! is in. Slices are chosen in the earlier period and then in the later one. Each is held against
//! the rest of its own period, so a fall in everything chooses nothing. A chosen slice is a cause
//! if what it costs the mean has clearly grown. `tests/stats/README.md` gives the error rates.

mod period;
#[cfg(test)]
mod simulations;

use schemars::JsonSchema;
use serde::Serialize;

pub use self::period::SlicedScore;
use self::period::{Fit, Period};

/// Bounds the chance that a sound slice is chosen. The bound is loose, and a cause must also have
/// grown, so a wrong one is named far less often.
const RISK: f64 = 0.1;
/// The most slices that are chosen in each period.
const MOST_CHOSEN: usize = 8;
/// By how many standard errors a slice's cost must have grown for it to be a cause.
const CLEAR_GROWTH: f64 = 2.5;
/// The same, if the mean as a whole has not clearly fallen.
const CLEAR_GROWTH_WITHOUT_A_FALL: f64 = 3.0;
/// If this much of a cause's part comes from its scores, or from its size, the other is not named.
const MAINLY: f64 = 0.75;

/// How a slice came to cost the mean more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SliceChange {
    /// The slice does badly, and had next to no traffic before.
    New,
    /// The slice's scores have fallen.
    Worse,
    /// The slice did as badly before, and now has more of the traffic.
    Grew,
    WorseAndGrew,
}

/// A slice that does worse than the traffic around it.
#[derive(Clone, Debug)]
pub struct WeakSlice {
    /// The slice's number, and those of any slices that hold the very same samples.
    pub slices: Vec<u32>,
    /// `None` if the slice does badly in both periods, and is no cause of the fall.
    pub change: Option<SliceChange>,
    /// The slice's part of the fall.
    pub fall: f64,
}

/// Finds the causes of a fall, largest first, and then the slices that were always weak. Slices are
/// numbered from 0, and `kinds` has a key for the kind of each. Scores are from 0 to 1.
pub fn weak_slices(periods: [Vec<SlicedScore<'_>>; 2], kinds: &[u64]) -> Vec<WeakSlice> {
    let [before, after] = periods.map(|scores| Period::new(scores, kinds));
    let known = choose(&before, Vec::new());
    let chosen = choose(&after, known);
    let fits = [before.fit(&chosen), after.fit(&chosen)];
    let parts = [before.parts(&fits[0]), after.parts(&fits[1])];

    let [(mean_before, variance_before), (mean_after, variance_after)] =
        [before.mean(), after.mean()];
    let whole_fall = mean_before - mean_after;
    let whole_error = (variance_before + variance_after).sqrt();
    let clear =
        if whole_fall > 2.0 * whole_error { CLEAR_GROWTH } else { CLEAR_GROWTH_WITHOUT_A_FALL };

    let mut found = Vec::new();
    for (at, &slice) in chosen.iter().enumerate().filter(|(_, it)| after.share(**it) > 0.0) {
        let (cost_before, variance_before) = before.cost(&fits[0], at);
        let (cost_after, variance_after) = after.cost(&fits[1], at);
        let error = (variance_before + variance_after).sqrt();
        let fall = parts[1][at] - parts[0][at];

        // A tag that the application has only begun to send shows which samples always did badly.
        // That changes no mean.
        let is_only_newly_known = !before.has_kind(kinds[slice as usize])
            && fall > 2.0 * whole_fall
            && fall - whole_fall > 2.0 * whole_error;
        let has_grown = cost_after - cost_before > clear * error && fall > 0.0;
        let is_cause = has_grown && !before.is_empty() && !is_only_newly_known;

        let shares = [before.share(slice), after.share(slice)];
        if is_cause || before.is_empty() || is_only_newly_known || is_weak_in_both(&fits, at) {
            let mut slices = after.twins_of(slice);
            slices.retain(|twin| before.holds_the_same(*twin, slice));
            let change = is_cause.then(|| change(shares, [cost_before, cost_after]));
            found.push((parts[1][at], WeakSlice { slices, change, fall }));
        }
    }
    let size = |(part, it): &(f64, WeakSlice)| if it.change.is_some() { it.fall } else { *part };
    found.sort_by(|a, b| size(b).total_cmp(&size(a)));
    found.sort_by_key(|(_, it)| it.change.is_none());
    found.into_iter().map(|(_, it)| it).collect()
}

/// Adds the slice with the most evidence to spare until none has enough, and then drops the added
/// slices that later ones explain.
fn choose(period: &Period, known: Vec<u32>) -> Vec<u32> {
    let mut chosen = known.clone();
    while chosen.len() < known.len() + MOST_CHOSEN {
        let residuals = period.residuals(&period.fit(&chosen));
        let others = period.candidates().filter(|slice| !chosen.contains(slice));
        let margins = others.map(|slice| (period.margin(slice, &residuals, RISK), slice));
        match margins.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((margin, slice)) if margin >= 0.0 => chosen.push(slice),
            _ => break,
        }
    }
    for slice in chosen.clone().split_off(known.len()) {
        let others = Vec::from_iter(chosen.iter().copied().filter(|other| *other != slice));
        if period.margin(slice, &period.residuals(&period.fit(&others)), RISK) < 0.0 {
            chosen = others;
        }
    }
    chosen
}

/// Whether a chosen slice loses at least half as much of its score in each period as in the other.
fn is_weak_in_both(fits: &[Fit; 2], at: usize) -> bool {
    let [before, after] = fits.each_ref().map(|fit| 1.0 - fit.factors[at]);
    before.min(after) >= before.max(after) / 2.0 && after > 0.0
}

/// A slice's cost is its share of the traffic times its gap to the rest. This says which has grown.
fn change(
    [share_before, share_after]: [f64; 2],
    [cost_before, cost_after]: [f64; 2],
) -> SliceChange {
    if share_before < share_after / 50.0 {
        return SliceChange::New;
    }
    let [gap_before, gap_after] = [cost_before / share_before, cost_after / share_after];
    let by_scores = (gap_after - gap_before) * share_before.midpoint(share_after);
    match by_scores / (cost_after - cost_before) {
        part if part >= MAINLY => SliceChange::Worse,
        part if part <= 1.0 - MAINLY => SliceChange::Grew,
        _ => SliceChange::WorseAndGrew,
    }
}
