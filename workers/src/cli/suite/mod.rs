//! `juror suite`: the regression gate.

mod add;
mod errors;
mod junit;
mod markdown;
mod plan;
mod report;
mod running;

use std::path::{Path, PathBuf};

use juror_core::{
    Usd,
    suite::{Baselines, CaseStatus, Suite},
};

use self::{errors::MaxErrors, report::Run};
use crate::{
    cli::{
        exit::Exit,
        terminal::{self, Format},
    },
    config::{Config, read_text, read_text_within},
    files::write_text,
    model::{Error, Result},
};

/// A baseline keeps the start of each reply, so the file can be larger than its suite.
const BASELINES_BYTES: usize = 64 << 20;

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
    /// Turn a stored sample into a case
    Add(add::Args),
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// A suite, as YAML
    file: PathBuf,
    /// The model under test: a judge from the config
    #[arg(long, value_name = "JUDGE", default_value = "default")]
    model: String,
    /// Only the cases with one of these tags
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    /// A budget for this run, on top of any in the config
    #[arg(long, value_name = "USD")]
    max_usd: Option<Usd>,
    /// Exit 3 if more cases than this cannot be scored: a number, or a share such as 10%.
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

pub(super) async fn run(command: Command, config: Config, format: Format) -> Result<Exit> {
    let (args, accept) = match command {
        Command::Run(args) => (args, None),
        Command::Accept { args, force } => (args, Some(force)),
        Command::Add(args) => return add::run(args, &config).await,
    };
    let suite = Suite::from_yaml(&read_text(&args.file)?).map_err(in_file(&args.file))?;
    let path = args.file.with_extension("baseline.json");
    let mut baselines = match path.exists() {
        true => Baselines::from_json(&read_text_within(&path, BASELINES_BYTES)?)
            .map_err(in_file(&path))?,
        false => Baselines::default(),
    };
    baselines.cases.retain(|id, _| suite.cases.iter().any(|known| known.case.id == *id));
    let name = suite.name.clone().unwrap_or_else(|| args.file.display().to_string());

    let scored = running::score(suite, &args, config).await?;
    let mut run = Run::new(name, scored, &baselines, args.max_errors);
    if let Some(force) = accept.filter(|_| run.shows_something()) {
        accept_into(&mut baselines, &mut run, force);
        write_text(&path, &baselines.to_json())?;
    }
    let printed = format.print(&run, Run::to_text);
    for (path, render) in
        [(&args.junit, junit::of as fn(&Run) -> String), (&args.markdown, markdown::of)]
    {
        path.iter().try_for_each(|path| write_text(path, &render(&run)))?;
    }
    printed?;
    if format == Format::Json {
        terminal::note(run.headline());
        run.warnings.iter().for_each(|warning| terminal::note(format_args!("WARNING: {warning}")));
    }
    Ok(run.exit())
}

/// A case that is not accepted keeps the baseline that it had.
fn accept_into(baselines: &mut Baselines, run: &mut Run, force: bool) {
    for case in &mut run.cases {
        let was_zero =
            case.status == CaseStatus::Pass && case.baseline.is_some_and(|score| score.0 == 0.0);
        let now = case.now.clone().filter(|now| now.score.0 > 0.0 || force || was_zero);
        case.accepted = Some(now.is_some());
        baselines.cases.extend(now.map(|now| (case.id.clone(), now)));
    }
}

fn in_file(path: &Path) -> impl Fn(String) -> Error {
    move |why| Error::invalid(format!("{}: {why}", path.display()))
}
