-- A window has a row for each line: a rubric, version and model, as JSON. Its account is their sum.
CREATE TABLE account_lines (
    budget TEXT NOT NULL,
    period TEXT NOT NULL,
    window_start BIGINT NOT NULL,
    line TEXT NOT NULL,
    spent_nanos BIGINT NOT NULL,
    spent_tokens BIGINT NOT NULL,
    spent_calls BIGINT NOT NULL,
    presumed_nanos BIGINT NOT NULL,
    held_nanos BIGINT NOT NULL,
    held_tokens BIGINT NOT NULL,
    held_calls BIGINT NOT NULL,
    PRIMARY KEY (budget, period, window_start, line)
);
INSERT INTO account_lines
SELECT budget, period, window_start, 'null', spent_nanos, spent_tokens, spent_calls,
       presumed_nanos, held_nanos, held_tokens, held_calls
FROM accounts;
DROP TABLE accounts;

ALTER TABLE holds ADD COLUMN line TEXT NOT NULL DEFAULT 'null';
CREATE INDEX holds_by_expiry ON holds (expired, expires_at);

-- What keeps calls from a judge: a halt, a pause, or a throttle until `ends_at`. `*` is every judge.
CREATE TABLE judge_stops (
    judge TEXT NOT NULL,
    kind TEXT NOT NULL,
    reason TEXT NOT NULL,
    ends_at BIGINT,
    PRIMARY KEY (judge, kind)
);
INSERT INTO judge_stops (judge, kind, reason) SELECT judge, 'halt', reason FROM halted_judges;
DROP TABLE halted_judges;

CREATE TABLE budget_overrides (
    budget TEXT PRIMARY KEY,
    nanos BIGINT NOT NULL
);

-- The processes that may call judges now, with the budgets and rate limits of their configs.
CREATE TABLE members (
    id BIGINT PRIMARY KEY,
    seen_at BIGINT NOT NULL,
    budgets TEXT NOT NULL,
    rates TEXT NOT NULL
);

CREATE TABLE audit (
    seq INTEGER PRIMARY KEY,
    made_at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    change TEXT NOT NULL,
    reason TEXT
);
