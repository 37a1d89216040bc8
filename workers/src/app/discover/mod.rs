//! Has a judge read stored samples and draft a categorical rubric from them: the kinds of a rubric's
//! failures, or the topics of what users ask.
//!
//! The judge lists the kinds in each of a few batches of samples, and then merges those lists.

mod drafting;
mod file;
mod material;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use jiff::Timestamp;
use juror_analysis::{OTHER, ResultSource, report::Report};
use juror_base::model::{Error, JobState, Origin, Result, counted};
use juror_core::{
    Cause, CauseKind, DraftedKind, Follows, Job, Rubric, RubricRef, Score, Usd, limits::NAME_RULE,
};
use juror_engine::{
    catalog::{Catalog, Version},
    run::{Run, Scoring},
};
use serde::Serialize;

use super::{App, analyses, offline};

pub struct Request {
    pub subject: Subject,
    /// The name of the draft, if not the usual one.
    pub name: Option<String>,
    pub since: Option<Timestamp>,
    /// The most samples for the judge to read.
    pub samples: usize,
    /// The judge that drafts. The default is the followed rubric's strongest, or `default`.
    pub writer: Option<String>,
    pub max_usd: Option<Usd>,
    pub dry_run: bool,
    /// The file to write, if not one in `drafts` in the rubrics folder.
    pub output: Option<PathBuf>,
}

pub enum Subject {
    /// The scores of `rubric` up to `max_score`, which is the middle of its scale by default.
    Failures { rubric: RubricRef, max_score: Option<f64> },
    /// The requests in the samples of one rubric, or of all.
    Topics { rubric: Option<RubricRef> },
}

/// What is drafted, once the request has been checked against the store.
struct Plan<'a> {
    name: String,
    /// For kinds of failure, the rubric that gave the low scores, and which those are.
    leader: Option<(&'a Rubric, Follows)>,
    /// The version that the draft is to succeed, whose names it keeps where they still fit.
    earlier: Option<&'a Rubric>,
}

/// The report of `juror discover`.
#[derive(Default, Serialize)]
pub struct Discovered {
    pub name: String,
    /// How many samples the judge reads.
    pub samples: usize,
    pub worst_case_usd: Usd,
    pub spent_usd: Usd,
    /// The stored version. It is null after a dry run, as `file` is.
    pub version: Option<u32>,
    pub file: Option<PathBuf>,
    pub kinds: Vec<DraftedKind>,
    #[serde(skip)]
    next_steps: String,
}

pub async fn run(app: &App, request: Request) -> Result<Discovered> {
    let source = analyses::source(app, Default::default()).await?;
    let plan = Plan::of(&request, &source)?;
    let read_at = Timestamp::now();
    let material = Box::pin(material::read(app, &request, &plan, &source)).await?;

    // State the worst case before anything is spent.
    let drafter = drafting::rubric(&plan, request.writer.as_deref())?;
    let readings = drafting::readings(&plan, &material);
    let judges = app.judges().await?;
    let mut discovered =
        Discovered { name: plan.name.clone(), samples: material.len(), ..Discovered::default() };
    let largest_merge = drafting::largest_merge(&plan, readings.len());
    for job in readings.iter().chain(&largest_merge) {
        discovered.worst_case_usd += Run::estimate(&judges, &drafter, job)?;
    }
    app.note(format_args!(
        "{} to read, for at most {} with one attempt at each call.",
        counted(material.len() as u64, "sample"),
        discovered.worst_case_usd
    ));
    if request.dry_run {
        return Ok(discovered);
    }

    let origin = Origin::Test { afresh: None };
    let run =
        offline::start_run(app, Catalog::empty(), &[&drafter], origin, request.max_usd).await?;
    offline::apply_retention(app, &run).await?;
    let drafter = Arc::new(Version { number: 0, rubric: drafter.into() });
    let mut lists = ask(&run, &drafter, readings, read_at, &mut discovered.spent_usd).await?;
    if lists.len() > 1 {
        let merge = vec![drafting::merge(&plan, &lists)];
        lists = ask(&run, &drafter, merge, read_at, &mut discovered.spent_usd).await?;
    }
    discovered.kinds = file::usable_kinds(lists.concat(), &material, &plan, app)?;

    // The draft is stored as well as written, so that a backfill can name it at once.
    let text = file::text(&plan, &discovered.kinds, request.writer.as_deref());
    let rubric = Rubric::from_yaml(&text).map_err(Error::invalid)?;
    let version = app.store().await?.rubrics.keep_draft(&rubric, &text).await?;
    let path = match request.output {
        Some(path) => path,
        None => unused_path(&app.config.rubrics, &plan.name, version, &text)?,
    };
    juror_files::write_text(&path, &text)?;
    discovered.next_steps = next_steps(&plan, &path);
    Ok(Discovered { version: Some(version), file: Some(path), ..discovered })
}

