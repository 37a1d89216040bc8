-- A member's budgets with `each`, as JSON. In `budgets`, an older member would take one for a cap on everyone.
ALTER TABLE members ADD COLUMN split_budgets TEXT NOT NULL DEFAULT '[]';
