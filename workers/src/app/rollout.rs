//! Tries a rubric version on live traffic, and promotes it or rolls it back.

use juror_analysis::{RolloutState, Study, StudyOptions};
use juror_base::{
    config::Config,
    model::{Error, Result},
};
use juror_core::{Rollout, Rubric, RubricRef, Stage, Trial};
use juror_engine::judge;
use juror_store::{Author, Store, StoredVersion};

use super::App;

/// Which objections a promotion may override.
pub struct Promotion {
    /// Whether the new wording is meant to move the scores, so that a shift is no objection.
    pub accept_shift: bool,
    /// Whether to promote whatever the evidence says.
    pub force: bool,
}

/// How many samples both versions must have scored before a promotion, unless a command says.
pub const MIN_PAIRS: usize = 50;
/// How many of the samples that flipped are shown, unless a command says.
pub const FLIPS_SHOWN: usize = 20;

/// Reads the share of jobs for a shadow or a canary.
pub fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| *percent > 0.0 && *percent <= 100.0)
        .ok_or("use a number above 0 and up to 100")
}

/// Starts a trial, in which `candidate` scores `percent` of the rubric's jobs.
pub async fn start(
    app: &App,
    stage: Stage,
    candidate: &RubricRef,
    percent: f64,
    by: &Author,
) -> Result<RolloutState> {
    let name = &candidate.name;
    let unnumbered = || {
        Error::invalid(format!(
            "name the version to try, as `{name}@2`; `juror rubric list` shows them"
        ))
    };
    let trial = Trial { stage, version: candidate.version.ok_or_else(unnumbered)?, percent };
    let store = app.store_to_change().await?;
    check_judge(store, &app.config, &version(store, candidate).await?.rubric).await?;
    let change = |rollout: &mut Rollout| {
        if rollout.live == trial.version {
            return Err(format!("{candidate} is live already"));
        }
        rollout.start(trial);
        Ok(format!("rollout {stage} {candidate} --percent {percent}"))
    };
    update(store, name, change, by).await
}

/// Compares a candidate with the live version. `rubric` is `NAME` for the version on trial, or
/// `NAME@N` for another.
pub async fn status(app: &App, rubric: &RubricRef, options: &StudyOptions) -> Result<Study> {
    let none = || Error::not_found(format!("there is no store at {}", app.config.store));
    let store = app.existing_store().await?.ok_or_else(none)?;
    let numbered = |version| RubricRef { name: rubric.name.clone(), version };
    let live = version(store, &numbered(None)).await?;
    let trial = store.rubrics.rollout(&rubric.name).await?.and_then(|rollout| rollout.trial);
    let candidate = match rubric.version.or(trial.map(|trial| trial.version)) {
        Some(number) if number != live.version => {
            Some(version(store, &numbered(Some(number))).await?)
        }
        _ => None,
    };
    let mut study = Study::of(store, &live, candidate.as_ref(), trial, options).await?;
    if let Some(candidate) = &candidate {
        for follower in store.rubrics.followers().await? {
            let follows = follower.follows().filter(|it| it.rubric == rubric.name);
            if let Some(Err(why)) = follows.map(|it| it.check(Some(&candidate.rubric))) {
                study.notes.push(format!(
                    "`{}` needs a new version to follow the candidate. {why}.",
                    follower.name()
                ));
            }
        }
    }
    Ok(study)
}

/// Makes the candidate live if the evidence allows it. The returned study says whether it did.
pub async fn promote(
    app: &App,
    rubric: &RubricRef,
    options: &StudyOptions,
    Promotion { accept_shift, force }: Promotion,
    by: &Author,
) -> Result<Study> {
    let store = app.store_to_change().await?;
    let mut study = status(app, rubric, options).await?;
    let name = &rubric.name;
    let live = study.live_version();
    let Some(number) = study.candidate_version() else {
        return Err(Error::conflict(format!(
            "{name}@{live} is live, and no other version is on trial; name one as {name}@N"
        )));
    };
    let candidate = RubricRef { name: name.clone(), version: Some(number) };
    check_judge(store, &app.config, &version(store, &candidate).await?.rubric).await?;

    // The audit trail records each flag that overrode an objection.
    let mut entry = format!("rollout promote {candidate}");
    if accept_shift && study.accept_shift() {
        entry += " --accept-shift";
    }
    let objections = study.objections();
    if force {
        let overridden = if objections.is_empty() { "nothing" } else { &objections.join(", ") };
        entry += &format!(" --force (over: {overridden})");
    }
    let promoted = force || objections.is_empty();
    if promoted {
        let change = |rollout: &mut Rollout| {
            if rollout.live != live {
                return Err(format!("{name}@{} went live meanwhile; look again", rollout.live));
            }
            rollout.promote(number);
            Ok(entry)
        };
        update(store, name, change, by).await?;
    }
    study.promoted = Some(promoted);
    Ok(study)
}

/// What a rollback may withdraw.
#[derive(Clone, Copy, Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Withdraw {
    /// A shadow or a canary, and never a version that has been promoted meanwhile.
    #[default]
    Candidate,
    CandidateOrPromotion,
}

/// Ends the trial, or else undoes the last promotion.
pub async fn roll_back(
    app: &App,
    reference: &RubricRef,
    what: Withdraw,
    by: &Author,
) -> Result<RolloutState> {
    let store = app.store_to_change().await?;
    let name = &reference.name;
    version(store, reference).await?;
    let change = |rollout: &mut Rollout| {
        if what == Withdraw::Candidate && rollout.trial.is_none() {
            return Err(format!(
                "`{name}` has no shadow or canary any more, so nothing is changed"
            ));
        }
        match rollout.roll_back() {
            None => Err(format!("`{name}` has no trial to end and no promotion to undo")),
            Some(version) if reference.version.is_some_and(|named| named != version) => {
                Err(format!("a rollback would withdraw {name}@{version}, and not {reference}"))
            }
            Some(version) => Ok(format!("rollout rollback {name}@{version}")),
        }
    };
    update(store, name, change, by).await
}

/// Changes a rollout in one transaction. `change` returns its entry for the audit trail, or else
/// why it cannot be made.
async fn update(
    store: &Store,
    name: &str,
    change: impl FnOnce(&mut Rollout) -> Result<String, String>,
    by: &Author,
) -> Result<RolloutState> {
    let rollout = store.rubrics.update_rollout(name, change, by).await?;
    Ok(RolloutState { name: name.to_owned(), live: rollout.live, trial: rollout.trial })
}

async fn version(store: &Store, reference: &RubricRef) -> Result<StoredVersion> {
    store.rubrics.find(reference).await?.ok_or_else(|| {
        Error::not_found(format!(
            "the store has no `{reference}`; `juror rubric publish FILE` adds a version"
        ))
    })
}

/// Refuses a candidate whose judge is in neither the fleet nor this config, since every job that
/// went to it would end as an error.
pub(super) async fn check_judge(store: &Store, config: &Config, candidate: &Rubric) -> Result<()> {
    let fleet = store.members.shares().await?;
    let is_missing = |name: &&str| !fleet.contains_key(*name) && !config.judges.contains_key(*name);
    let missing = candidate.every_judge().find(is_missing);
    if candidate.every_judge().all(|name| config.judges.contains_key(name)) {
        judge::check_abilities(&config.judges, candidate).map_err(Error::invalid)?;
    }
    missing.map_or(Ok(()), |name| Err(Error::invalid(judge::missing(candidate.name(), name))))
}
