-- A member's budgets with `each`, as JSON. They may have any number of overrides, so they are kept
-- apart from its heartbeat, and a process that knows their `digest` does not read them.
CREATE TABLE member_splits (
    member BIGINT PRIMARY KEY REFERENCES members (id) ON DELETE CASCADE,
    digest TEXT NOT NULL,
    split_budgets TEXT NOT NULL
);

-- Every hold reads the overrides of whole budgets, and of the others only its own.
CREATE INDEX budget_overrides_of_wholes ON budget_overrides (budget, nanos)
    WHERE budget NOT LIKE '%=%';

-- The latest live call that one value's budget refused, for the alarm.
CREATE TABLE refusals (
    budget TEXT NOT NULL,
    period TEXT NOT NULL,
    window_start BIGINT NOT NULL,
    refused_at BIGINT NOT NULL,
    nanos BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    PRIMARY KEY (budget, period, window_start)
);

-- A window has a salt once a value has been forgotten in it.
CREATE TABLE forgotten_salts (
    period TEXT NOT NULL,
    window_start BIGINT NOT NULL,
    salt TEXT NOT NULL,
    PRIMARY KEY (period, window_start)
);

-- `short_name` has a few bits of a forgotten value's hash, and `account` is where its spend is.
-- `key_check` tells which key made that name, and is empty if none did.
CREATE TABLE forgotten_values (
    short_name TEXT NOT NULL,
    period TEXT NOT NULL,
    window_start BIGINT NOT NULL,
    account TEXT NOT NULL,
    key_check TEXT NOT NULL,
    PRIMARY KEY (short_name, period, window_start, account)
);
