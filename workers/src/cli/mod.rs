//! The command line: flags, printing, exit statuses and start-up. The work itself is in `app/`.

mod alarms;
mod audit;
mod budget;
mod calibrate;
mod compare;
mod dead;
mod demo;
mod doctor;
mod exit;
mod explain;
mod filters;
mod flags;
mod forget;
mod help;
mod improve;
mod init;
mod judge;
mod label;
mod listing;
#[cfg(test)]
mod reference;
mod reload;
mod rescore;
mod results;
mod rollout;
mod rubric;
mod rules;
mod score;
mod serve;
mod status;
mod store;
mod submit;
mod suite;
mod summary;
mod terminal;
mod trial;
mod tune;
mod why;
mod work;

use std::{
    io::Write,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use juror_base::{
    config::Config,
    model::{Error, Result, STACK_BYTES},
};

use self::{
    exit::Exit,
    terminal::{Format, Terminal},
};
use crate::app::App;

/// Scores samples of LLM traffic with rubrics and judge models, under a hard budget.
#[derive(Parser)]
#[command(
    name = "juror",
    version,
    after_help = "Exit status: 0 done, 1 a check said no, 2 bad usage, config or input file, \
                  3 some work could not be done."
)]
struct Cli {
    /// The config file [default: juror.toml]
    #[arg(long, global = true, value_name = "PATH")]
    config: Option<PathBuf>,
    /// Write JSON, as for a pipe, even on a terminal
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the web pages on sample traffic, with no key and no server
    Demo(demo::Args),
    /// Write a config, a rubric and samples to start from
    Init(init::Args),
    /// Score a file of jobs, with no broker
    Score(score::Args),
    /// Run a worker that scores jobs from RabbitMQ
    Work,
    /// Take jobs and OpenTelemetry traces over HTTP and gRPC
    Serve(serve::Args),
    /// Try the config's rules on recorded traffic
    #[command(subcommand)]
    Rules(rules::Command),
    /// Publish a file of jobs to RabbitMQ
    Submit(submit::Args),
    /// List stored results
    Results(results::Args),
    /// Show mean scores, with their intervals
    Summary(summary::Args),
    /// Name the slices of traffic that explain a fall in a rubric's scores
    Why(why::WhyArgs),
    /// Show each kind of failure's share of the traffic
    Failures(why::FailuresArgs),
    /// Have a judge draft the kinds of failure, or the topics, as a rubric
    #[command(subcommand)]
    Discover(why::Discover),
    /// Say what became of a job, and why
    Explain(explain::Args),
    /// Delete jobs' results, samples and cached verdicts
    Forget(forget::Args),
    /// Show what each budget has spent, or override a cap
    Budget(budget::Args),
    /// Check, publish and inspect rubrics
    #[command(subcommand)]
    Rubric(rubric::Command),
    /// Prove a new rubric version on live traffic, promote it, or roll it back
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Score stored samples with another version of their rubric, or with another rubric
    Backfill(rescore::BackfillArgs),
    /// Score stored errors and skips again
    Retry(rescore::RetryArgs),
    /// Import, export and delete people's labels
    #[command(subcommand)]
    Label(label::Command),
    /// Hold a judge's scores against your own labels
    Calibrate(calibrate::Args),
    /// Test whether one variant of the application scores better than another
    Compare(compare::Args),
    /// Hold an application, a model or a prompt against committed baselines
    #[command(subcommand)]
    Suite(suite::Command),
    /// Stop and start the fleet's judge calls
    #[command(subcommand)]
    Judge(judge::Command),
    /// List, replay and drop the jobs in the dead queue
    #[command(subcommand)]
    Dead(dead::Command),
    /// Say whether scoring works, and if it does not, why and what to do
    Status,
    /// List the open alarms, or accept a change
    Alarms(alarms::Args),
    /// Move a store from SQLite to PostgreSQL
    #[command(subcommand)]
    Store(store::Command),
    /// List who changed what the fleet does
    Audit,
    /// Check the config, the store, the broker, prices and each judge
    Doctor,
    /// Write completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process was started with.
pub fn run() -> ! {
    let cli = Cli::from_arg_matches(&help::grouped(Cli::command()).get_matches())
        .unwrap_or_else(|error| error.exit());
    terminal::start_logging();
    // Every call in flight needs a socket. If the limit cannot be raised, a call that meets it
    // fails with that cause, so the error is of no use here.
    let _ = rlimit::increase_nofile_limit(16_384);
    exit::end_process(exit::report(in_runtime(cli)))
}

/// Runs the command until it ends, or until a background task panics.
fn in_runtime(cli: Cli) -> Result<Exit> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .max_blocking_threads(juror_engine::pipeline::most_blocking_threads())
        .enable_all()
        .build()?;
    // The command is spawned, so that it runs on a thread with the stack size set above.
    let command = runtime.spawn(cli.run());
    let outcome = runtime.block_on(async {
        tokio::select! {
            ended = command => ended.map_err(Error::unavailable)?,
            death = juror_base::model::background::first_death() => Err(death),
        }
    });
    runtime.shutdown_background();
    outcome
}

