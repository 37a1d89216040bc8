-- What an ordinary call asks, and the member that makes it, so that no other member asks the same.
ALTER TABLE holds ADD COLUMN content_hash BLOB;
ALTER TABLE holds ADD COLUMN member BIGINT;
CREATE INDEX holds_by_content ON holds (content_hash) WHERE content_hash IS NOT NULL;

-- A call that goes in a batch. Its row and its hold are made together, and its hold is settled when
-- it gets its `outcome`. `batch` is 0 before it has one, and -1 once it has ended. `whose` has its
-- job's id and tags for `forget`, and is null once that job is forgotten.
CREATE TABLE batch_calls (
    key BLOB NOT NULL PRIMARY KEY,
    judge TEXT NOT NULL,
    batch BIGINT NOT NULL,
    hold BIGINT NOT NULL,
    since BIGINT NOT NULL,
    deadline BIGINT,
    bytes BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    terms TEXT NOT NULL,
    whose TEXT,
    outcome TEXT
);
CREATE INDEX batch_calls_by_batch ON batch_calls (judge, batch, since);

-- Apart from the calls, which are written several times.
CREATE TABLE batch_bodies (
    hold BIGINT PRIMARY KEY,
    body TEXT NOT NULL
);

-- A row goes once the provider's copies are deleted. `stage` is JSON.
CREATE TABLE batches (
    id BIGINT PRIMARY KEY,
    judge TEXT NOT NULL,
    made_at BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    stage TEXT NOT NULL
);

-- A job from the queue that waits for a call in a batch. It goes back to the broker at `due_at`.
CREATE TABLE parked_jobs (
    id BLOB NOT NULL PRIMARY KEY,
    job_id BLOB NOT NULL,
    waits_for BLOB NOT NULL,
    due_at BIGINT NOT NULL,
    lease BIGINT,
    whose TEXT NOT NULL,
    state TEXT NOT NULL
);
CREATE INDEX parked_jobs_by_job ON parked_jobs (job_id);
CREATE INDEX parked_jobs_by_call ON parked_jobs (waits_for);
CREATE INDEX parked_jobs_by_time ON parked_jobs (due_at);
CREATE INDEX parked_jobs_by_lease ON parked_jobs (lease) WHERE lease IS NOT NULL;

CREATE TABLE parked_samples (
    id BLOB NOT NULL PRIMARY KEY,
    job TEXT NOT NULL
);

-- What one window of a budget would have spent more, in nano-dollars, by `source`.
CREATE TABLE savings (
    budget TEXT NOT NULL,
    period TEXT NOT NULL,
    window_start BIGINT NOT NULL,
    source TEXT NOT NULL,
    nanos BIGINT NOT NULL,
    PRIMARY KEY (budget, period, window_start, source)
);
