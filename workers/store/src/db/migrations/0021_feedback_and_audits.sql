-- Scores from outside, such as a user's thumbs. `id` is a job's, a trace's or a session's. The two
-- `trace_tag` columns have the key that a tag `trace_id` with that value has: in `result_tags`, and
-- in a result's facts. `score` is a number as a slice spells it, and `reason` is a JSON string.
CREATE TABLE outside_scores (
    id BLOB NOT NULL,
    name TEXT NOT NULL,
    trace_tag BIGINT NOT NULL,
    trace_tag_in_facts BLOB NOT NULL,
    score TEXT NOT NULL,
    reason TEXT,
    received_at BIGINT NOT NULL,
    PRIMARY KEY (id, name)
);
CREATE INDEX outside_scores_by_name ON outside_scores (name, received_at);
CREATE INDEX outside_scores_by_trace ON outside_scores (trace_tag_in_facts, name);
CREATE INDEX outside_scores_by_age ON outside_scores (received_at);

-- Jobs that are judged if one of the `wanted` outside scores comes for them in time. `due_at` is
-- set once one has come. `job_keys` has the id, the session and the tags as JSON, for `forget`.
CREATE TABLE held_jobs (
    job_id BLOB NOT NULL,
    rubric TEXT NOT NULL,
    variant BLOB NOT NULL,
    trace_id BLOB,
    session BLOB,
    wanted TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    due_at BIGINT,
    job_keys TEXT NOT NULL,
    state TEXT NOT NULL,
    job TEXT NOT NULL,
    PRIMARY KEY (job_id, rubric, variant)
);
CREATE INDEX held_jobs_by_trace ON held_jobs (trace_id) WHERE trace_id IS NOT NULL;
CREATE INDEX held_jobs_by_session ON held_jobs (session) WHERE session IS NOT NULL;
CREATE INDEX held_jobs_by_expiry ON held_jobs (expires_at, bytes);
CREATE INDEX held_jobs_that_are_due ON held_jobs (due_at) WHERE due_at IS NOT NULL;

-- A result's group now tells whether it was escalated and what its audit gave, so those results are
-- indexed again.
INSERT INTO index_changes (seq)
SELECT seq FROM result_index WHERE (
    SELECT result LIKE '%"escalated":true%' OR result LIKE '%"audit_agreed":%'
    FROM results WHERE results.seq = result_index.seq
);
