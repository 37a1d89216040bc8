//! What holds with nothing set: secrets are redacted, hashes have a key, and keys stay with Juror.

mod proxies;
mod redaction_key;
mod secrets;
mod suite_targets;

use juror_tests::{Database, Project, Service};

/// The project's own SQLite file, and then a new PostgreSQL database.
async fn both_stores() -> [Option<Database>; 2] {
    [None, Some(Database::plain(Service::postgres()).await)]
}

fn using(database: &Option<Database>, mut project: Project) -> Project {
    if let Some(database) = database {
        project.set_env("JUROR_STORE", &database.url);
    }
    project
}
