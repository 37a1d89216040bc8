//! `juror rollout`: did the measuring stick change?

mod pairs;
mod report;
mod study;

use std::path::PathBuf;

use juror_core::{Rollout, RubricRef, Stage, Trial};
use serde_json::json;

use self::study::Study;
use super::audit::{Why, store_to_change};
use crate::{
    analysis::Labels,
    cli::{exit::Exit, flags::Page, terminal::Format},
    config::Config,
    judge,
    model::{Error, Result},
    report::Tone,
    store::{Store, StoredVersion},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Score a share of live jobs with a candidate version as well
    Shadow(Start),
    /// Score a share of live jobs with a candidate version alone
    Canary(Start),
    /// Compare the candidate with the live version, on the same samples
    Status(Look),
    /// Make the candidate the live version, if the evidence allows it
    Promote {
        #[command(flatten)]
        look: Look,
        /// The new wording is meant to move the scores
        #[arg(long)]
        accept_shift: bool,
        /// Promote whatever the evidence. The audit trail records what this overrode
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        why: Why,
    },
    /// End the shadow or canary, or else undo the last promotion
    Rollback {
        name: RubricRef,
        #[command(flatten)]
        why: Why,
    },
}

#[derive(clap::Args)]
pub(super) struct Start {
    /// NAME@N
    candidate: RubricRef,
    /// The share of the rubric's jobs, above 0 and up to 100
    #[arg(long, value_parser = percent)]
    percent: f64,
    #[command(flatten)]
    why: Why,
}

#[derive(clap::Args)]
pub(super) struct Look {
    /// NAME for the version on trial, or NAME@N for another
    rubric: RubricRef,
    /// Also hold both versions against these labels: CSV or JSON Lines, with `id` and `label`
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Promotion needs this many samples that both versions scored
    #[arg(long, default_value_t = 50, value_name = "N")]
    min_pairs: usize,
    /// Show this many of the samples that flipped, the widest first
    #[arg(long, default_value_t = 20)]
    limit: usize,
    #[command(flatten)]
    page: Page,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent
        .filter(|percent| *percent > 0.0 && *percent <= 100.0)
        .ok_or("use a number above 0 and up to 100")
}

pub(super) async fn run(command: Command, config: Config, format: Format) -> Result<Exit> {
    match command {
        Command::Shadow(args) => start(Stage::Shadow, args, &config, format).await,
        Command::Canary(args) => start(Stage::Canary, args, &config, format).await,
        Command::Status(look) => {
            let none = || Error::invalid(format!("there is no store at {}", config.store));
            let study =
                study(&Store::open_existing(&config.store).await?.ok_or_else(none)?, &look).await?;
            look.page.print(&study, &report::of(&study, None), format)?;
            Ok(Exit::Done)
        }
        Command::Promote { look, accept_shift, force, why } => {
            promote(look, [accept_shift, force], why, &config, format).await
        }
        Command::Rollback { name, why } => roll_back(&name, why, &config, format).await,
    }
}

async fn version(store: &Store, reference: &RubricRef) -> Result<StoredVersion> {
    store.rubrics.find(reference).await?.ok_or_else(|| {
        Error::invalid(format!(
            "the store has no `{reference}`; `juror rubric publish FILE` adds a version"
        ))
    })
}

/// Every job that went to a version without a judge would end as an error.
async fn check_judge(store: &Store, config: &Config, candidate: &StoredVersion) -> Result<()> {
    let fleet = store.members.shares().await?;
    let is_missing = |name: &&str| !fleet.contains_key(*name) && !config.judges.contains_key(*name);
    let missing = candidate.rubric.judges().find(is_missing);
    missing
        .map_or(Ok(()), |name| Err(Error::invalid(judge::missing(candidate.rubric.name(), name))))
}

async fn start(stage: Stage, args: Start, config: &Config, format: Format) -> Result<Exit> {
    let Start { candidate, percent, why } = args;
    let name = &candidate.name;
    let unnumbered = || {
        Error::invalid(format!(
            "name the version to try, as `{name}@2`; `juror rubric list` shows them"
        ))
    };
    let trial = Trial { stage, version: candidate.version.ok_or_else(unnumbered)?, percent };
    let store = store_to_change(config).await?;
    check_judge(&store, config, &version(&store, &candidate).await?).await?;
    let change = |rollout: &mut Rollout| {
        if rollout.live == trial.version {
            return Err(format!("{candidate} is live already"));
        }
        rollout.start(trial);
        Ok(format!("rollout {stage} {candidate} --percent {percent}"))
    };
    let rollout =
        store.rubrics.update_rollout(name, change, &why.author()).await?.map_err(Error::invalid)?;
    announce(name, &rollout, format)
}

