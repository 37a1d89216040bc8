//! Finds a job's results while the index is being filled after an upgrade. A reader waits for the
//! backlog, but a worker or an intake must not, so these go by the key of `results`.

use juror_base::model::ResultView;

use crate::{
    Result,
    db::{
        session::Session,
        sql::{MOST_KEYS, Sql},
    },
    results::key::start_of,
};

/// Selects from `results` only if there is a backlog. Continue it with a comparison to the
/// [`start_of`] a job's id.
pub(crate) const DURING_A_BACKLOG: &str =
    " FROM results WHERE EXISTS (SELECT 1 FROM index_backlog) AND substr(job_id, 1, 64)";

/// Reads the results of these jobs that meet `condition`. It gives none once the index is whole.
pub(crate) async fn results_of(
    session: &mut Session,
    job_ids: &[&str],
    condition: &'static str,
) -> Result<Vec<ResultView>> {
    let mut results = Vec::new();
    for some in job_ids.chunks(MOST_KEYS) {
        let sql = Sql::new("SELECT result").then(DURING_A_BACKLOG).among(some, |id| start_of(id));
        let sql = sql.then(" AND job_id").among(some, |id| id.as_bytes()).then(condition);
        let rows: Vec<(String,)> = session.rows(sql).await?;
        results.extend(rows.iter().filter_map(|(json,)| ResultView::parse(json.as_bytes()).ok()));
    }
    Ok(results)
}
