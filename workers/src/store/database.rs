//! The connections to a store.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use sqlx::{
    PgPool, SqlitePool,
    postgres::PgDatabaseError,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::{
    Result, migrations, postgres,
    session::{Connection, Isolation, Session},
    sql::{MOST_KEYS, Sql},
};
use crate::config::Location;

#[derive(Clone)]
pub(super) enum Database {
    Sqlite {
        /// One connection, so that this process's writers queue here and not on the file's lock.
        writer: SqlitePool,
        readers: SqlitePool,
    },
    Postgres(PgPool),
}

impl Database {
    /// Connects to nothing yet.
    pub(super) fn new(location: &Location) -> Self {
        match location {
            Location::Sqlite(path) => {
                // A hold must outlive a power cut, so every commit syncs.
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .create_if_missing(true)
                    .synchronous(SqliteSynchronous::Full)
                    // What is forgotten must leave the file too.
                    .pragma("secure_delete", "on")
                    .row_buffer_size(MOST_KEYS)
                    .busy_timeout(Duration::from_secs(20));
                let pool = |size| {
                    SqlitePoolOptions::new().max_connections(size).test_before_acquire(false)
                };
                // Ids are hashes, so each write dirties pages all over two indexes. Rare checkpoints
                // copy such a page once for many writes.
                let with_wal = options
                    .clone()
                    .journal_mode(SqliteJournalMode::Wal)
                    .pragma("wal_autocheckpoint", "16384")
                    .pragma("cache_size", "-8192");
                let writer = pool(1).connect_lazy_with(with_wal);
                Self::Sqlite { writer, readers: pool(3).connect_lazy_with(options) }
            }
            Location::Postgres(options) => Self::Postgres(postgres::pool(options)),
        }
    }

    /// Makes the first connection, and brings the format up to date.
    pub(super) async fn prepare(&self) -> anyhow::Result<()> {
        match self {
            Self::Sqlite { writer, .. } => prepare_sqlite(writer).await,
            Self::Postgres(pool) => postgres::prepare(&pool.connect_options()).await,
        }
    }

    /// The first right that a job needs and the user lacks, such as `INSERT on results`.
    pub(super) async fn missing_right(
        &self,
        keeps_spans: bool,
        batches: bool,
    ) -> Result<Option<String>> {
        let Self::Postgres(_) = self else { return Ok(None) };
        let sql = Sql::new(
            "SELECT needed || ' on ' || name FROM (VALUES
                ('holds', 'SELECT INSERT UPDATE DELETE'), ('account_lines', 'SELECT INSERT UPDATE'),
                ('results', 'SELECT INSERT UPDATE'), ('samples', 'SELECT INSERT UPDATE'),
                ('verdicts', 'SELECT INSERT'), ('result_index', 'SELECT INSERT DELETE'),
                ('result_tags', 'SELECT INSERT DELETE'), ('loose_verdicts', 'SELECT INSERT DELETE'),
                ('index_changes', 'SELECT DELETE'), ('index_backlog', 'SELECT UPDATE DELETE'),
                ('spans', $1), ('traces', $1), ('due_tasks', $1), ('due_tasks', $2), ('batch_calls', $2),
                ('batch_bodies', $2), ('batches', $2), ('parked_jobs', $2), ('parked_samples', $2)
             ) AS needs (name, rights), unnest(string_to_array(rights, ' ')) AS needed
             WHERE NOT has_table_privilege(name, needed) LIMIT 1",
        );
        let all_if = |is_needed| if is_needed { "SELECT INSERT UPDATE DELETE" } else { "" };
        let sql = sql.bind(all_if(keeps_spans)).bind(all_if(batches));
        Ok(self.reader().await?.row(sql).await?.map(|(right,)| right))
    }

    pub(super) async fn reader(&self) -> Result<Session> {
        Ok(Session::new(match self {
            Self::Sqlite { readers, .. } => Connection::Sqlite(readers.acquire().await?),
            Self::Postgres(pool) => Connection::Postgres(pool.acquire().await?),
        }))
    }

    /// Each statement commits by itself.
    pub(super) async fn writer(&self) -> Result<Session> {
        match self {
            Self::Sqlite { writer, .. } => {
                Ok(Session::new(Connection::Sqlite(writer.acquire().await?)))
            }
            Self::Postgres(_) => self.reader().await,
        }
    }

    /// A transaction that may run beside others.
    pub(super) async fn transaction(&self) -> Result<Session> {
        self.writer().await?.begin(Isolation::BesideOthers).await
    }

    /// A transaction under the fleet's one lock, so that what it reads stays true until it ends.
    pub(super) async fn locked(&self) -> Result<Session> {
        self.writer().await?.begin(Isolation::LedgerLock).await
    }

    /// The same for holds and settlements, which every call of the fleet waits for.
    pub(super) async fn locked_for_lookups(&self) -> Result<Session> {
        self.writer().await?.begin(Isolation::LedgerLockForLookups).await
    }

    /// A transaction that only reads, and takes no lock.
    pub(super) async fn snapshot(&self) -> Result<Session> {
        self.reader().await?.begin(Isolation::Snapshot).await
    }

    pub(super) async fn close(&self) {
        match self {
            Self::Sqlite { writer, readers } => {
                readers.close().await;
                writer.close().await;
            }
            Self::Postgres(pool) => pool.close().await,
        }
    }
}

