//! Which version of a rubric scores a job, while a new one is proved and after.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::Hasher;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The candidate scores a share of jobs as well as the live version.
    Shadow,
    /// The candidate scores a share of jobs in place of the live version.
    Canary,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub stage: Stage,
    pub version: u32,
    pub percent: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rollout {
    /// The store keeps this apart from the rest.
    #[serde(skip)]
    pub live: u32,
    pub trial: Option<Trial>,
    /// The versions that were live before, the latest last.
    earlier: Vec<u32>,
    /// Those that were rolled back, which not even a retry uses.
    withdrawn: BTreeSet<u32>,
}

impl Rollout {
    /// The version whose score counts. `tried` is that of the job's earlier attempts.
    pub fn version_for(&self, rubric: &str, job_id: &str, tried: Option<u32>) -> u32 {
        let tried = tried.filter(|version| !self.withdrawn.contains(version));
        tried.or_else(|| self.candidate_for(Stage::Canary, rubric, job_id)).unwrap_or(self.live)
    }

    /// The candidate, if it is at `stage` and the job is in its share. Larger shares hold smaller.
    pub fn candidate_for(&self, stage: Stage, rubric: &str, job_id: &str) -> Option<u32> {
        let trial = self.trial.filter(|trial| trial.stage == stage)?;
        let place = Hasher::new(&stage.to_string()).part(rubric).part(job_id).finish().fraction();
        (place * 100.0 < trial.percent).then_some(trial.version)
    }

    /// A trial of another version ends as if it were rolled back.
    pub fn start(&mut self, trial: Trial) {
        self.withdrawn.extend(self.trial.replace(trial).map(|ended| ended.version));
        self.withdrawn.remove(&trial.version);
    }

    pub fn promote(&mut self, version: u32) {
        self.withdrawn.extend(self.trial.take().map(|ended| ended.version));
        self.withdrawn.remove(&version);
        self.earlier.push(std::mem::replace(&mut self.live, version));
    }

    /// Ends the trial, or else undoes the last promotion. Returns the version that it withdrew.
    pub fn roll_back(&mut self) -> Option<u32> {
        let version = match self.trial.take() {
            Some(trial) => trial.version,
            None => std::mem::replace(&mut self.live, self.earlier.pop()?),
        };
        self.withdrawn.insert(version);
        self.withdrawn.remove(&self.live);
        Some(version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_trial(stage: Stage, percent: f64) -> Rollout {
        let mut rollout = Rollout { live: 1, ..Rollout::default() };
        rollout.start(Trial { stage, version: 2, percent });
        rollout
    }

    fn share(stage: Stage, percent: f64) -> BTreeSet<u32> {
        let rollout = on_trial(stage, percent);
        (0..10_000)
            .filter(|id| rollout.candidate_for(stage, "r", &id.to_string()).is_some())
            .collect()
    }

    #[test]
    fn shares_nest_and_each_stage_draws_its_own() {
        let tenth = share(Stage::Canary, 10.0);
        assert!((900..1100).contains(&tenth.len()) && tenth.is_subset(&share(Stage::Canary, 30.0)));
        assert!((60..140).contains(&tenth.intersection(&share(Stage::Shadow, 10.0)).count()));
        assert_eq!(share(Stage::Shadow, 100.0).len(), 10_000);
    }

    #[test]
    fn a_retry_keeps_its_version_unless_that_was_rolled_back() {
        let versions = |rollout: &Rollout| {
            [None, Some(1), Some(2)].map(|tried| rollout.version_for("r", "j", tried))
        };
        let mut rollout = on_trial(Stage::Canary, 100.0);
        assert_eq!(versions(&rollout), [2, 1, 2]);
        assert_eq!((rollout.roll_back(), versions(&rollout)), (Some(2), [1, 1, 1]));
        rollout.promote(2);
        assert_eq!(versions(&rollout), [2, 1, 2]);
        assert_eq!((rollout.roll_back(), versions(&rollout)), (Some(2), [1, 1, 1]));
        assert_eq!(rollout.roll_back(), None);
    }
}
