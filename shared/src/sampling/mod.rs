//! Chooses which traffic is scored. The choice is a hash, so every process and every replay makes
//! the same choice.

mod always;
mod pacing;

use serde::{Deserialize, Serialize};

pub use self::{
    always::{Always, Inclusion},
    pacing::{Demand, Pacer},
};
use crate::Hasher;

/// The probability that a job is chosen for scoring.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chance {
    pub rate: f64,
    /// Whether all the jobs of a session are chosen or left out together.
    pub by_session: bool,
}

impl Chance {
    pub const CERTAIN: Self = Self { rate: 1.0, by_session: false };

    /// Whether the job is chosen. Its id or session hashes to a fixed number from 0 to 1, so a job
    /// that is chosen at one rate is also chosen at every higher rate.
    pub fn takes(self, job_id: &str, session: Option<&str>) -> bool {
        let unit = session.filter(|_| self.by_session).unwrap_or(job_id);
        self.rate >= 1.0 || Hasher::new("sampling").part(unit).finish().fraction() < self.rate
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::{Rollout, Stage, Trial};

    /// Returns the ids that are chosen out of 10,000 jobs, in sessions of ten.
    fn taken(rate: f64, by_session: bool) -> BTreeSet<u32> {
        (0..10_000)
            .filter(|id| {
                Chance { rate, by_session }.takes(&id.to_string(), Some(&format!("s{}", id / 10)))
            })
            .collect()
    }

    #[test]
    fn lower_rates_nest_sessions_stay_whole_and_a_canary_draws_apart() {
        let tenth = taken(0.1, false);
        assert!((900..1100).contains(&tenth.len()) && tenth.is_subset(&taken(0.3, false)));
        assert!(taken(0.0, false).is_empty());
        let sessions = taken(0.1, true);
        assert_eq!(
            sessions.len(),
            10 * sessions.iter().map(|id| id / 10).collect::<BTreeSet<_>>().len()
        );

        let mut rollout = Rollout::default();
        rollout.start(Trial { stage: Stage::Canary, version: 2, percent: 10.0 });
        let canaries =
            tenth.iter().filter(|id| rollout.version_for("r", &id.to_string(), None) == 2);
        assert!((60..140).contains(&canaries.count()));
    }
}