impl<'a> Plan<'a> {
    fn of(request: &Request, source: &'a ResultSource) -> Result<Self> {
        let (usual_name, leader) = match &request.subject {
            Subject::Topics { rubric } => {
                rubric.iter().try_for_each(|rubric| source.current(rubric).map(drop))?;
                ("topics".to_owned(), None)
            }
            Subject::Failures { rubric, .. } => {
                (format!("{}_failures", rubric.name), Some(source.current(rubric)?))
            }
        };
        let name = request.name.clone().unwrap_or(usual_name);
        if !juror_core::limits::is_name(&name) {
            return Err(Error::invalid(format!(
                "`{name}` cannot name a rubric; pass --name, and {NAME_RULE}"
            )));
        }
        let earlier = source.current(&RubricRef { name: name.clone(), version: None }).ok();
        if earlier.is_some_and(Rubric::has_scores) {
            return Err(Error::conflict(format!(
                "`{name}` is a rubric that gives scores; pass --name"
            )));
        }

        let (Some(leader), Subject::Failures { max_score, .. }) = (leader, &request.subject) else {
            return Ok(Self { name, leader: None, earlier });
        };
        let kept = earlier.and_then(|earlier| earlier.follows()?.max_score);
        let kept = kept.filter(|most| (leader.scale().min..leader.scale().max).contains(most));
        let mut follows =
            Follows { rubric: leader.name().to_owned(), max_score: max_score.map(Score).or(kept) };
        follows.check(Some(leader)).map_err(Error::invalid)?;
        follows.max_score = Some(Score(follows.highest_failure(leader.scale())));
        Ok(Self { name, leader: Some((leader, follows)), earlier })
    }
}

/// Returns the judge's list for each job. One that it fails on is left out, unless it fails on all.
async fn ask(
    run: &Run,
    drafter: &Arc<Version>,
    jobs: Vec<Job>,
    read_at: Timestamp,
    spent: &mut Usd,
) -> Result<Vec<Vec<DraftedKind>>> {
    let work = Scoring::each(jobs, drafter, || JobState::quoting_samples(read_at));
    let (results, summary) = run.collect(work).await;
    *spent += summary.spent;
    let is_forgotten = |cause: &Cause| cause.kind == CauseKind::NotApplicable;
    if results.iter().any(|result| result.cause.as_ref().is_some_and(is_forgotten)) {
        return Err(Error::unavailable(format!(
            "nothing is drafted, after {spent}: `juror forget` has run since the samples were read. Run it again"
        )));
    }
    let read = |reason: &String| serde_json::from_str(reason).ok();
    let lists = Vec::from_iter(results.iter().filter_map(|result| read(result.reason.as_ref()?)));
    let failure =
        results.iter().find_map(|result| result.cause.as_ref().filter(|_| lists.is_empty()));
    match summary.why_incomplete().or(failure.map(ToString::to_string)) {
        None => Ok(lists),
        Some(why) => Err(Error::unavailable(format!(
            "nothing is drafted, after {spent}: {why}. Run it again to go on; no list is paid for twice"
        ))),
    }
}

/// Chooses a file that holds nobody's edits. A file in the rubrics folder itself would be in use, and
/// paid for, before anyone had read it.
fn unused_path(rubrics: &Path, name: &str, version: u32, text: &str) -> Result<PathBuf> {
    let folder = rubrics.join("drafts");
    std::fs::create_dir_all(&folder).map_err(|it| Error::invalid(it).context(folder.display()))?;
    let numbered = (version..).map(|number| format!("{name}.v{number}.yaml"));
    let names = [format!("{name}.yaml")].into_iter().chain(numbered);
    let is_free = |path: &PathBuf| {
        !path.exists() || std::fs::read(path).is_ok_and(|it| it == text.as_bytes())
    };
    Ok(names.map(|name| folder.join(name)).find(is_free).expect("the numbers never end"))
}

fn next_steps(plan: &Plan<'_>, path: &Path) -> String {
    let (name, path) = (&plan.name, path.display());
    let promote = match plan.earlier {
        Some(_) => format!(", and `juror rollout promote {name}@N`,"),
        None => String::new(),
    };
    match &plan.leader {
        Some((leader, _)) => format!(
            "Read and edit {path}. After `juror rubric publish {path}`{promote} it sorts each new failure.\n\
             With the version that this prints, `juror backfill {name}@N --max-usd USD` sorts the stored ones, and `juror failures {}` shows them.",
            leader.name()
        ),
        None => format!(
            "Read and edit {path}. After `juror rubric publish {path}`{promote} add it to a rule's `rubrics`.\n\
             With the version that this prints, `juror backfill {name}@N --from RUBRIC --max-usd USD` sorts stored samples, and \
             `juror summary --by category:{name}` shows each topic."
        ),
    }
}

impl Discovered {
    pub fn to_report(&self) -> Report {
        let Some(version) = self.version else {
            return Report::new("Nothing was spent or drafted.");
        };
        let mut report =
            Report::new(format!("Drafted {}@{version}, for {}", self.name, self.spent_usd));
        let kinds = self.kinds.iter().filter(|kind| kind.name != OTHER);
        report.table(
            &["Label", "Description"],
            kinds.map(|it| [it.name.clone(), it.description.clone()]),
        );
        report.text(format!("\n{}", self.next_steps));
        report
    }
}
