-- A result's facts now tell its lane, its scorer, its session, its user and its content, so the
-- index is emptied here, and processes fill it again from the results, a little at a time.
-- SQLite: DELETE FROM result_index;
-- SQLite: DELETE FROM result_tags;
-- PostgreSQL: TRUNCATE result_index, result_tags;
DELETE FROM index_backlog;
INSERT INTO index_backlog
SELECT 0, COALESCE((SELECT MAX(seq) FROM results), 0)
WHERE EXISTS (SELECT 1 FROM results) OR EXISTS (SELECT 1 FROM verdicts);

-- Under a new name, so that a worker of 0.2.0 that was left running cannot write the old form.
ALTER TABLE result_index RENAME COLUMN facts TO result_facts;
