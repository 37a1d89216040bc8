//! Finds the judge that a large job will wait for, without decoding the job's sample. Decoding
//! needs memory that jobs for a slow judge may be holding, so a worker first sorts large jobs by
//! judge.

use std::{collections::BTreeMap, sync::Arc};

use juror_base::model::{JobState, ShallowText};
use juror_core::{Digest, Hasher, Job, JobIds};
use serde::{Deserialize, Serialize};

use super::Pipeline;

pub struct Destination {
    /// The first judge that the job's rubric asks.
    pub judge: Arc<str>,
    /// Whether a budget tells this judge's customers apart, so that they get fair shares.
    pub has_customer: bool,
    /// A digest that is equal for the jobs of one customer that ask the same judges.
    pub owner: Digest,
}

/// The fields of a job that decide its judge and its customer.
#[derive(Deserialize, Serialize)]
struct Heading {
    id: Option<ShallowText>,
    rubric: Option<ShallowText>,
    tags: Option<BTreeMap<String, Option<ShallowText>>>,
    /// This stays empty, and is only here to make the fields a valid job.
    #[serde(skip_deserializing)]
    output: String,
}

impl Pipeline {
    /// Returns `None` if the job asks no judge, or if its judge cannot be found. In that case,
    /// scoring the job reports what is wrong.
    pub async fn destination(&self, message: &[u8], state: &JobState) -> Option<Destination> {
        let job = without_sample(message)?;
        let policy = self.policy(state);
        let version = self.pick_version(&job, &mut state.clone(), policy).await.ok()?;
        let rubric = &version.rubric;
        let first = rubric.judges().next()?;
        let tags = Arc::new(job.tags);
        let route =
            self.admission.route_for(first, (rubric.name(), version.number), policy, tags).ok()?;
        let mut owner = rubric.judges().fold(Hasher::new("owner"), |all, judge| all.part(judge));
        if let Some(customer) = route.customer {
            owner = owner.part(customer.as_bytes());
        }
        Some(Destination {
            judge: route.judge.name.clone(),
            has_customer: route.customer.is_some(),
            owner: owner.finish(),
        })
    }
}

fn without_sample(message: &[u8]) -> Option<Job> {
    let message = message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message);
    let heading: Heading = serde_json::from_slice(message).ok()?;
    Job::decode(&serde_json::to_vec(&heading).ok()?, &mut JobIds::default()).ok()
}
