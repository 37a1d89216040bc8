//! Keeps `schemas/` equal to the types. `make schemas` rewrites the files.

use std::{fs, path::Path};

use juror_core::{Job, JobResult, RubricFile, Verdict};
use schemars::schema_for;

#[test]
fn the_published_schemas_match_the_types() {
    for (name, schema) in [
        ("config", schema_for!(super::ConfigFile)),
        ("job", schema_for!(Job)),
        ("result", schema_for!(JobResult)),
        ("rubric", schema_for!(RubricFile)),
        ("suite", schema_for!(juror_core::suite::SuiteFile)),
        ("verdict", schema_for!(Verdict)),
    ] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../schemas/{name}.json"));
        let generated = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        if std::env::var_os("JUROR_WRITE_SCHEMAS").is_some() {
            fs::write(&path, &generated).unwrap();
        }
        let published = fs::read_to_string(&path).unwrap_or_default();
        assert!(published == generated, "schemas/{name}.json has drifted; run `make schemas`");
    }
}
