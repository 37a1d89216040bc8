-- Nothing here reads the results, so it is quick on a store of any size. Processes fill the index
-- afterwards, a little at a time.

-- A row for each result, narrow enough to scan. `sampled_at` is in microseconds, `score` is in a
-- form that sorts, and `facts` is what the statistics read.
CREATE TABLE result_index (
    seq INTEGER PRIMARY KEY,
    job_id BLOB NOT NULL,
    rubric TEXT,
    version BIGINT,
    lane TEXT,
    status TEXT,
    cause TEXT,
    variant BLOB,
    session BLOB,
    score BIGINT,
    sampled_at BIGINT,
    facts BLOB NOT NULL
);
CREATE INDEX result_index_by_job ON result_index (job_id);
CREATE INDEX result_index_by_session ON result_index (session) WHERE session IS NOT NULL;
-- SQLite: CREATE INDEX result_index_by_rubric ON result_index (rubric);
-- PostgreSQL: CREATE INDEX result_index_by_rubric ON result_index (rubric, seq);
-- Times follow no order, so this tells which blocks of results have any in a span of time.
CREATE INDEX result_index_by_time ON result_index ((seq / 4096), sampled_at);

-- `tag` is a hash of the name and the value.
CREATE TABLE result_tags (
    tag BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    PRIMARY KEY (tag, seq)
) WITHOUT ROWID;

-- The verdicts that no result names.
CREATE TABLE loose_verdicts (
    content_hash BLOB NOT NULL PRIMARY KEY
) WITHOUT ROWID;

-- The results from before this migration that are not indexed yet. The row goes when all is done.
CREATE TABLE index_backlog (
    done BIGINT NOT NULL,
    last BIGINT NOT NULL
);
INSERT INTO index_backlog
SELECT 0, COALESCE((SELECT MAX(seq) FROM results), 0)
WHERE EXISTS (SELECT 1 FROM results) OR EXISTS (SELECT 1 FROM verdicts);

-- The results that have changed since they were indexed. Triggers fill it, so it also has all that
-- a worker of an earlier release writes. `verdicts` are those that the result named before.
CREATE TABLE index_changes (
    id INTEGER PRIMARY KEY,
    seq BIGINT NOT NULL,
    verdicts BLOB
);
ALTER TABLE results ADD COLUMN is_indexed BOOLEAN NOT NULL DEFAULT FALSE;

-- SQLite: CREATE TRIGGER result_added AFTER INSERT ON results WHEN NOT NEW.is_indexed
-- SQLite:     BEGIN INSERT INTO index_changes (seq) VALUES (NEW.seq); END;
-- SQLite: CREATE TRIGGER result_replaced AFTER UPDATE OF result ON results
-- SQLite:     BEGIN INSERT INTO index_changes (seq, verdicts) VALUES (OLD.seq, OLD.verdicts); END;
-- SQLite: CREATE TRIGGER result_deleted AFTER DELETE ON results
-- SQLite:     BEGIN INSERT INTO index_changes (seq, verdicts) VALUES (OLD.seq, OLD.verdicts); END;
-- SQLite: CREATE TRIGGER verdict_added AFTER INSERT ON verdicts WHEN NEW.made_at = 0
-- SQLite:     BEGIN INSERT OR IGNORE INTO loose_verdicts VALUES (NEW.content_hash); END;

-- With their owner's rights, since a running worker's user may have none on the new tables.
-- PostgreSQL: CREATE FUNCTION note_result_change() RETURNS trigger
-- PostgreSQL:     LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS
-- PostgreSQL:     'BEGIN INSERT INTO index_changes (seq, verdicts)
-- PostgreSQL:     VALUES (COALESCE(NEW.seq, OLD.seq), OLD.verdicts); RETURN NULL; END';
-- PostgreSQL: CREATE FUNCTION note_loose_verdict() RETURNS trigger
-- PostgreSQL:     LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS
-- PostgreSQL:     'BEGIN INSERT INTO loose_verdicts VALUES (NEW.content_hash) ON CONFLICT DO NOTHING; RETURN NULL; END';
-- PostgreSQL: CREATE TRIGGER result_added AFTER INSERT ON results
-- PostgreSQL:     FOR EACH ROW WHEN (NOT NEW.is_indexed) EXECUTE FUNCTION note_result_change();
-- PostgreSQL: CREATE TRIGGER result_changed AFTER UPDATE OF result OR DELETE ON results
-- PostgreSQL:     FOR EACH ROW EXECUTE FUNCTION note_result_change();
-- PostgreSQL: CREATE TRIGGER verdict_added AFTER INSERT ON verdicts
-- PostgreSQL:     FOR EACH ROW WHEN (NEW.made_at = 0) EXECUTE FUNCTION note_loose_verdict();
