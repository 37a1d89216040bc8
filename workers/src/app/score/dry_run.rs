//! What a run would send, and the most that it could cost.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    io,
};

use juror_core::{Cause, CauseKind, Job, RubricRef, Usd};
use serde::Serialize;

use super::Request;
use crate::{
    app::{App, rubric::Rendered},
    catalog::{self, Catalog, Found},
    judge::{self, Judge},
    model::{Error, Result},
};

#[derive(Serialize)]
pub struct Planned {
    pub line: u64,
    pub job_id: Option<String>,
    #[serde(flatten)]
    pub rendered: Option<Rendered>,
    /// For one attempt. Null when the rubric's judge is not configured.
    pub worst_case_usd: Option<Usd>,
    pub cause: Option<Cause>,
}

struct Planner {
    catalog: Catalog,
    found: HashMap<RubricRef, Found>,
    judges: BTreeMap<String, Judge>,
}

#[derive(Default, Serialize)]
pub struct Plan {
    pub jobs: u64,
    pub failing: u64,
    pub calls: u64,
    /// With one attempt each, and nothing cached.
    pub worst_case_usd: Usd,
}

/// `show` gets each job. Nothing is called or stored.
pub async fn run(
    app: &App,
    request: &Request,
    mut show: impl FnMut(&Planned) -> io::Result<()>,
) -> Result<Plan> {
    let (catalog, chosen) = Catalog::of_files(&app.config.rubrics, request.rubric.as_deref())?;
    let catalog = catalog.with_store(app.existing_store().await?);
    if let Some(chosen) = &chosen {
        catalog.find(chosen).await?.map_err(Error::not_found)?;
    }
    let mut planner = Planner { catalog, found: HashMap::new(), judges: judge::all(&app.config)? };
    let (mut file, mut plan) = (request.open(app, chosen.as_ref())?, Plan::default());
    while let Some(line) = file.next().await? {
        let mut planned = Planned {
            line: line.number,
            job_id: None,
            rendered: None,
            worst_case_usd: None,
            cause: None,
        };
        planned.cause = match line.job {
            Ok(job) => planner.plan(&job, &mut planned).await?.err(),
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
    async fn plan(&mut self, job: &Job, planned: &mut Planned) -> Result<Result<(), Cause>> {
        planned.job_id = Some(job.id.clone());
        let reference = match catalog::reference(job) {
            Ok(reference) => reference,
            Err(cause) => return Ok(Err(cause)),
        };
        let found = match self.found.entry(reference) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => match self.catalog.find(new.key()).await? {
                Ok(found) => new.insert(found),
                Err(cause) => return Ok(Err(cause)),
            },
        };
        Ok(price(found, &self.judges, job, planned))
    }
}

fn price(
    found: &Found,
    judges: &BTreeMap<String, Judge>,
    job: &Job,
    planned: &mut Planned,
) -> Result<(), Cause> {
    let rubric = found.rubric();
    let evaluation = rubric.evaluate(job).map_err(|why| CauseKind::InvalidJob.because(why))?;
    planned.rendered = Some(Rendered::new(rubric, &evaluation));
    let worst_case = judge::worst_case(judges, rubric, &evaluation);
    planned.worst_case_usd = Some(worst_case.map_err(|why| CauseKind::NotConfigured.because(why))?);
    Ok(())
}
