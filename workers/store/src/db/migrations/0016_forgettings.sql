-- A run of `juror forget`, so that other processes drop the jobs that it means. `record` is JSON, and
-- has only salted hashes. The command is at work until `open_until`, which it keeps putting off.
-- `revision` grows with each change to any row, and `dropped_jobs` counts those that workers held.
CREATE TABLE forgettings (
    id BIGINT PRIMARY KEY,
    revision BIGINT NOT NULL,
    open_until BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    is_complete BOOLEAN NOT NULL,
    dropped_jobs BIGINT NOT NULL,
    record TEXT NOT NULL
);

-- The latest revision of `forgettings` that the member has acted on.
ALTER TABLE members ADD COLUMN followed BIGINT NOT NULL DEFAULT 0;

-- The queues of every config that a worker or an intake has had, since a queue outlives its judge or sink.
CREATE TABLE declared_queues (
    name TEXT PRIMARY KEY,
    contents TEXT NOT NULL
);
