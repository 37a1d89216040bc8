//! Regression tests for an application or a model. A suite is a file of cases. Each case's reply is
//! scored, and the score is compared with the baseline that `juror suite accept` last saved.

mod add;
mod errors;
mod plan;
mod report;
mod running;
mod target;

use std::path::{Path, PathBuf};

use juror_base::{
    config::{OwnSecrets, read_text, read_text_within},
    model::{Error, Result},
};
use juror_core::{
    Usd,
    suite::{Baselines, CaseStatus, Suite, Target},
};
use juror_files::write_text;

use self::target::Application;
pub use self::{
    add::{Added, NEW_SUITE, add_job, add_matches, has_job},
    errors::MaxErrors,
    report::{CaseReport, Conclusion, SuiteReport},
};
use super::App;

/// The largest file of baselines. It has the start of each reply, so it can be larger than its
/// suite.
const BASELINES_BYTES: usize = 64 << 20;

pub struct Request {
    pub file: PathBuf,
    /// A judge from the config, to test in place of the suite's target.
    pub model: Option<String>,
    /// The URL of an application to test in place of the suite's target.
    pub url: Option<String>,
    /// Whether a target that is a command may be run.
    pub allow_command: bool,
    /// Variables that the target may have although they hold one of Juror's own secrets.
    pub pass_env: Vec<String>,
    /// If this is not empty, only the cases with one of these tags are run.
    pub tag: Vec<String>,
    pub max_usd: Option<Usd>,
    pub max_errors: Option<MaxErrors>,
    /// If this is set, the scores become the baselines.
    pub accept: Option<Accept>,
}

#[derive(Clone, Copy)]
pub struct Accept {
    /// Whether to accept a score of 0 too, although nothing can regress from it.
    pub force: bool,
}

impl Request {
    fn model(&self) -> &str {
        self.model.as_deref().unwrap_or("default")
    }
}

pub async fn run(app: &App, request: &Request) -> Result<SuiteReport> {
    let source = read_text(&request.file)?;
    let suite = Suite::from_yaml(&source).map_err(in_file(&request.file))?;
    let target = Target::of_suite(&source).map_err(in_file(&request.file))?;
    let application = Application::choose(target, request, &OwnSecrets::of(&app.config))?;
    let path = request.file.with_extension("baseline.json");
    let mut baselines = match path.exists() {
        true => Baselines::from_json(&read_text_within(&path, BASELINES_BYTES)?)
            .map_err(in_file(&path))?,
        false => Baselines::default(),
    };
    baselines.cases.retain(|id, _| suite.cases.iter().any(|known| known.case.id == *id));
    let name = suite.name.clone().unwrap_or_else(|| request.file.display().to_string());

    // A reply that is about to become the baseline is compared with no older one, and so ties.
    let against = if request.accept.is_some() { &Baselines::default() } else { &baselines };
    let scored = running::score(suite, application, against, request, app).await?;
    let mut run = SuiteReport::new(name, scored, &baselines, request.max_errors);
    if let Some(Accept { force }) = request.accept.filter(|_| run.can_be_accepted()) {
        accept_into(&mut baselines, &mut run, force);
        write_text(&path, &baselines.to_json())?;
    }
    Ok(run)
}

/// Makes each case's score its baseline. A case with no score keeps the baseline that it had, and
/// so does a case that has newly scored 0, unless `force` is set.
fn accept_into(baselines: &mut Baselines, run: &mut SuiteReport, force: bool) {
    for case in &mut run.cases {
        let was_zero =
            case.status == CaseStatus::Pass && case.baseline.is_some_and(|score| score.0 == 0.0);
        let now = case.now.clone().filter(|now| now.score.0 > 0.0 || force || was_zero);
        case.accepted = Some(now.is_some());
        baselines.cases.extend(now.map(|now| (case.id.clone(), now)));
    }
}

/// Returns a function for `map_err` that puts the file's path in front of a message.
fn in_file(path: &Path) -> impl Fn(String) -> Error {
    move |why| Error::invalid(format!("{}: {why}", path.display()))
}
