//! The connections to a store.

use std::time::Duration;

use sqlx::{
    Connection as _, PgConnection, PgPool, SqlitePool,
    postgres::{PgConnectOptions, PgPoolOptions},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::{
    Location, Result, StoreError, migrations,
    session::{ANSWER_TIMEOUT, Connection, Session},
    sql::MOST_KEYS,
};
use crate::exit::bad_input;

const POSTGRES_CONNECTIONS: u32 = 6;
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);

/// A hold must outlive a crash, so commits wait for the disk unless they already wait for more.
/// A process that is cut off or frozen must not keep the ledger's lock.
const POSTGRES_SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
    SET idle_in_transaction_session_timeout = '5s';
    SET tcp_keepalives_idle = 5;
    SET tcp_keepalives_interval = 1;
    SET tcp_user_timeout = 10000";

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
            Location::Postgres(options) => Self::Postgres(postgres_pool(options)),
        }
    }

    /// Makes the first connection, and brings the format up to date.
    pub(super) async fn prepare(&self) -> anyhow::Result<()> {
        match self {
            Self::Sqlite { writer, .. } => prepare_sqlite(writer).await,
            Self::Postgres(pool) => prepare_postgres(&pool.connect_options()).await,
        }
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
        self.writer().await?.begin(false).await
    }

    /// A transaction under the fleet's one lock, so that what it reads stays true until it ends.
    pub(super) async fn locked(&self) -> Result<Session> {
        self.writer().await?.begin(true).await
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

fn postgres_pool(options: &PgConnectOptions) -> PgPool {
    PgPoolOptions::new()
        .max_connections(POSTGRES_CONNECTIONS)
        .acquire_timeout(ANSWER_TIMEOUT / 2)
        .idle_timeout(Duration::from_secs(60))
        .test_before_acquire(false)
        // One that sat idle may have died with a restart.
        .before_acquire(|connection, about| {
            Box::pin(async move {
                if about.idle_for > Duration::from_millis(500) {
                    connection.ping().await?;
                }
                Ok(true)
            })
        })
        .after_connect(|connection, _| Box::pin(configure(connection)))
        .connect_lazy_with(options.clone())
}

async fn configure(connection: &mut PgConnection) -> sqlx::Result<()> {
    sqlx::Executor::execute(connection, POSTGRES_SETTINGS).await.map(drop)
}

async fn prepare_sqlite(writer: &SqlitePool) -> anyhow::Result<()> {
    if let Some(folder) = writer.connect_options().get_filename().parent() {
        std::fs::create_dir_all(folder)?;
    }
    // Processes that switch a new file to WAL at once get "busy" without the usual wait.
    let mut tries = 1..100;
    let mut transaction = loop {
        match writer.begin_with("BEGIN IMMEDIATE").await {
            Err(error) if code(&error).is_some_and(is_busy) && tries.next().is_some() => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(5..50))).await;
            }
            begun => break begun.map_err(|error| anyhow::anyhow!("{error}"))?,
        }
    };
    migrations::for_sqlite(&mut transaction).await?;
    Ok(transaction.commit().await?)
}

/// On a connection of its own, since the pool hides why it could not connect.
async fn prepare_postgres(options: &PgConnectOptions) -> anyhow::Result<()> {
    let connecting = tokio::time::timeout(ANSWER_TIMEOUT, async {
        let mut connection = PgConnection::connect_with(options).await?;
        configure(&mut connection).await?;
        let encoding =
            sqlx::query_scalar("SHOW server_encoding").fetch_one(&mut connection).await?;
        sqlx::Result::<(_, String)>::Ok((connection, encoding))
    });
    let (mut connection, encoding) = match connecting.await.map_err(|_| StoreError::silent())? {
        Err(error) if is_refusal(&error) => return Err(bad_input(plain(&error))),
        connected => connected.map_err(StoreError::from)?,
    };
    if !["UTF8", "SQL_ASCII"].contains(&&*encoding) {
        return Err(bad_input(format!("its encoding is {encoding}; create the database as UTF8")));
    }
    let migrating =
        tokio::time::timeout(MIGRATION_TIMEOUT, migrations::for_postgres(&mut connection));
    migrating.await.map_err(|_| StoreError::silent())??;
    let _ = connection.close().await;
    Ok(())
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

/// Whether only a change of settings can help: the login, the database, a right or a certificate.
pub(super) fn is_refusal(error: &sqlx::Error) -> bool {
    use std::io::ErrorKind::{InvalidData, NotFound};
    match error {
        sqlx::Error::Io(error) => matches!(error.kind(), InvalidData | NotFound),
        sqlx::Error::Tls(_) | sqlx::Error::Configuration(_) | sqlx::Error::Protocol(_) => true,
        _ => code(error).is_some_and(|code| {
            ["28", "3D", "3F", "42"].iter().any(|class| code.starts_with(class))
        }),
    }
}
