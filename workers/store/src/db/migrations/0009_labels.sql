-- One person's label, as JSON. `sample` is the key that the index has for the sample.
CREATE TABLE labels (
    id INTEGER PRIMARY KEY,
    rubric TEXT NOT NULL,
    sample BIGINT NOT NULL,
    author TEXT NOT NULL,
    label TEXT NOT NULL,
    UNIQUE (rubric, sample, author)
);

-- A copy of each labelled sample and of one of its results, which retention does not reach.
CREATE TABLE labelled_samples (
    rubric TEXT NOT NULL,
    sample BIGINT NOT NULL,
    job_id BLOB NOT NULL,
    finished_at BIGINT NOT NULL,
    result TEXT NOT NULL,
    job TEXT,
    PRIMARY KEY (rubric, sample)
);
CREATE INDEX labelled_samples_by_job ON labelled_samples (job_id);
