//! Calls that go in a provider's batch, and the jobs that wait for them. Changes are made under the
//! ledger's lock, so a call's row and its hold always agree, and no job misses its call's end.
//!
//! A `judge` in this module is a batch key, which is equal in the processes that can share batches.

mod calls;
mod changes;
mod erasing;
mod gathering;
mod parked;
mod replacing;

use std::collections::BTreeMap;

use juror_core::Job;
use serde::{Deserialize, Serialize};

pub use self::{
    calls::{CallEnd, CallOutcome, Joined, NewCall, OpenCall, Terms},
    gathering::{Batch, BatchLimits, Stage, Step},
    parked::{ParkedJob, Waiting},
};
use super::{Database, Ledger, group_commit::GroupCommit};

/// The `batch` column of a call that is in no batch yet. A batch's id is above zero.
const UNSENT: i64 = 0;
/// The `batch` column of a call that has ended.
const ENDED: i64 = -1;

#[derive(Clone)]
pub struct Batches {
    database: Database,
    ledger: Ledger,
    joins: GroupCommit<NewCall, Joined>,
    parks: GroupCommit<ParkedJob, ()>,
}

/// What identifies the job behind a call or a parked job, so that `forget` and newer revisions can
/// find it. It is stored in the `whose` columns.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selector {
    pub(super) job_id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) session: Option<String>,
    pub(super) tags: BTreeMap<String, String>,
    /// For a parked job, the keys of the verdicts that it has so far, in hexadecimal.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    verdicts: Vec<String>,
}

impl From<&Job> for Selector {
    fn from(job: &Job) -> Self {
        Self {
            job_id: job.id.clone(),
            session: job.session.clone(),
            tags: job.tags.clone(),
            verdicts: Vec::new(),
        }
    }
}

impl Batches {
    pub(super) fn new(database: Database, ledger: Ledger) -> Self {
        let join_database = database.clone();
        let join_ledger = ledger.clone();
        let park_database = database.clone();
        Self {
            joins: GroupCommit::spawn(move |calls| {
                calls::join(join_database.clone(), join_ledger.clone(), calls)
            }),
            parks: GroupCommit::spawn(move |jobs| parked::park(park_database.clone(), jobs)),
            database,
            ledger,
        }
    }
}