async fn study(store: &Store, look: &Look) -> Result<Study> {
    let labels = look.labels.as_deref().map(Labels::read).transpose()?;
    let numbered = |version| RubricRef { name: look.rubric.name.clone(), version };
    let live = version(store, &numbered(None)).await?;
    let trial = store.rubrics.rollout(&look.rubric.name).await?.and_then(|rollout| rollout.trial);
    let candidate = match look.rubric.version.or(trial.map(|trial| trial.version)) {
        Some(number) if number != live.version => {
            Some(version(store, &numbered(Some(number))).await?)
        }
        _ => None,
    };
    Study::of(store, &live, candidate.as_ref(), trial, labels.as_ref(), look).await
}

async fn promote(
    look: Look,
    [accept_shift, force]: [bool; 2],
    why: Why,
    config: &Config,
    format: Format,
) -> Result<Exit> {
    let store = store_to_change(config).await?;
    let mut study = study(&store, &look).await?;
    let (name, live) = (&look.rubric.name, study.live.version);
    let Some(number) = study.candidate.as_ref().map(|candidate| candidate.version) else {
        return Err(Error::invalid(format!(
            "{name}@{live} is live, and no other version is on trial; name one as {name}@N"
        )));
    };
    let candidate = RubricRef { name: name.clone(), version: Some(number) };
    check_judge(&store, config, &version(&store, &candidate).await?).await?;

    let objections = study.objections.len();
    study.objections.retain(|objection| !(accept_shift && objection.kind == study::SHIFT));
    let mut entry = format!("rollout promote {candidate}");
    if study.objections.len() < objections {
        entry += " --accept-shift";
    }
    if force {
        let overridden: Vec<_> = study.objections.iter().map(|objection| objection.kind).collect();
        entry += &format!(
            " --force (over: {})",
            if overridden.is_empty() { "nothing".to_owned() } else { overridden.join(", ") }
        );
    }
    let promoted = force || study.objections.is_empty();
    if promoted {
        let change = |rollout: &mut Rollout| {
            if rollout.live != live {
                return Err(format!("{name}@{} went live meanwhile; look again", rollout.live));
            }
            rollout.promote(number);
            Ok(entry)
        };
        store.rubrics.update_rollout(name, change, &why.author()).await?.map_err(Error::invalid)?;
    }
    study.promoted = Some(promoted);
    let verdict = match promoted {
        true => (
            Tone::Good,
            format!("{candidate} is live. `juror rollout rollback {name}` undoes that."),
        ),
        false => {
            (Tone::Bad, format!("Not promoted: {name}@{live} stays live. --force overrides this."))
        }
    };
    look.page.print(&study, &report::of(&study, Some(verdict)), format)?;
    Ok(if promoted { Exit::Done } else { Exit::Refused })
}

async fn roll_back(
    reference: &RubricRef,
    why: Why,
    config: &Config,
    format: Format,
) -> Result<Exit> {
    let (store, name) = (store_to_change(config).await?, &reference.name);
    version(&store, reference).await?;
    let change = |rollout: &mut Rollout| match rollout.roll_back() {
        None => Err(format!("`{name}` has no trial to end and no promotion to undo")),
        Some(version) if reference.version.is_some_and(|named| named != version) => {
            Err(format!("a rollback would withdraw {name}@{version}, and not {reference}"))
        }
        Some(version) => Ok(format!("rollout rollback {name}@{version}")),
    };
    let rollout =
        store.rubrics.update_rollout(name, change, &why.author()).await?.map_err(Error::invalid)?;
    announce(name, &rollout, format)
}

fn announce(name: &str, rollout: &Rollout, format: Format) -> Result<Exit> {
    let data = json!({"name": name, "live": rollout.live, "trial": rollout.trial});
    format.print(&data, |_| {
        report::state(name, rollout.live, rollout.trial) + " Workers follow within 5 seconds."
    })?;
    Ok(Exit::Done)
}
