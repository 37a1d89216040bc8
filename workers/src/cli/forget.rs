//! `juror forget`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::audit::{Why, known_store};
use crate::{
    cli::{exit::Exit, flags::pair, terminal::Format},
    config::Config,
    model::{Result, counted},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The jobs to forget
    #[arg(required_unless_present = "tag", conflicts_with = "tag")]
    job_ids: Vec<String>,
    /// Forget every job with all of these tags
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    tag: Vec<(String, String)>,
    #[command(flatten)]
    why: Why,
}

pub(super) async fn run(
    Args { job_ids, tag, why }: Args,
    config: Config,
    format: Format,
) -> Result<Exit> {
    let (store, ids) = (known_store(&config).await?, BTreeSet::from_iter(job_ids));
    let matches = |job_id: &str, tags: &BTreeMap<String, String>| match tag.is_empty() {
        true => ids.contains(job_id),
        false => tag.iter().all(|(name, value)| tags.get(name) == Some(value)),
    };
    // The trail must not keep what was to be forgotten.
    let what = if tag.is_empty() { "by id" } else { "by tag" };
    let forgotten = store.erasure.forget(matches, what, &why.author()).await?;
    let (results, verdicts) = (forgotten.results, forgotten.verdicts_without_results);
    format.print(&json!({"forgotten": results, "verdicts_without_results": verdicts}), |_| {
        format!(
            "Forgot {}, with their samples and cached verdicts, and {} of suites and other runs that store no result.",
            counted(results, "result"),
            counted(verdicts, "verdict")
        )
    })?;
    Ok(if results == 0 { Exit::Refused } else { Exit::Done })
}
