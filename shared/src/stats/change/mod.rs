//! Detects when a stream of scores has fallen below its own past level, and when it has recovered.
//! The quality alarms are built on this.
//!
//! The method is Page's CUSUM in the form of an e-detector (Shin et al., arXiv:2203.03532). Past
//! scores form a "reference", and the "floor" is one standard error below its mean. The detector
//! bets on each new score that the true mean is below the floor, and reports a fall when a bet's
//! wealth has grown `THRESHOLD` times. While scores are independent and their mean is at least the
//! floor, that happens at most 3 times in 100,000 scores.
//!
//! Scores that may be correlated, such as the turns of one session, share the evidence of a single
//! score. `repeats.rs` works out those weights.

mod repeats;
#[cfg(test)]
mod simulations;
mod sums;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use self::sums::Sums;
pub use self::{
    repeats::{Repeats, Weight},
    sums::Level,
};

/// The sizes of change that are bet on. Each bet is that the odds of a failure have grown by this
/// factor, so that both small and large falls are found quickly.
const ODDS: [f64; 3] = [1.25, 2.0, 8.0];
/// The growth in a bet's wealth that counts as a change.
const THRESHOLD: f64 = 100_000.0;
/// Testing starts once the reference has this many scores.
const LEAST_REFERENCE: u64 = 200;
/// The reference stops growing at this many independent scores.
const FULL_REFERENCE: f64 = 2000.0;
/// Scores join the reference in blocks of this many.
const BLOCK: u64 = 100;
/// No scores join the reference while a bet's wealth is above this, so that the start of a change
/// is not learnt as normal.
const SUSPICIOUS: f64 = 100.0;
/// The fewest scores from which a recovery is judged.
const SHORTEST_TRIAL: f64 = 300.0;
/// A rise is checked in stretches of this many scores, and becomes the new reference once it has
/// held for `FULL_REFERENCE` scores.
const RISE_STRETCH: f64 = 400.0;

/// Watches one stream of scores from 0 to 1 for a fall. The store keeps it as JSON, so the field
/// names here and in the types inside it are fixed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FallDetector {
    /// The past scores that define the normal level.
    reference: Sums,
    /// The scores that have yet to join the reference.
    recent: Sums,
    /// The bets on a fall, one for each of `ODDS`.
    falls: [Bet; 3],
    /// The bets on a rise, one for each of `ODDS`.
    rises: [Bet; 3],
    /// The largest sampling weight in the previous period of `FULL_REFERENCE` scores, and in the
    /// current period.
    heaviest: [f64; 2],
    seen: u64,
    fall: Option<Fall>,
    rise: Option<Rise>,
    /// The floor to use until the reference is large enough to give a floor.
    first_floor: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Fell,
    Recovered,
}

/// A fall that has not ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fall {
    /// The cursor of the score with which the fall is estimated to have begun.
    first: i64,
    scores: Sums,
    /// The latest scores, which may show that the fall has ended.
    trial: Sums,
}

/// A rise that has not lasted long enough to become the reference.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Rise {
    /// The midpoint of the old and the new level. The rise is over if a stretch's mean is below it.
    halfway: f64,
    /// The scores of the completed stretches, in all of which the rise has held.
    held: Sums,
    /// The scores of the current stretch.
    stretch: Sums,
}

/// One CUSUM statistic, which starts again whenever it would drop to 0.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Bet {
    /// The logarithm of the bet's wealth.
    gain: f64,
    /// The cursor of the first score since the bet last started again.
    first: i64,
    /// The scores since the bet last started again.
    scores: Sums,
}

/// One score, with the weights that the bets need.
struct Observation {
    sums: Sums,
    /// The fraction of a full bet that is staked on the score, from 0 to 1.
    stake: f64,
    /// How much of an independent score's evidence the score gives.
    evidence: f64,
    cursor: i64,
}

impl FallDetector {
    /// Makes a detector that compares scores with `floor` until it has a reference of its own.
    pub fn with_first_floor(floor: f64) -> Self {
        Self { first_floor: Some(floor), ..Self::default() }
    }

    /// Adds the next score, and returns the change that it reveals, if any. `cursor` identifies the
    /// score to the caller, and comes back as [`Fall::first`].
    pub fn add(&mut self, score: f64, weight: Weight, cursor: i64) -> Option<Change> {
        let score = score.clamp(0.0, 1.0);
        let observation = Observation {
            sums: Sums::of(score, weight),
            stake: self.stake(weight.sampling),
            evidence: weight.evidence(),
            cursor,
        };
        // During a fall the reference is frozen, so that the lower level never becomes normal.
        if self.fall.is_some() {
            return self.look_for_recovery(observation.sums);
        }
        if let Some(floor) = self.floor() {
            let best = bet(&mut self.falls, floor, score, &observation);
            if best.gain >= THRESHOLD.ln() {
                self.fall =
                    Some(Fall { first: best.first, scores: best.scores, trial: Sums::default() });
                self.falls = Default::default();
                self.rises = Default::default();
                self.recent = Sums::default();
                self.rise = None;
                return Some(Change::Fell);
            }
        }
        if self.rise.is_some() {
            self.follow_rise(observation.sums);
        } else {
            self.learn(observation.sums);
            self.look_for_rise(score, &observation);
        }
        None
    }

    pub fn fall(&self) -> Option<&Fall> {
        self.fall.as_ref()
    }

    /// Returns the normal level, with which new scores are compared.
    pub fn reference(&self) -> Level {
        self.reference.level()
    }

    /// Whether the reference is large enough to compare scores with.
    pub fn has_reference(&self) -> bool {
        self.reference.count >= LEAST_REFERENCE
    }

