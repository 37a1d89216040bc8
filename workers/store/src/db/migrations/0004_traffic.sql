-- The content hashes of the verdicts behind a result, one after another. Null for older results.
ALTER TABLE results ADD COLUMN verdicts BLOB;

-- `reply` is the judge's text as it came, in JSON. Rows are kept apart from their keys, so that a
-- search among millions reads few pages.
CREATE TABLE verdicts_with_replies (
    content_hash BLOB NOT NULL PRIMARY KEY,
    verdict TEXT NOT NULL,
    reply TEXT,
    nanos BIGINT NOT NULL DEFAULT 0
);
INSERT INTO verdicts_with_replies (content_hash, verdict) SELECT content_hash, verdict FROM verdicts;
DROP TABLE verdicts;
ALTER TABLE verdicts_with_replies RENAME TO verdicts;

-- The fleet's recent demand on each paced budget, as JSON.
CREATE TABLE pacers (
    budget TEXT PRIMARY KEY,
    updated_at BIGINT NOT NULL,
    pacer TEXT NOT NULL
);

-- A budget's spend at the end of each short step of time, for the status page.
CREATE TABLE spend_history (
    budget TEXT NOT NULL,
    step_start BIGINT NOT NULL,
    seen_at BIGINT NOT NULL,
    nanos BIGINT NOT NULL,
    PRIMARY KEY (budget, step_start)
);

-- Compressing a sample of a few kilobytes costs more than all else that is done with it.
-- PostgreSQL: ALTER TABLE samples SET (toast_tuple_target = 8160);
