//! Decides which version of a rubric scores a job, during and after the trial of a new version.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::Hasher;

/// How a candidate version is tried on live traffic.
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

/// A candidate version that is being tried on `percent` of a rubric's jobs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub stage: Stage,
    pub version: u32,
    pub percent: f64,
}

/// The state of one rubric's versions. The store keeps it as JSON, so the field names are fixed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rollout {
    /// The version that scores jobs by default. The store keeps it apart from the JSON.
    #[serde(skip)]
    pub live: u32,
    pub trial: Option<Trial>,
    /// The versions that were live before, with the most recent last.
    earlier: Vec<u32>,
    /// The versions that were rolled back. Not even a retry of an earlier job uses them.
    withdrawn: BTreeSet<u32>,
}

impl Rollout {
    /// Returns the version whose score counts for a job. `tried` is the version of the job's
    /// earlier attempts, which a retry keeps unless that version was withdrawn.
    pub fn version_for(&self, rubric: &str, job_id: &str, tried: Option<u32>) -> u32 {
        let tried = tried.filter(|version| !self.withdrawn.contains(version));
        tried.or_else(|| self.candidate_for(Stage::Canary, rubric, job_id)).unwrap_or(self.live)
    }

    /// Returns the candidate version, if its trial is at `stage` and the job falls in the trial's
    /// share. The choice is a hash of the job's id, so raising the percentage keeps every job that
    /// was already in the share.
    pub fn candidate_for(&self, stage: Stage, rubric: &str, job_id: &str) -> Option<u32> {
        let trial = self.trial.filter(|trial| trial.stage == stage)?;
        let position =
            Hasher::new(&stage.to_string()).part(rubric).part(job_id).finish().fraction();
        (position * 100.0 < trial.percent).then_some(trial.version)
    }

    /// Starts or changes a trial. A running trial of another version ends as if it were rolled
    /// back.
    pub fn start(&mut self, trial: Trial) {
        self.withdrawn.extend(self.trial.replace(trial).map(|ended| ended.version));
        self.withdrawn.remove(&trial.version);
    }

    /// Makes `version` live. A running trial of another version ends as if it were rolled back.
    pub fn promote(&mut self, version: u32) {
        self.withdrawn.extend(self.trial.take().map(|ended| ended.version));
        self.withdrawn.remove(&version);
        self.earlier.push(std::mem::replace(&mut self.live, version));
    }

    /// Ends the trial, or undoes the last promotion if there is no trial. Returns the version that
    /// was withdrawn, or `None` if there was nothing to undo.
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

    /// Returns the ids, out of 10,000 jobs, that a trial takes.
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
