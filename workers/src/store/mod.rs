//! The store: the ledger, rubric versions, verdicts, results and samples, in one SQLite file.

mod batch;
mod ledger;
mod records;
mod rubrics;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use sqlx::{
    SqlSafeStr, Sqlite, SqliteConnection, SqlitePool, Transaction,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

pub use self::{
    ledger::{Charge, Claim, Hold, Ledger, NoRoom, Standing},
    records::{Filter, Records},
    rubrics::{Rubrics, StoredVersion},
};
use crate::exit::bad_input;

/// In order. A released one is never edited: the store keeps each one's checksum.
const MIGRATIONS: [(&str, &str); 1] = [("start", include_str!("migrations/0001_start.sql"))];

/// A failure of the store. Every job in a batch gets a copy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the store failed: {0}")]
pub struct StoreError(Arc<str>);

impl StoreError {
    fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string().into())
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::new(error)
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::new(format!("a row cannot be read: {error}"))
    }
}

type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Store {
    pub ledger: Ledger,
    pub records: Records,
    pub rubrics: Rubrics,
    database: Database,
}

impl Store {
    /// Opens the store at `path`, and creates it if need be.
    pub async fn open(path: &Path) -> anyhow::Result<Self> {
        let place = || format!("cannot open the store {}", path.display());
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder).with_context(place)?;
        }
        let database = Database::connect(path).await.with_context(place)?;
        database.migrate().await.with_context(place)?;
        Ok(Self {
            ledger: Ledger::new(database.clone()),
            records: Records::new(database.clone()),
            rubrics: Rubrics::new(database.clone()),
            database,
        })
    }

    /// For commands that only look, and so should leave no store behind.
    pub async fn open_existing(path: &Path) -> anyhow::Result<Option<Self>> {
        Ok(if path.exists() { Some(Self::open(path).await?) } else { None })
    }

    /// Finishes the writes that nobody waited for.
    pub async fn close(&self) {
        self.ledger.flush().await;
        self.database.readers.close().await;
        self.database.writer.close().await;
    }
}

#[derive(Clone)]
struct Database {
    /// One connection, so that this process's writers queue here and not on the file's lock.
    writer: SqlitePool,
    readers: SqlitePool,
}

impl Database {
    async fn connect(path: &Path) -> Result<Self> {
        // A hold must outlive a power cut, so every commit syncs.
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(Duration::from_secs(20));
        let pool = |size| SqlitePoolOptions::new().max_connections(size).test_before_acquire(false);
        let with_wal = options.clone().journal_mode(SqliteJournalMode::Wal);
        // Processes that switch a new file to WAL at once get "busy" without the usual wait.
        let mut tries = 1..100;
        let writer = loop {
            match pool(1).connect_with(with_wal.clone()).await {
                Err(error) if is_busy(&error) && tries.next().is_some() => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(5..50))).await;
                }
                writer => break writer?,
            }
        };
        Ok(Self { writer, readers: pool(3).connect_lazy_with(options) })
    }

    /// Takes the write lock at once, so that what the transaction reads stays true until it ends.
    async fn write(&self) -> Result<Transaction<'static, Sqlite>> {
        Ok(self.writer.begin_with("BEGIN IMMEDIATE").await?)
    }

    async fn migrate(&self) -> anyhow::Result<()> {
        let migrations = MIGRATIONS.iter().zip(1..).map(|((name, sql), version)| {
            Migration::new(
                version,
                (*name).into(),
                MigrationType::Simple,
                sql.into_sql_str(),
                false,
            )
        });
        let migrator = Migrator::with_migrations(migrations.collect());
        let mut transaction = self.write().await?;
        match migrator.run_direct(None, &mut *transaction, false).await {
            Err(MigrateError::VersionMissing(version)) => Err(bad_input(format!(
                "a newer Juror wrote it (format {version}; this one reads up to {}); upgrade Juror",
                MIGRATIONS.len()
            ))),
            Err(error) => Err(StoreError::new(error).into()),
            Ok(()) => Ok(transaction.commit().await?),
        }
    }
}

fn is_busy(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
    code.is_some_and(|code| code & 0xff == 5)
}

/// The store's clock, which all processes that share it agree on.
async fn now(connection: &mut SqliteConnection) -> Result<Timestamp> {
    let query = sqlx::query_scalar("SELECT CAST(unixepoch('subsec') * 1000 AS BIGINT)");
    Timestamp::from_millisecond(query.fetch_one(connection).await?).map_err(StoreError::new)
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) async fn scratch() -> (tempfile::TempDir, Store) {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("juror.db")).await.unwrap();
        (folder, store)
    }

    #[tokio::test]
    async fn a_store_from_a_newer_release_is_refused() {
        let (folder, store) = scratch().await;
        let newer = sqlx::query("UPDATE _sqlx_migrations SET version = 999");
        newer.execute(&store.database.writer).await.unwrap();
        let error = Store::open(&folder.path().join("juror.db")).await.err().unwrap();
        assert!(format!("{error:#}").contains("a newer Juror wrote it"), "{error:#}");
    }
}
