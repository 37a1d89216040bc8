//! The flags, output and exit status of `juror suite`.

mod add;
mod junit;
mod markdown;

use std::path::PathBuf;

use juror_base::model::Result;
use juror_core::Usd;
use juror_files::write_text;

use crate::{
    app::{
        App,
        suite::{self, Accept, Conclusion, MaxErrors, Request, SuiteReport},
    },
    cli::{
        exit::Exit,
        terminal::{self, Format},
    },
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Score each case, and hold it against its baseline
    Run(Args),
    /// Score each case, and make that its baseline
    Accept {
        #[command(flatten)]
        args: Args,
        /// Also accept cases that score 0
        #[arg(long)]
        force: bool,
    },
    /// Turn a stored sample into a case, or every sample that the filters match
    Add(Box<add::Args>),
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// A suite, as YAML
    file: PathBuf,
    /// Test this judge from the config, and not the suite's target [default: `default`, if it has none]
    #[arg(long, value_name = "JUDGE")]
    model: Option<String>,
    /// Test the application at this URL, in place of the suite's target
    #[arg(long, value_name = "URL", conflicts_with = "model")]
    url: Option<String>,
    /// Run the command that the suite names as its target. Only for a file that you trust
    #[arg(long)]
    allow_command: bool,
    /// Let the target have this variable, though it holds one of Juror's own secrets, such as a judge's key
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pass_env: Vec<String>,
    /// Only the cases with one of these tags
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    /// A budget for this run, on top of any in the config
    #[arg(long, value_name = "USD")]
    max_usd: Option<Usd>,
    /// Exit 3 if a judge or a provider fails on more cases than this: a number, or a share such as 10%.
    /// More than half always does
    #[arg(long, value_name = "N")]
    max_errors: Option<MaxErrors>,
    /// Also write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write Markdown, for a comment on a pull request
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

pub(super) async fn run(command: Command, app: &App, format: Format) -> Result<Exit> {
    let (args, accept) = match command {
        Command::Run(args) => (args, None),
        Command::Accept { args, force } => (args, Some(Accept { force })),
        Command::Add(args) => return add::run(*args, app).await,
    };
    let Args { file, model, url, allow_command, pass_env, tag, max_usd, max_errors, .. } = args;
    let run = suite::run(
        app,
        &Request { file, model, url, allow_command, pass_env, tag, max_usd, max_errors, accept },
    )
    .await?;
    // CI reads the files, so they are written even if printing fails.
    let printed = format.print(&run, SuiteReport::to_text);
    if let Some(path) = &args.junit {
        write_text(path, &junit::of(&run))?;
    }
    if let Some(path) = &args.markdown {
        write_text(path, &markdown::of(&run))?;
    }
    printed?;
    if format == Format::Json {
        terminal::note(run.headline());
        run.warnings.iter().for_each(|warning| terminal::note(format_args!("WARNING: {warning}")));
    }
    Ok(match run.conclusion() {
        Conclusion::Passed => Exit::Done,
        Conclusion::Failed => Exit::Refused,
        Conclusion::Unknown => Exit::Incomplete,
    })
}
