//! The regression gate: scores a suite's cases, and holds them against their baselines.

mod add;
mod errors;
mod plan;
mod report;
mod running;
mod target;

use std::path::{Path, PathBuf};

use juror_core::{
    Usd,
    suite::{Baselines, CaseStatus, Suite, Target},
};

use self::target::Application;
pub use self::{
    add::{add, case_of},
    errors::MaxErrors,
    report::{CaseReport, Conclusion, Run},
};
use super::App;
use crate::{
    config::{read_text, read_text_within},
    files::write_text,
    model::{Error, Result},
};

/// A baseline keeps the start of each reply, so the file can be larger than its suite.
const BASELINES_BYTES: usize = 64 << 20;

pub struct Request {
    pub file: PathBuf,
    /// A judge from the config, to test in place of the suite's target.
    pub model: Option<String>,
    /// In place of the suite's target.
    pub url: Option<String>,
    pub allow_command: bool,
    /// Only the cases with one of these tags, if there are any.
    pub tag: Vec<String>,
    pub max_usd: Option<Usd>,
    pub max_errors: Option<MaxErrors>,
    /// Makes the scores the baselines. With `true`, those of 0 too.
    pub accept: Option<bool>,
}

impl Request {
    fn model(&self) -> &str {
        self.model.as_deref().unwrap_or("default")
    }
}

pub async fn run(app: &App, request: &Request) -> Result<Run> {
    let source = read_text(&request.file)?;
    let suite = Suite::from_yaml(&source).map_err(in_file(&request.file))?;
    let target = Target::of_suite(&source).map_err(in_file(&request.file))?;
    let application = Application::choose(target, request)?;
    let path = request.file.with_extension("baseline.json");
    let mut baselines = match path.exists() {
        true => Baselines::from_json(&read_text_within(&path, BASELINES_BYTES)?)
            .map_err(in_file(&path))?,
        false => Baselines::default(),
    };
    baselines.cases.retain(|id, _| suite.cases.iter().any(|known| known.case.id == *id));
    let name = suite.name.clone().unwrap_or_else(|| request.file.display().to_string());

    // A reply that becomes the baseline ties with itself.
    let against = if request.accept.is_some() { &Baselines::default() } else { &baselines };
    let scored = running::score(suite, application, against, request, app).await?;
    let mut run = Run::new(name, scored, &baselines, request.max_errors);
    if let Some(force) = request.accept.filter(|_| run.shows_something()) {
        accept_into(&mut baselines, &mut run, force);
        write_text(&path, &baselines.to_json())?;
    }
    Ok(run)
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