async fn prepare_sqlite(writer: &SqlitePool) -> anyhow::Result<()> {
    if let Some(folder) = writer.connect_options().get_filename().parent() {
        std::fs::create_dir_all(folder)?;
    }
    // Processes that switch a new file to WAL at once get "busy" without the usual wait.
    let tries = ConstantBuilder::new()
        .with_delay(Duration::from_millis(15))
        .with_jitter()
        .with_max_times(100);
    let begin = (|| writer.begin_with("BEGIN IMMEDIATE")).retry(tries);
    let begun = begin.when(|error| code(error).is_some_and(is_busy)).await;
    let mut transaction = begun.map_err(|error| anyhow::anyhow!("{error}"))?;
    migrations::for_sqlite(&mut transaction).await?;
    Ok(transaction.commit().await?)
}

/// Without the line of the server's own source, which readers take for one of theirs.
pub(super) fn plain(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

fn code(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

fn is_busy(code: String) -> bool {
    code.parse::<u32>().is_ok_and(|code| code & 0xff == 5)
}

/// Whether only a change of settings can help: the login, the database, a right, a parameter or a
/// certificate.
pub(super) fn is_refusal(error: &sqlx::Error) -> bool {
    use std::io::ErrorKind::{InvalidData, NotFound};
    const CODES: [&str; 7] = ["0A", "22023", "28", "3D", "3F", "42", "55P02"];
    /// PgBouncer has one code for all its errors, and for those of the server that it passes on.
    const FROM_A_POOLER: [&str; 10] = [
        "authentication failed",
        "no such database",
        "no such user",
        "does not exist",
        "permission denied",
        "pg_hba.conf",
        "login rejected",
        "required",
        "unsupported startup parameter",
        "statement pooling mode",
    ];
    match error {
        sqlx::Error::Io(error) => matches!(error.kind(), InvalidData | NotFound),
        sqlx::Error::Tls(_) | sqlx::Error::Configuration(_) => true,
        // A server that cannot start a process answers the request for TLS with an error, `E`.
        sqlx::Error::Protocol(message) => !message.contains("SSLRequest: 0x45"),
        _ => {
            match error.as_database_error().and_then(|it| it.try_downcast_ref::<PgDatabaseError>())
            {
                Some(error) if error.code() == "08P01" => {
                    FROM_A_POOLER.iter().any(|words| error.message().contains(words))
                }
                Some(error) => CODES.iter().any(|start| error.code().starts_with(start)),
                None => false,
            }
        }
    }
}
