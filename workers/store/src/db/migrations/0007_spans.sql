-- Work that is due at a time. `wait` is how long after it was last scheduled that is. While a
-- process has it, `lease` is set, and `due_at` is when another may take it over.
CREATE TABLE due_tasks (
    key BLOB NOT NULL,
    kind TEXT NOT NULL,
    wait BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    lease BIGINT,
    PRIMARY KEY (key, kind, wait)
) WITHOUT ROWID;
CREATE INDEX due_tasks_by_time ON due_tasks (due_at);
CREATE INDEX due_tasks_by_lease ON due_tasks (lease) WHERE lease IS NOT NULL;

-- A trace outlives its spans, so that a late one is known to be late. `spans` counts all that came,
-- and `start` is in nanoseconds.
CREATE TABLE traces (
    trace_id BLOB NOT NULL PRIMARY KEY,
    session BLOB,
    spans BIGINT NOT NULL,
    start BIGINT NOT NULL,
    seen_at BIGINT NOT NULL
) WITHOUT ROWID;
CREATE INDEX traces_by_session ON traces (session, start) WHERE session IS NOT NULL;
CREATE INDEX traces_by_age ON traces (seen_at);

-- `tags` has a hash of each tag, for `forget`.
CREATE TABLE spans (
    trace_id BLOB NOT NULL,
    key BLOB NOT NULL,
    start BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    received_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    tags TEXT NOT NULL,
    span TEXT NOT NULL,
    PRIMARY KEY (trace_id, key)
);
CREATE INDEX spans_by_age ON spans (received_at);
CREATE INDEX spans_by_expiry ON spans (expires_at);
-- PostgreSQL: ALTER TABLE spans SET (toast_tuple_target = 8160);

-- How many spans a result's trace or session had. One with more takes its place.
ALTER TABLE result_index ADD COLUMN revision BIGINT;
CREATE INDEX result_index_by_revision ON result_index (job_id, rubric, revision)
    WHERE revision IS NOT NULL;
