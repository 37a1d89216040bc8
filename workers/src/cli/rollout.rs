//! `juror rollout`.

use std::path::PathBuf;

use juror_analysis::{Study, StudyOptions};
use juror_base::model::Result;
use juror_core::{RubricRef, Stage};

use super::{audit::Why, exit::Exit, flags::Page, terminal::Format};
use crate::app::{
    App,
    rollout::{self, Promotion},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Score a share of live jobs with a candidate version as well
    Shadow(StartArgs),
    /// Score a share of live jobs with a candidate version alone
    Canary(StartArgs),
    /// Compare the candidate with the live version, on the same samples
    Status(StudyArgs),
    /// Make the candidate the live version, if the evidence allows it
    Promote {
        #[command(flatten)]
        args: StudyArgs,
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
        /// The rubric
        name: RubricRef,
        #[command(flatten)]
        why: Why,
    },
}

#[derive(clap::Args)]
pub(super) struct StartArgs {
    /// NAME@N
    candidate: RubricRef,
    /// The share of the rubric's jobs, above 0 and up to 100
    #[arg(long, value_parser = rollout::percent)]
    percent: f64,
    #[command(flatten)]
    why: Why,
}

#[derive(clap::Args)]
pub(super) struct StudyArgs {
    /// NAME for the version on trial, or NAME@N for another
    rubric: RubricRef,
    /// Also hold both versions against these labels: a table or JSON, with `id` and `label` [default: the stored labels]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    #[command(flatten)]
    reading: super::flags::LabelFlags,
    /// Promotion needs this many samples that both versions scored
    #[arg(long, default_value_t = rollout::MIN_PAIRS, value_name = "N")]
    min_pairs: usize,
    /// Show this many of the samples that flipped, the widest first
    #[arg(long, default_value_t = rollout::FLIPS_SHOWN)]
    limit: usize,
    #[command(flatten)]
    page: Page,
}

impl StudyArgs {
    fn options(&self) -> Result<StudyOptions> {
        let labels = self
            .labels
            .as_deref()
            .map(|path| self.reading.read(path, &self.rubric.name))
            .transpose()?;
        Ok(StudyOptions { labels, min_pairs: self.min_pairs, limit: self.limit })
    }

    /// Prints a study. The exit status is 1 if a promotion was refused.
    fn print(&self, study: &Study, format: Format) -> Result<Exit> {
        self.page.print(study, &study.to_report(), format)?;
        Ok(Exit::refused_if(study.promoted == Some(false)))
    }
}

pub(super) async fn run(command: Command, app: &App, format: Format) -> Result<Exit> {
    let start = async |stage, StartArgs { candidate, percent, why }| {
        rollout::start(app, stage, &candidate, percent, &why.author()).await
    };
    let state = match command {
        Command::Shadow(args) => start(Stage::Shadow, args).await?,
        Command::Canary(args) => start(Stage::Canary, args).await?,
        Command::Rollback { name, why } => {
            rollout::roll_back(app, &name, rollout::Withdraw::CandidateOrPromotion, &why.author())
                .await?
        }
        Command::Status(args) => {
            return args
                .print(&rollout::status(app, &args.rubric, &args.options()?).await?, format);
        }
        Command::Promote { args, accept_shift, force, why } => {
            let options = args.options()?;
            let promotion = Promotion { accept_shift, force };
            let study =
                rollout::promote(app, &args.rubric, &options, promotion, &why.author()).await?;
            return args.print(&study, format);
        }
    };
    format.print(&state, |state| format!("{state} Workers follow within 5 seconds."))?;
    Ok(Exit::Done)
}
