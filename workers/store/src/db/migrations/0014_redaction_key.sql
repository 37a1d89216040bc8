-- One row, which tells whether a process has the same redaction key as the others. The key itself
-- is never stored.
CREATE TABLE redaction_key (
    id BIGINT PRIMARY KEY,
    fingerprint TEXT NOT NULL
);