impl Cli {
    async fn run(self) -> Result<Exit> {
        let format = Format::choose(self.json);
        // The config is read, and the app made, only for the commands that need them.
        let opened = OnceLock::new();
        let config = || Config::load(self.config.as_deref());
        let observer = || Arc::new(Terminal::default());
        let app = || config().map(|config| opened.get_or_init(|| App::new(config, observer())));
        let exit = match self.command {
            Command::Init(args) => init::run(&args, self.config.as_deref(), format),
            Command::Demo(args) => Box::pin(demo::run(args)).await,
            Command::Work => Box::pin(work::run(config()?)).await,
            Command::Serve(args) => Box::pin(serve::run(args, config()?)).await,
            Command::Rules(command) => rules::run(command, app()?, format),
            Command::Doctor => Box::pin(doctor::run(config(), format)).await,
            Command::Score(args) => score::run(args, app()?, format).await,
            Command::Submit(args) => submit::run(args, app()?, format).await,
            Command::Results(args) => results::run(args, app()?, format).await,
            Command::Summary(args) => summary::run(args, app()?, format).await,
            Command::Why(args) => why::why(args, app()?, format).await,
            Command::Failures(args) => why::failures(args, app()?, format).await,
            Command::Discover(command) => why::discover(command, app()?, format).await,
            Command::Explain(args) => explain::run(args, app()?, format).await,
            Command::Forget(args) => forget::run(args, app()?, format).await,
            Command::Budget(args) => budget::run(args, app()?, format).await,
            Command::Label(command) => label::run(command, app()?, format).await,
            Command::Calibrate(args) => calibrate::run(args, app()?, format).await,
            Command::Compare(args) => compare::run(args, app()?, format).await,
            Command::Backfill(args) => rescore::backfill(args, app()?, format).await,
            Command::Retry(args) => rescore::retry(args, app()?, format).await,
            Command::Rubric(command) => rubric::run(command, app()?, format).await,
            Command::Rollout(command) => rollout::run(command, app()?, format).await,
            Command::Suite(command) => suite::run(command, app()?, format).await,
            Command::Judge(command) => judge::run(command, app()?, format).await,
            Command::Dead(command) => dead::run(command, app()?, format).await,
            Command::Status => status::run(app()?, format).await,
            Command::Alarms(args) => alarms::run(args, app()?, format).await,
            Command::Store(command) => store::run(command, app()?, format).await,
            Command::Audit => audit::run(app()?, format).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "juror", &mut script);
                Ok(terminal::Stdout.write_all(&script).map(|()| Exit::Done)?)
            }
        };
        if let Some(app) = opened.get() {
            app.close().await;
        }
        exit
    }
}
