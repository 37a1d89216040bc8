//! What `juror doctor` asks each judge.

use std::path::Path;

use juror_base::{
    config::{Api, JudgeConfig},
    model::{Error, Result},
};
use juror_core::{Job, JobIds, Rubric};
use juror_engine::catalog::Catalog;

const SAMPLE: &str = r#"{"input": "Say hello", "output": "Hello", "expected": "Hi"}"#;

pub(super) struct Trial {
    pub(super) rubric: Rubric,
    pub(super) job: Job,
}

/// Makes a tiny question. A judge's name or its model tells whether it gives embeddings.
pub(super) fn of(name: &str, judge: &JudgeConfig, rubrics: &Path) -> Result<Trial> {
    let job = Job::decode(SAMPLE.as_bytes(), &mut JobIds::default()).map_err(Error::invalid)?;
    let asks = if judge.api == Api::Http {
        if let Some(own) = for_a_service(name, rubrics, &job) {
            return Ok(own);
        }
        format!("category: continuous, scale: [-1000000, 1000000], judge: '{name}'")
    } else if name == "embeddings" || judge.model.contains("embed") {
        format!("evaluators: [cosine-similarity], embedder: '{name}'")
    } else {
        format!(
            "category: binary, judge: '{name}', prompt: 'Score 1 for a greeting: {{{{ output }}}}'"
        )
    };
    let rubric = Rubric::from_yaml(&format!("{{name: doctor, {asks}}}")).map_err(Error::invalid)?;
    Ok(Trial { rubric, job })
}

/// Only a service's own rubric knows what it answers with, and its example what it needs of a job.
fn for_a_service(name: &str, rubrics: &Path, sample: &Job) -> Option<Trial> {
    let files = Catalog::of_files(rubrics, None).ok()?.0.written();
    let is_its_own =
        |rubric: &Rubric| rubric.needs_a_service() && rubric.judges().any(|it| it == name);
    let own = files.into_iter().map(|file| file.rubric).find(|rubric| is_its_own(rubric))?;
    let example = own.examples().find_map(|(_, job)| job.ok());
    let rubric = own.with_one_juror(name, false).ok()?;
    Some(Trial { rubric, job: example.unwrap_or_else(|| sample.clone()) })
}
