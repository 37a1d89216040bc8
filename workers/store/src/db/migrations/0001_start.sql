-- Times are Unix milliseconds and money is nano-dollars. Text from a job is kept inside JSON or
-- as bytes, where a NUL is safe.

CREATE TABLE rubrics (
    name TEXT PRIMARY KEY,
    live_version BIGINT NOT NULL,
    role TEXT NOT NULL
);

CREATE TABLE rubric_versions (
    name TEXT NOT NULL,
    version BIGINT NOT NULL,
    digest TEXT NOT NULL,
    definition TEXT NOT NULL,
    source TEXT NOT NULL,
    published_at BIGINT NOT NULL,
    PRIMARY KEY (name, version),
    UNIQUE (name, digest)
);

-- One row for each window of each budget.
CREATE TABLE accounts (
    budget TEXT NOT NULL,
    period TEXT NOT NULL,
    window_start BIGINT NOT NULL,
    spent_nanos BIGINT NOT NULL,
    spent_tokens BIGINT NOT NULL,
    spent_calls BIGINT NOT NULL,
    presumed_nanos BIGINT NOT NULL,
    held_nanos BIGINT NOT NULL,
    held_tokens BIGINT NOT NULL,
    held_calls BIGINT NOT NULL,
    PRIMARY KEY (budget, period, window_start)
);

-- Settling deletes a hold. An expired one stays for a day, so that a late settlement finds it.
CREATE TABLE holds (
    id BIGINT PRIMARY KEY,
    accounts TEXT NOT NULL,
    nanos BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    expired BOOLEAN NOT NULL
);

CREATE TABLE halted_judges (
    judge TEXT PRIMARY KEY,
    reason TEXT NOT NULL
);

CREATE TABLE verdicts (
    content_hash BLOB PRIMARY KEY,
    verdict TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE results (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    job_id BLOB NOT NULL,
    rubric TEXT,
    version BIGINT,
    status TEXT NOT NULL,
    result TEXT NOT NULL
);

-- Apart from results, so that listing those does not read through sample text.
CREATE TABLE samples (
    result_seq INTEGER PRIMARY KEY,
    job TEXT NOT NULL
);
