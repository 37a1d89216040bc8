//! Shows what `juror score` would send, and the most that it could cost.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    io,
};

use juror_base::model::Result;
use juror_core::{Cause, CauseKind, Job, RubricRef, Usd, tags::NO_REPLY_TAG};
use juror_engine::{
    catalog::{self, Catalog, Found, LookupError},
    judge::{self, Judge},
    run::Run,
};
use serde::Serialize;

use super::{Request, chosen_rubric};
use crate::app::{App, rubric::Rendered};

/// What would happen to one line of the file.
#[derive(Default, Serialize)]
pub struct Planned {
    pub line: u64,
    pub job_id: Option<String>,
    #[serde(flatten)]
    pub rendered: Option<Rendered>,
    /// The most that one attempt can cost. It is null if the job would fail before any call.
    pub worst_case_usd: Option<Usd>,
    /// Why the job would fail.
    pub cause: Option<Cause>,
    /// Why the user got no reply, so that no judge would be asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_reply: Option<String>,
}

struct Planner {
    catalog: Catalog,
    /// The rubrics that earlier lines have named, so that each is looked up only once.
    found: HashMap<RubricRef, Found>,
    judges: BTreeMap<String, Judge>,
}

/// The totals for the whole file.
#[derive(Default, Serialize)]
pub struct Plan {
    pub jobs: u64,
    pub failing: u64,
    pub calls: u64,
    /// The most that the file can cost, with one attempt for each job and nothing cached.
    pub worst_case_usd: Usd,
}

/// Passes the plan for each line to `show`. No judge is called, and nothing is stored.
pub async fn run(
    app: &App,
    request: &Request,
    mut show: impl FnMut(&Planned) -> io::Result<()>,
) -> Result<Plan> {
    let (catalog, chosen) = Catalog::of_files(&app.config.rubrics, request.rubric.as_deref())?;
    let catalog = catalog.with_store(app.existing_store().await?);
    let rubric = chosen_rubric(&catalog, chosen.as_ref()).await?;
    let mut planner = Planner { catalog, found: HashMap::new(), judges: app.judges().await? };
    let mut file = request.open(app, chosen.as_ref())?;
    file.pass_over_unfit_for(rubric);
    let mut plan = Plan::default();
    while let Some(line) = file.next().await? {
        let mut planned = Planned { line: line.number, ..Planned::default() };
        planned.cause = match line.job {
            Ok(job) => planner.plan(&job, &mut planned).await?,
            Err(invalid) => Some(CauseKind::InvalidJob.because(invalid)),
        };
        plan.jobs += 1;
        plan.failing += u64::from(planned.cause.is_some());
        plan.calls += u64::from(
            planned.cause.is_none() && planned.rendered.as_ref().is_some_and(Rendered::asks),
        );
        plan.worst_case_usd += planned.worst_case_usd.unwrap_or_default();
        show(&planned)?;
    }
    Ok(plan)
}

impl Planner {
    /// Fills in `planned`, and returns the cause with which the job would fail, if it would.
    async fn plan(&mut self, job: &Job, planned: &mut Planned) -> Result<Option<Cause>> {
        planned.job_id = Some(job.id.clone());
        let reference = match catalog::reference(job) {
            Ok(reference) => reference,
            Err(cause) => return Ok(Some(cause)),
        };
        let found = match self.found.entry(reference) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => match self.catalog.find(new.key()).await {
                Ok(found) => new.insert(found),
                Err(LookupError::Unknown(cause)) => return Ok(Some(cause)),
                Err(LookupError::Store(error)) => return Err(error.into()),
            },
        };
        let cause = price(found, &self.judges, job, planned).err();
        if let Some(most) = planned.worst_case_usd.as_mut().filter(|_| planned.no_reply.is_none()) {
            let followers = self.catalog.followers().await?;
            *most += Run::estimate_following(&self.judges, &followers, found.rubric(), job);
        }
        Ok(cause)
    }
}

/// Adds the job's prompts and its worst case to `planned`.
fn price(
    found: &Found,
    judges: &BTreeMap<String, Judge>,
    job: &Job,
    planned: &mut Planned,
) -> Result<(), Cause> {
    if let Some(why) = job.tags.get(NO_REPLY_TAG) {
        planned.no_reply = Some(why.clone());
        planned.worst_case_usd = Some(Usd::default());
        return Ok(());
    }
    let rubric = found.rubric();
    let evaluation = rubric.evaluate(job).map_err(|why| CauseKind::InvalidJob.because(why))?;
    planned.rendered =
        Some(Rendered::new(|name| judges.get(name).map(|it| it.config.api), rubric, &evaluation));
    let worst_case = judge::worst_case(judges, rubric, &evaluation);
    planned.worst_case_usd = Some(worst_case.map_err(|why| CauseKind::NotConfigured.because(why))?);
    Ok(())
}
