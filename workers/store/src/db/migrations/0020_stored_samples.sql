-- A sample is stored once, however many results and labels it has. `key` is the start of the job's
-- id and then a hash of `fields`, which is the job without what differs between its rubrics.
CREATE TABLE stored_samples (
    sample_id INTEGER PRIMARY KEY,
    key BLOB NOT NULL UNIQUE,
    fields TEXT NOT NULL
);
-- Compressing a sample of a few kilobytes costs more than all else that is done with it.
-- PostgreSQL: ALTER TABLE stored_samples SET (toast_tuple_target = 8160);

-- Where `stored_sample` is set, `job` has only the fields that the stored sample lacks. Where it is
-- null, as in all rows so far, `job` is whole.
ALTER TABLE samples ADD COLUMN stored_sample BIGINT;
CREATE INDEX samples_by_stored ON samples (stored_sample) WHERE stored_sample IS NOT NULL;
ALTER TABLE labelled_samples ADD COLUMN stored_sample BIGINT;
CREATE INDEX labelled_samples_by_stored ON labelled_samples (stored_sample) WHERE stored_sample IS NOT NULL;

-- The stored samples that a row has stopped pointing to. Each is deleted unless another row still does.
CREATE TABLE released_samples (
    id INTEGER PRIMARY KEY,
    sample_id BIGINT NOT NULL
);

-- SQLite: CREATE TRIGGER samples_deleted AFTER DELETE ON samples WHEN OLD.stored_sample IS NOT NULL
-- SQLite:     BEGIN INSERT INTO released_samples (sample_id) VALUES (OLD.stored_sample); END;
-- SQLite: CREATE TRIGGER samples_changed AFTER UPDATE OF stored_sample ON samples
-- SQLite:     WHEN OLD.stored_sample <> COALESCE(NEW.stored_sample, 0)
-- SQLite:     BEGIN INSERT INTO released_samples (sample_id) VALUES (OLD.stored_sample); END;
-- SQLite: CREATE TRIGGER labelled_samples_deleted AFTER DELETE ON labelled_samples WHEN OLD.stored_sample IS NOT NULL
-- SQLite:     BEGIN INSERT INTO released_samples (sample_id) VALUES (OLD.stored_sample); END;
-- SQLite: CREATE TRIGGER labelled_samples_changed AFTER UPDATE OF stored_sample ON labelled_samples
-- SQLite:     WHEN OLD.stored_sample <> COALESCE(NEW.stored_sample, 0)
-- SQLite:     BEGIN INSERT INTO released_samples (sample_id) VALUES (OLD.stored_sample); END;

-- PostgreSQL: CREATE FUNCTION note_released_sample() RETURNS trigger
-- PostgreSQL:     LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS
-- PostgreSQL:     'BEGIN INSERT INTO released_samples (sample_id)
-- PostgreSQL:         SELECT OLD.stored_sample WHERE OLD.stored_sample IS DISTINCT FROM NEW.stored_sample;
-- PostgreSQL:     RETURN NULL; END';
-- PostgreSQL: CREATE TRIGGER sample_released AFTER UPDATE OF stored_sample OR DELETE ON samples
-- PostgreSQL:     FOR EACH ROW WHEN (OLD.stored_sample IS NOT NULL) EXECUTE FUNCTION note_released_sample();
-- PostgreSQL: CREATE TRIGGER sample_released AFTER UPDATE OF stored_sample OR DELETE ON labelled_samples
-- PostgreSQL:     FOR EACH ROW WHEN (OLD.stored_sample IS NOT NULL) EXECUTE FUNCTION note_released_sample();

-- A result's id is a hash, so in an index on it each new result has a page to itself. Behind the
-- job's id, the results of one job share a page, and so do those of jobs whose ids are in order.
-- SQLite cannot drop a constraint, so it gets a new table.
-- PostgreSQL: ALTER TABLE results DROP CONSTRAINT results_id_key;

-- SQLite: ALTER TABLE results RENAME TO results_by_hash;
-- SQLite: CREATE TABLE results (
-- SQLite:     seq INTEGER PRIMARY KEY,
-- SQLite:     id TEXT NOT NULL,
-- SQLite:     job_id BLOB NOT NULL,
-- SQLite:     rubric TEXT,
-- SQLite:     version BIGINT,
-- SQLite:     status TEXT NOT NULL,
-- SQLite:     result TEXT NOT NULL,
-- SQLite:     verdicts BLOB,
-- SQLite:     finished_at BIGINT NOT NULL DEFAULT 0,
-- SQLite:     is_indexed BOOLEAN NOT NULL DEFAULT FALSE
-- SQLite: );
-- SQLite: INSERT INTO results
-- SQLite:     SELECT seq, id, job_id, rubric, version, status, result, verdicts, finished_at, is_indexed
-- SQLite:     FROM results_by_hash;
-- SQLite: DROP TABLE results_by_hash;
-- SQLite: CREATE INDEX results_by_age ON results (finished_at);
-- SQLite: CREATE TRIGGER result_replaced AFTER UPDATE OF result ON results
-- SQLite:     BEGIN INSERT INTO index_changes (seq, verdicts) VALUES (OLD.seq, OLD.verdicts); END;
-- SQLite: CREATE TRIGGER result_deleted AFTER DELETE ON results
-- SQLite:     BEGIN INSERT INTO index_changes (seq, verdicts) VALUES (OLD.seq, OLD.verdicts); END;

CREATE UNIQUE INDEX results_by_key ON results (substr(job_id, 1, 64), id);

-- A result's facts now have its sample's slices, so the index is emptied here. Processes fill it
-- again, a little at a time, and move each result's sample to `stored_samples` as they go.
-- SQLite: DELETE FROM result_index;
-- SQLite: DELETE FROM result_tags;
-- PostgreSQL: TRUNCATE result_index, result_tags;
DELETE FROM index_backlog;
INSERT INTO index_backlog
SELECT 0, COALESCE((SELECT MAX(seq) FROM results), 0)
WHERE EXISTS (SELECT 1 FROM results) OR EXISTS (SELECT 1 FROM verdicts)
    OR EXISTS (SELECT 1 FROM labelled_samples);

-- SQLite's function, with which a query finds a slice among a result's facts.
-- PostgreSQL: CREATE FUNCTION instr(BYTEA, BYTEA) RETURNS INTEGER LANGUAGE sql IMMUTABLE
-- PostgreSQL:     AS 'SELECT position($2 IN $1)';
