//! The connections to a store.

use std::{
    fs, io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::{Duration, Instant},
};

use backon::{ConstantBuilder, Retryable};
use juror_base::config::Location;
use sqlx::{
    PgPool, SqlitePool,
    postgres::PgDatabaseError,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::{
    migrations, postgres,
    session::{Connection, Isolation, Session},
    sql::{MOST_KEYS, Sql},
};
use crate::{Result, StoreError};

/// How long SQLite waits for another process's lock.
const BUSY_TIMEOUT: Duration = Duration::from_secs(20);
/// Sets SQLite's wait back to [`BUSY_TIMEOUT`].
const USUAL_WAIT: &str = "PRAGMA busy_timeout = 20000";
/// A checkpoint keeps every writer out while it waits for readers, so each try at one is short.
const SHORT_WAIT: &str = "PRAGMA busy_timeout = 100";
const BETWEEN_CHECKPOINTS: Duration = Duration::from_millis(400);
/// Rewriting a store keeps every writer out, and must end well within [`BUSY_TIMEOUT`].
const MOST_BYTES_TO_REWRITE: i64 = 512 << 20;

/// The connection pools of one store. Its clones share them.
#[derive(Clone)]
pub(crate) enum Database {
    Sqlite {
        /// One connection, so that this process's writers queue here and not on the file's lock.
        writer: SqlitePool,
        readers: SqlitePool,
    },
    Postgres {
        writers: PgPool,
        /// The same pool as `writers`, except after [`Database::with_own_readers`].
        readers: PgPool,
    },
}

impl Database {
    /// Sets up the pools, which connect only when they are first used.
    pub(crate) fn new(location: &Location) -> Self {
        match location {
            Location::Sqlite(path) => {
                // Every commit syncs to disk, because a hold on the budget must outlive a power
                // cut.
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .synchronous(SqliteSynchronous::Full)
                    // Deleted rows are overwritten, so that forgotten text leaves the file too.
                    .pragma("secure_delete", "on")
                    .row_buffer_size(MOST_KEYS)
                    .busy_timeout(BUSY_TIMEOUT);
                let pool = |size| {
                    SqlitePoolOptions::new().max_connections(size).test_before_acquire(false)
                };
                // Verdicts are found by hashes, so each write dirties pages all over their index.
                // Rare checkpoints copy such a page once for many writes.
                let with_wal = options
                    .clone()
                    .journal_mode(SqliteJournalMode::Wal)
                    .pragma("wal_autocheckpoint", "16384")
                    .pragma("cache_size", "-8192");
                let writer = pool(1).connect_lazy_with(with_wal);
                Self::Sqlite { writer, readers: pool(3).connect_lazy_with(options) }
            }
            Location::Postgres(options) => {
                let pool = postgres::pool(options);
                Self::Postgres { writers: pool.clone(), readers: pool }
            }
        }
    }

    /// The same store, with other connections for reading.
    pub(crate) fn with_own_readers(&self) -> Self {
        match self {
            Self::Sqlite { writer, readers } => {
                let options = readers.connect_options().as_ref().clone();
                let readers = readers.options().clone().connect_lazy_with(options);
                Self::Sqlite { writer: writer.clone(), readers }
            }
            Self::Postgres { writers, readers } => Self::Postgres {
                writers: writers.clone(),
                readers: postgres::pool_for_readers(readers),
            },
        }
    }

    /// Makes the first connection, and brings the format up to date.
    pub(crate) async fn prepare(&self) -> anyhow::Result<()> {
        match self {
            Self::Sqlite { writer, .. } => prepare_sqlite(writer).await,
            Self::Postgres { writers, .. } => postgres::prepare(&writers.connect_options()).await,
        }
    }

    /// Finds the first right that a job needs and the user lacks, such as `INSERT on results`.
    pub(crate) async fn missing_right(
        &self,
        keeps_spans: bool,
        batches: bool,
    ) -> Result<Option<String>> {
        let Self::Postgres { .. } = self else { return Ok(None) };
        let sql = Sql::new(
            "SELECT needed || ' on ' || name FROM (VALUES
                ('holds', 'SELECT INSERT UPDATE DELETE'), ('account_lines', 'SELECT INSERT UPDATE'),
                ('member_splits', 'SELECT INSERT UPDATE DELETE'), ('refusals', 'SELECT INSERT UPDATE'),
                ('forgotten_salts', 'SELECT'), ('forgotten_values', 'SELECT'),
                ('results', 'SELECT INSERT UPDATE'), ('samples', 'SELECT INSERT UPDATE'),
                ('stored_samples', 'SELECT INSERT UPDATE DELETE'), ('labelled_samples', 'SELECT UPDATE'),
                ('released_samples', 'SELECT INSERT DELETE'),
                ('verdicts', 'SELECT INSERT'), ('result_index', 'SELECT INSERT DELETE'),
                ('result_tags', 'SELECT INSERT DELETE'), ('loose_verdicts', 'SELECT INSERT DELETE'),
                ('forgettings', 'SELECT UPDATE DELETE'), ('declared_queues', 'SELECT INSERT'),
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

    /// Takes a connection for reading. The wait for one is boxed, since its future has 13 kB, which
    /// would otherwise be part of every future that uses the store.
    pub(crate) async fn reader(&self) -> Result<Session> {
        Ok(Session::new(match self {
            Self::Sqlite { readers, .. } => Connection::Sqlite(Box::pin(readers.acquire()).await?),
            Self::Postgres { readers, .. } => {
                Connection::Postgres(Box::pin(readers.acquire()).await?)
            }
        }))
    }

    /// Takes a connection on which each statement commits by itself. SQLite has only one, so drop
    /// it before asking for another or for a transaction.
    pub(crate) async fn writer(&self) -> Result<Session> {
        match self {
            Self::Sqlite { writer, .. } => {
                Ok(Session::new(Connection::Sqlite(Box::pin(writer.acquire()).await?)))
            }
            Self::Postgres { writers, .. } => {
                Ok(Session::new(Connection::Postgres(Box::pin(writers.acquire()).await?)))
            }
        }
    }

    /// Begins a transaction that PostgreSQL may run beside others.
    pub(crate) async fn transaction(&self) -> Result<Session> {
        self.writer().await?.begin(Isolation::BesideOthers).await
    }

    /// Begins a transaction under the fleet's one lock. No other such transaction can change what
    /// it reads until it ends.
    pub(crate) async fn locked(&self) -> Result<Session> {
        self.writer().await?.begin(Isolation::LedgerLock).await
    }

    /// Begins a transaction under the fleet's lock, tuned for statements that find rows by key.
    /// Holds and settlements use it, since every call of the fleet waits for them.
    pub(crate) async fn locked_for_lookups(&self) -> Result<Session> {
        self.writer().await?.begin(Isolation::LedgerLockForLookups).await
    }

    /// Begins a read-only transaction, which sees one moment and takes no lock.
    pub(crate) async fn snapshot(&self) -> Result<Session> {
        self.reader().await?.begin(Isolation::Snapshot).await
    }

    /// Writes a SQLite store afresh, unless it is large. When SQLite moves rows between pages, it
    /// leaves copies in their unused space, which `secure_delete` does not reach.
    pub(crate) async fn rewrite_the_file(&self) -> Result<()> {
        let Self::Sqlite { .. } = self else { return Ok(()) };
        let mut writer = self.writer().await?.without_timeout();
        let size =
            Sql::new("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
        match writer.row::<(i64,)>(size).await? {
            Some((..=MOST_BYTES_TO_REWRITE,)) => writer.run(Sql::new("VACUUM")).await,
            _ => Ok(()),
        }
    }

    /// Overwrites deleted rows in SQLite's file, and empties its write-ahead log, which has them too.
    /// Neither can be done while another program reads an earlier state of the store.
    pub(crate) async fn empty_the_wal(&self) -> Result<()> {
        let Self::Sqlite { .. } = self else { return Ok(()) };
        let started = Instant::now();
        while started.elapsed() < BUSY_TIMEOUT {
            let mut writer = self.writer().await?;
            writer.run(Sql::new(SHORT_WAIT)).await?;
            let checkpoint = Sql::new("PRAGMA wal_checkpoint(TRUNCATE)");
            let was_busy = writer.row::<(i64,)>(checkpoint).await?;
            writer.run(Sql::new(USUAL_WAIT)).await?;
            drop(writer);
            if was_busy == Some((0,)) {
                return Ok(());
            }
            tokio::time::sleep(BETWEEN_CHECKPOINTS).await;
        }
        Err(StoreError::new(
            "the rows are deleted, but their text is still in the SQLite file or its `-wal` file, \
             because another program keeps reading it; close that, and run this command again",
        ))
    }

    pub(crate) async fn close(&self) {
        match self {
            Self::Sqlite { writer, readers } => {
                readers.close().await;
                writer.close().await;
            }
            Self::Postgres { writers, readers } => {
                readers.close().await;
                writers.close().await;
            }
        }
    }
}

/// Creates the file if need be, and migrates it under SQLite's write lock.
async fn prepare_sqlite(writer: &SqlitePool) -> anyhow::Result<()> {
    create_for_its_owner(writer.connect_options().get_filename())?;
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

/// Creates an empty file that only its owner can read, unless it is there. SQLite gives the files
/// that it keeps beside a store the store's own permissions.
fn create_for_its_owner(path: &Path) -> io::Result<()> {
    // Closing a file drops all the locks that this process has on it, so one that exists is not opened.
    if path.exists() {
        return Ok(());
    }
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::OpenOptions::new().append(true).create(true).mode(0o600).open(path).map(drop)
}

/// Gives an error's message without the line number in the server's source code, which users
/// mistake for a line of their own files.
pub(crate) fn plain(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned())
}

fn code(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

/// Whether a code is `SQLITE_BUSY`, or one of its extended forms.
fn is_busy(code: String) -> bool {
    code.parse::<u32>().is_ok_and(|code| code & 0xff == 5)
}

/// Whether only a change of settings can cure this error, because it is about the login, the
/// database, a right, a parameter or a certificate.
pub(crate) fn is_refusal(error: &sqlx::Error) -> bool {
    use std::io::ErrorKind::{InvalidData, NotFound};
    /// The prefixes of the SQLSTATE codes for such errors.
    const CODES: [&str; 7] = ["0A", "22023", "28", "3D", "3F", "42", "55P02"];
    /// PgBouncer gives all errors one code, so only these words show that an error is a refusal.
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
        sqlx::Error::Database(error) => match error.try_downcast_ref::<PgDatabaseError>() {
            Some(error) if error.code() == "08P01" => {
                FROM_A_POOLER.iter().any(|words| error.message().contains(words))
            }
            Some(error) => CODES.iter().any(|prefix| error.code().starts_with(prefix)),
            None => false,
        },
        _ => false,
    }
}
