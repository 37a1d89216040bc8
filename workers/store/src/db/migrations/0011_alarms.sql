-- What a worker tells of itself, as JSON.
ALTER TABLE members ADD COLUMN vitals TEXT;

-- Work that the fleet does once, again and again. `state` is JSON, and is saved only by a process
-- that read the row at this `revision`.
CREATE TABLE watches (
    name TEXT PRIMARY KEY,
    revision BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    state TEXT NOT NULL
);

-- `told` is 0 until the broker has the alarm for the sinks, 1 then, and 2 once it has its resolution.
CREATE TABLE alarms (
    id TEXT PRIMARY KEY,
    raised_at BIGINT NOT NULL,
    resolved_at BIGINT,
    told BIGINT NOT NULL,
    alarm TEXT NOT NULL,
    evidence TEXT
);

CREATE TABLE rule_traffic (
    rule TEXT PRIMARY KEY,
    matched_at BIGINT NOT NULL
);
