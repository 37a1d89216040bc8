-- The rates of each wording's latest probe, as JSON. The wording need not be a stored version.
CREATE TABLE probes (
    digest TEXT NOT NULL PRIMARY KEY,
    rates TEXT NOT NULL
);
