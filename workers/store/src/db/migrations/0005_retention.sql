-- Retention finds what is old by these. An earlier release leaves 0 in the rows that it adds, and
-- keeps the time of an error that it replaces, so the result's own `finished_at` has the last word.
ALTER TABLE results ADD COLUMN finished_at BIGINT NOT NULL DEFAULT 0;
CREATE INDEX results_by_age ON results (finished_at);

ALTER TABLE verdicts ADD COLUMN made_at BIGINT NOT NULL DEFAULT 0;
CREATE INDEX verdicts_by_age ON verdicts (made_at);
