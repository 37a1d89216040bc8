//! `juror score --dry-run`: what would be sent, and the most that it could cost.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    io::{BufWriter, Write},
    sync::Arc,
};

use juror_core::{Cause, CauseKind, Job, RubricRef, Usd};
use serde::Serialize;

use super::Args;
use crate::{
    catalog::{self, Catalog, Found},
    cli::{
        exit::Exit,
        rubric::Rendered,
        terminal::{self, Format, Terminal},
    },
    config::Config,
    files::JobFile,
    judge::{self, Judge},
    model::{Error, Result, counted, harmless},
    store::Store,
};

#[derive(Serialize)]
struct Planned {
    line: u64,
    job_id: Option<String>,
    #[serde(flatten)]
    rendered: Option<Rendered>,
    /// For one attempt. Null when the rubric's judge is not configured.
    worst_case_usd: Option<Usd>,
    cause: Option<Cause>,
}

struct Planner {
    catalog: Catalog,
    found: HashMap<RubricRef, Found>,
    judges: BTreeMap<String, Judge>,
}

pub(super) async fn run(args: &Args, config: &Config, format: Format) -> Result<Exit> {
    let (catalog, chosen) = Catalog::of_files(&config.rubrics, args.rubric.as_deref())?;
    let catalog = catalog.with_store(Store::open_existing(&config.store).await?.as_ref());
    if let Some(chosen) = &chosen {
        catalog.find(chosen).await?.map_err(Error::invalid)?;
    }
    let mut planner = Planner { catalog, found: HashMap::new(), judges: judge::all(config)? };
    let mut file = JobFile::open(
        &args.file,
        chosen.as_ref().map(ToString::to_string),
        &args.reading.clone().into(),
        Arc::new(Terminal::default()),
    )?;

    let mut output = BufWriter::new(terminal::Stdout);
    let (mut jobs, mut calls, mut failing, mut total) = (0, 0, 0, Usd::ZERO);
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
        jobs += 1;
        failing += u64::from(planned.cause.is_some());
        calls += u64::from(
            planned.cause.is_none() && planned.rendered.as_ref().is_some_and(Rendered::asks),
        );
        total += planned.worst_case_usd.unwrap_or_default();
        match format {
            Format::Json => writeln!(
                output,
                "{}",
                serde_json::to_string(&planned).map_err(Error::unavailable)?
            )?,
            Format::Text => writeln!(output, "{}", harmless(&describe(&planned)))?,
        }
    }
    output.flush()?;
    let (jobs, calls) = (counted(jobs, "job"), counted(calls, "judge call"));
    terminal::note(format_args!(
        "{jobs}, {failing} that would fail, {calls}. Worst case {total}, with one \
         attempt each and nothing cached. Nothing was sent."
    ));
    Ok(if failing > 0 { Exit::Incomplete } else { Exit::Done })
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

fn describe(planned: &Planned) -> String {
    let mut text = format!("=== line {}", planned.line);
    text.extend(planned.job_id.iter().map(|id| format!(", job {id}")));
    text.extend(planned.worst_case_usd.map(|usd| format!(", at most {usd}")));
    text.extend(planned.rendered.iter().map(|rendered| format!("\n{rendered}")));
    text.extend(planned.cause.iter().map(|cause| format!("\nwould fail: {cause}")));
    text + "\n"
}
