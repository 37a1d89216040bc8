//! The key by which a result is found.

use juror_core::JobResult;

use crate::db::sql::Sql;

/// How much of a job's id goes into a key. The index `results_by_key` has the same number.
const JOB_ID_BYTES: usize = 64;

/// Names one result. Its id alone is unique, but is a hash, and an index on hashes has every insert
/// land on a page of its own. So the index starts with the job's id, and a lookup needs both.
#[derive(Clone, Copy)]
pub struct ResultKey<'a> {
    pub job_id: &'a str,
    pub id: &'a str,
}

impl<'a> From<&'a JobResult> for ResultKey<'a> {
    fn from(result: &'a JobResult) -> Self {
        Self { job_id: &result.job_id, id: &result.id }
    }
}

impl<'a> ResultKey<'a> {
    /// Continues a statement on `results` with the `WHERE` that picks this result.
    pub(super) fn picked_by(self, sql: Sql<'a>) -> Sql<'a> {
        sql.with(" WHERE substr(job_id, 1, 64) = ", start_of(self.job_id))
            .with(" AND id = ", self.id)
    }
}

/// The part of a job's id that goes into a key.
pub(crate) fn start_of(job_id: &str) -> &[u8] {
    &job_id.as_bytes()[..job_id.len().min(JOB_ID_BYTES)]
}
