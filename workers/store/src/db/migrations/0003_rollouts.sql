-- The version on trial, and those that were live before or rolled back, as JSON.
ALTER TABLE rubrics ADD COLUMN rollout TEXT NOT NULL DEFAULT '{}';
