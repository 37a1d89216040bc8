//! Tells when a stream of scores has fallen below its own past, and when it is back.
//!
//! The test is Page's CUSUM as an e-detector (Shin et al., arXiv:2203.03532). While scores are
//! independent and their mean is at least the floor, it fires at most 3 times in 100,000.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

/// Each bet is that the odds of a failure have grown by so much.
const ODDS: [f64; 3] = [1.25, 2.0, 8.0];
const THRESHOLD: f64 = 100_000.0;
/// Scores join the reference this many at a time, and only while no bet has grown past `SUSPICIOUS`.
const BLOCK: u64 = 100;
const SUSPICIOUS: f64 = 100.0;
const SHORTEST_TRIAL: f64 = 300.0;

/// Watches one rubric version's scores, which are from 0 to 1.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FallDetector {
    reference: Sums,
    /// Those that have yet to join it.
    recent: Sums,
    falls: [Bet; 3],
    rises: [Bet; 3],
    /// The largest weight among the last [`Self::FULL_REFERENCE`] scores or more.
    heaviest: [f64; 2],
    seen: u64,
    fall: Option<Fall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    Fell,
    Recovered,
}

/// A fall that has not ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fall {
    first: i64,
    scores: Sums,
    /// The latest scores, which may show that it has ended.
    trial: Sums,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Sums {
    count: u64,
    weight: f64,
    squared_weight: f64,
    score: f64,
}

/// The logarithm of one bet's wealth, and the scores since that was last 0.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Bet {
    gain: f64,
    first: i64,
    scores: Sums,
}

impl FallDetector {
    /// Testing starts with this many scores in the reference, which then goes on growing.
    pub const LEAST_REFERENCE: u64 = 200;
    pub const FULL_REFERENCE: u64 = 2000;

    /// `weight` is how much traffic the score stands for, and `place` is the caller's name for it.
    pub fn add(&mut self, score: f64, weight: f64, place: i64) -> Option<Change> {
        let (score, stake) = (score.clamp(0.0, 1.0), self.stake(weight));
        let one = Sums { count: 1, weight, squared_weight: weight * weight, score: weight * score };
        if let Some(fall) = &mut self.fall {
            return fall.ends_with(one, &self.reference).then(|| {
                self.fall = None;
                Change::Recovered
            });
        }
        let (level, error) = self.reference.level();
        let is_full = self.reference.count >= Self::FULL_REFERENCE;
        if self.reference.count >= Self::LEAST_REFERENCE {
            let best = bet(&mut self.falls, level - error, score, stake, (one, place));
            if best.gain >= THRESHOLD.ln() {
                self.fall =
                    Some(Fall { first: best.first, scores: best.scores, trial: Sums::default() });
                (self.falls, self.rises, self.recent) = Default::default();
                return Some(Change::Fell);
            }
        }
        if !is_full {
            self.learn(one);
        } else if bet(&mut self.rises, 1.0 - level - error, 1.0 - score, stake, (one, place)).gain
            >= THRESHOLD.ln()
        {
            // A later fall is from the better level.
            *self = Self::default();
        }
        None
    }

    pub fn fall(&self) -> Option<&Fall> {
        self.fall.as_ref()
    }

    /// Its mean, and how many scores it has.
    pub fn reference(&self) -> (f64, u64) {
        (self.reference.mean(), self.reference.count)
    }

    fn learn(&mut self, one: Sums) {
        self.recent = self.recent + one;
        let is_calm = self.falls.iter().all(|bet| bet.gain < SUSPICIOUS.ln());
        if self.recent.count.is_multiple_of(BLOCK) && is_calm {
            self.reference = self.reference + std::mem::take(&mut self.recent);
            if self.reference.count >= Self::FULL_REFERENCE {
                self.falls = Default::default();
            }
        }
    }

    /// A stake in proportion to the weight makes the bet fair for the traffic's mean.
    fn stake(&mut self, weight: f64) -> f64 {
        if self.seen.is_multiple_of(Self::FULL_REFERENCE) {
            self.heaviest = [self.heaviest[1], 0.0];
        }
        self.seen += 1;
        self.heaviest[1] = self.heaviest[1].max(weight);
        weight / self.heaviest[0].max(self.heaviest[1])
    }
}

/// Bets that the mean is below `floor`, and gives the bet that has gained most.
fn bet(bets: &mut [Bet; 3], floor: f64, score: f64, stake: f64, (one, place): (Sums, i64)) -> Bet {
    let floor = floor.max(1e-9);
    for (bet, odds) in bets.iter_mut().zip(ODDS) {
        let won = stake * (floor - score) * (odds - 1.0) / (floor + odds * (1.0 - floor));
        let first = if bet.scores.count == 0 { place } else { bet.first };
        *bet = match bet.gain + won.ln_1p() {
            gain if gain > 0.0 => Bet { gain, first, scores: bet.scores + one },
            _ => Bet::default(),
        };
    }
    bets.iter().copied().max_by(|a, b| a.gain.total_cmp(&b.gain)).expect("there are three")
}

impl Fall {
    /// The place of its first score.
    pub fn first(&self) -> i64 {
        self.first
    }

    /// The mean since then, and of how many scores.
    pub fn level(&self) -> (f64, u64) {
        let all = self.scores + self.trial;
        (all.mean(), all.count)
    }

    /// A trial is long enough that the fallen level is unlikely to pass it.
    fn ends_with(&mut self, one: Sums, reference: &Sums) -> bool {
        self.trial = self.trial + one;
        let (before, (fallen, _)) = (reference.mean(), self.scores.level());
        let gap = (before - self.scores.mean()).max(0.0);
        let length = (28.0 * fallen * (1.0 - fallen) / (gap * gap))
            .clamp(SHORTEST_TRIAL, FallDetector::FULL_REFERENCE as f64);
        if self.trial.effective_count() + 0.5 < length {
            return false;
        }
        let level = reference.level().0;
        let noise = 2.0 * (level * (1.0 - level) / length).sqrt();
        let trial = std::mem::take(&mut self.trial);
        self.scores = self.scores + trial;
        trial.mean() >= before - noise.min(gap / 4.0)
    }
}

impl Sums {
    fn mean(&self) -> f64 {
        if self.count == 0 { 0.0 } else { self.score / self.weight }
    }

    /// Kish's: as many equal scores would say as much.
    fn effective_count(&self) -> f64 {
        if self.count == 0 { 0.0 } else { self.weight * self.weight / self.squared_weight }
    }

    /// The mean by Laplace's rule, and its standard error if every score were 0 or 1.
    fn level(&self) -> (f64, f64) {
        let count = self.effective_count();
        let level = (self.mean() * count + 1.0) / (count + 2.0);
        (level, (level * (1.0 - level) / count.max(1.0)).sqrt())
    }
}

impl std::ops::Add for Sums {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            weight: self.weight + other.weight,
            squared_weight: self.squared_weight + other.squared_weight,
            score: self.score + other.score,
        }
    }
}