    /// Returns the mean below which scores count as having fallen. It is one standard error below
    /// the reference, to allow for the reference's own noise.
    fn floor(&self) -> Option<f64> {
        if !self.has_reference() {
            return self.first_floor;
        }
        Some(self.reference.smoothed_mean() - self.reference.error())
    }

    fn is_full(&self) -> bool {
        self.reference.independent_count() >= FULL_REFERENCE
    }

    /// Adds a score to the block that will join the reference, unless the reference is full.
    fn learn(&mut self, score: Sums) {
        if self.is_full() {
            return;
        }
        self.recent = self.recent + score;
        let is_calm = || self.falls.iter().chain(&self.rises).all(|bet| bet.gain < SUSPICIOUS.ln());
        if self.recent.count.is_multiple_of(BLOCK) && is_calm() {
            self.reference = self.reference + std::mem::take(&mut self.recent);
            if self.is_full() {
                self.falls = Default::default();
            }
        }
    }

    /// Bets on a rise, which is a fall in one minus the score.
    fn look_for_rise(&mut self, score: f64, observation: &Observation) {
        if !self.has_reference() {
            return;
        }
        let ceiling = self.reference.smoothed_mean() + self.reference.error();
        let best = bet(&mut self.rises, 1.0 - ceiling, 1.0 - score, observation);
        if best.gain >= THRESHOLD.ln() {
            let halfway = self.reference.mean().midpoint(best.scores.mean());
            self.rise = Some(Rise { halfway, held: Sums::default(), stretch: Sums::default() });
            self.rises = Default::default();
            self.recent = Sums::default();
        }
    }

    /// Checks whether a rise is holding. The old reference stays until the rise has lasted, so that
    /// the end of a short spell of easy traffic is not reported as a fall.
    fn follow_rise(&mut self, score: Sums) {
        let Some(rise) = &mut self.rise else { return };
        rise.stretch = rise.stretch + score;
        if rise.stretch.independent_count() < RISE_STRETCH {
            return;
        }
        if rise.stretch.mean() < rise.halfway {
            self.rise = None;
            return;
        }
        rise.held = rise.held + std::mem::take(&mut rise.stretch);
        if rise.held.independent_count() >= FULL_REFERENCE {
            self.reference = rise.held;
            self.falls = Default::default();
            self.rise = None;
        }
    }

    /// Tests for recovery on consecutive batches of scores, called trials. Each trial is long
    /// enough that scores at the fallen level are unlikely to pass it by chance.
    fn look_for_recovery(&mut self, score: Sums) -> Option<Change> {
        let first_floor = self.first_floor.filter(|_| !self.has_reference());
        let before = first_floor.unwrap_or(self.reference.mean());
        let fall = self.fall.as_mut()?;
        fall.trial = fall.trial + score;
        let fallen = fall.scores.smoothed_mean();
        let gap = (before - fall.scores.mean()).max(0.0);
        // At this length, the gap is about 5.3 (the root of 28) standard errors of a trial's mean.
        let length =
            (28.0 * fallen * (1.0 - fallen) / (gap * gap)).clamp(SHORTEST_TRIAL, FULL_REFERENCE);
        if fall.trial.effective_count() + 0.5 < length {
            return None;
        }
        // A trial passes if it is within two standard errors of the old level, and has also closed
        // three quarters of the gap.
        let level = self.reference.smoothed_mean();
        let noise = 2.0 * (level * (1.0 - level) / length).sqrt();
        let trial = std::mem::take(&mut fall.trial);
        fall.scores = fall.scores + trial;
        if trial.mean() < before - noise.min(gap / 4.0) {
            return None;
        }
        self.fall = None;
        Some(Change::Recovered)
    }

    /// Returns the stake for a score: its sampling weight over the largest recent weight. Staking
    /// in proportion to the weight makes the bet fair for the mean of all traffic, sampled or not.
    fn stake(&mut self, weight: f64) -> f64 {
        if self.seen.is_multiple_of(FULL_REFERENCE as u64) {
            self.heaviest = [self.heaviest[1], 0.0];
        }
        self.seen += 1;
        self.heaviest[1] = self.heaviest[1].max(weight);
        weight / self.heaviest[0].max(self.heaviest[1])
    }
}

/// Updates the bets that the mean is below `floor`, and returns the bet that has gained most.
///
/// Each score's gain is scaled by its share of evidence. A run of correlated scores then multiplies
/// the wealth by the geometric mean of fair bets, which is no better than fair however alike the
/// scores are.
fn bet(bets: &mut [Bet; 3], floor: f64, score: f64, observation: &Observation) -> Bet {
    let floor = floor.max(1e-9);
    let mut best = Bet::default();
    for (bet, odds) in bets.iter_mut().zip(ODDS) {
        let won =
            observation.stake * (floor - score) * (odds - 1.0) / (floor + odds * (1.0 - floor));
        let gain = bet.gain + observation.evidence * won.ln_1p();
        if gain <= 0.0 {
            *bet = Bet::default();
            continue;
        }
        let first = if bet.scores.count == 0 { observation.cursor } else { bet.first };
        *bet = Bet { gain, first, scores: bet.scores + observation.sums };
        if gain >= best.gain {
            best = *bet;
        }
    }
    best
}

impl Fall {
    /// Returns the cursor of the fall's first score.
    pub fn first(&self) -> i64 {
        self.first
    }

    /// Returns the level of the scores since the fall began.
    pub fn level(&self) -> Level {
        (self.scores + self.trial).level()
    }
}
