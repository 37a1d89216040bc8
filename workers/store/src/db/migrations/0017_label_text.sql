-- A label outlives its sample's text. `text_state` is `expires` while retention has text to delete,
-- and `gone` afterwards. A sample that was labelled before this migration is `undecided`, and keeps
-- its text until the config says what labels keep.
ALTER TABLE labelled_samples ADD COLUMN text_state TEXT NOT NULL DEFAULT 'expires';
UPDATE labelled_samples SET text_state = 'undecided' WHERE EXISTS (
    SELECT 1 FROM labels WHERE kind = 'label'
    AND labels.rubric = labelled_samples.rubric AND labels.sample = labelled_samples.sample
);

-- The rubric versions that quoted the sample when its text went, as JSON, for `forget` to name.
ALTER TABLE labelled_samples ADD COLUMN quoted_in TEXT NOT NULL DEFAULT '[]';
