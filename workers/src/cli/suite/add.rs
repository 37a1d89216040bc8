//! `juror suite add`.

use std::{collections::BTreeMap, io::Write, path::PathBuf};

use futures_util::TryStreamExt;
use juror_core::{
    RubricRef,
    limits::clip,
    suite::{Case, add_case},
};

use super::in_file;
use crate::{
    cli::{exit::Exit, terminal},
    config::{Config, read_text},
    files::write_text,
    model::{Error, Result},
    store::{Filter, Store},
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    job_id: String,
    /// The suite to add it to, which need not exist yet [default: print the case]
    file: Option<PathBuf>,
    /// The case's id [default: the job's]
    #[arg(long)]
    id: Option<String>,
}

pub(super) async fn run(args: Args, config: &Config) -> Result<Exit> {
    let none = || {
        Error::invalid(format!(
            "{} has no scored sample for the job `{}`",
            config.store, args.job_id
        ))
    };
    let store = Store::open_existing(&config.store).await?.ok_or_else(none)?;
    let filter =
        Filter { job_id: Some(args.job_id.clone()), with_samples: true, ..Filter::default() };
    let mut results: Vec<_> = store.records.list(filter).try_collect().await?;
    results.retain(|(result, job)| job.is_some() && result.rubric.version.is_some());
    let (latest, job) = results.last().ok_or_else(none)?;
    let of_sample =
        results.iter().map(|(result, _)| result).filter(|result| result.sample == latest.sample);

    // A rubric that has only drafts is named with the version that scored last.
    let used =
        of_sample.clone().filter_map(|it| Some((it.rubric.name.clone()?, it.rubric.version)));
    let mut rubrics = Vec::new();
    for (name, version) in used.collect::<BTreeMap<_, _>>() {
        for version in [None, version] {
            let reference = RubricRef { name: name.clone(), version };
            if let Some(stored) = store.rubrics.find(&reference).await? {
                rubrics.push((reference.to_string(), stored.rubric));
                break;
            }
        }
    }
    let scores = of_sample.filter_map(|it| {
        Some(format!(" {} gave {}: {}", it.rubric, it.score?, clip(it.reason.as_ref()?, 200)))
    });
    let description = format!("From the job {}.{}", args.job_id, scores.collect::<String>());
    let (id, job) = (args.id.as_ref().unwrap_or(&args.job_id), job.as_ref().ok_or_else(none)?);
    let names = rubrics.iter().map(|(name, _)| name.clone()).collect();
    let case = Case::of_job(id, job, names, description).map_err(Error::invalid)?;
    for (name, rubric) in rubrics {
        let unfit =
            |why| Error::invalid(format!("a case cannot hold all that `{name}` reads: {why}"));
        rubric.evaluate(&case.job("A reply.")).map_err(unfit)?;
    }

    let Some(path) = &args.file else {
        terminal::Stdout.write_all(add_case("", &case).map_err(Error::invalid)?.as_bytes())?;
        return Ok(Exit::Done);
    };
    let source = if path.exists() { read_text(path)? } else { String::new() };
    write_text(path, &add_case(&source, &case).map_err(in_file(path))?)?;
    terminal::note(format_args!(
        "Added `{id}` to {}. It holds a customer's text, so read it before you commit it.",
        path.display()
    ));
    Ok(Exit::Done)
}
