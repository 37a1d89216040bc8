-- The time past which a task is put off no further, so that a session that never goes idle is
-- still judged. It is null for other tasks, and from when a process takes the task.
ALTER TABLE due_tasks ADD COLUMN latest_at BIGINT;

-- Under a rule for spans that waits: a short digest of each job that the trace last gave. A late
-- span then sends only the jobs that it has changed.
ALTER TABLE traces ADD COLUMN sent_jobs BLOB;
