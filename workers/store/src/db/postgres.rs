//! Connections to PostgreSQL, which may be direct or through a pooler.
//!
//! A pooler in transaction mode lends a server connection for one transaction. So through one, every
//! statement is in a transaction that brings its own settings, and none stays prepared.

use std::time::Duration;

use juror_base::model::{Error, ErrorCause};
use sqlx::{
    AssertSqlSafe, Connection, Executor, PgConnection, PgPool, Row,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::timeout;

use super::{migrations, session::ANSWER_TIMEOUT};
use crate::StoreError;

const CONNECTIONS: u32 = 6;
const CONNECTIONS_FOR_READERS: u32 = 3;
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);

/// Tells a direct connection from one through a pooler. The driver sends these four settings as it
/// connects, whereas a pooler connects by itself and sets them later.
const IS_DIRECT: &str = "
    SELECT bool_and(source = 'client') FROM pg_settings
    WHERE name IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')";

/// The settings of a direct connection.
///
/// The timeouts take the ledger's lock from a process that is frozen or cut off. JIT is off because
/// holds come and go so fast that the planner takes the table for a large one, and would compile
/// each short read. Commits wait for the disk, because a hold must outlive a crash.
const FOR_THE_SESSION: &str = "
    SELECT set_config('idle_in_transaction_session_timeout', '5s', false),
        set_config('jit', 'off', false),
        set_config('tcp_keepalives_idle', '5', false),
        set_config('tcp_keepalives_interval', '1', false),
        set_config('tcp_user_timeout', '10000', false),
        CASE current_setting('synchronous_commit')
            WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END";

/// Begins a transaction through a pooler, with the settings of [`FOR_THE_SESSION`]. It leaves out
/// those for TCP, since the pooler owns the connection to the server.
pub(super) const BEGIN_POOLED: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SET LOCAL jit = off;
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'";

/// Takes the fleet's one lock until the transaction ends. The key is "juror" in ASCII.
pub(super) const LOCK: &str = "SELECT pg_advisory_xact_lock(457236508530)";

/// Takes the same lock as [`LOCK`]. It also has each statement planned once, and with its index,
/// however small the table is at that time.
pub(super) const LOCK_FOR_LOOKUPS: &str = "
    SELECT set_config('enable_seqscan', 'off', true),
        set_config('plan_cache_mode', 'force_generic_plan', true),
        pg_advisory_xact_lock(457236508530)";

/// Makes the pool, which connects only when it is first used.
pub(super) fn pool(options: &PgConnectOptions) -> PgPool {
    PgPoolOptions::new()
        .max_connections(CONNECTIONS)
        .acquire_timeout(ANSWER_TIMEOUT / 2)
        .idle_timeout(Duration::from_secs(60))
        .test_before_acquire(false)
        // A connection that has been idle may have died in a restart of the server.
        .before_acquire(|connection, about| {
            Box::pin(async move {
                if about.idle_for > Duration::from_millis(500) {
                    connection.ping().await?;
                }
                Ok(true)
            })
        })
        .after_connect(|connection, _| Box::pin(configure(connection)))
        // The cache is large because each statement for many rows is prepared in several sizes.
        .connect_lazy_with(options.clone().statement_cache_capacity(200))
}

/// Makes a second pool like `first`. Its statements may be long, so its users wait for longer.
pub(super) fn pool_for_readers(first: &PgPool) -> PgPool {
    let options = first.options().clone().max_connections(CONNECTIONS_FOR_READERS);
    let address = first.connect_options().as_ref().clone();
    options.acquire_timeout(ANSWER_TIMEOUT * 2).connect_lazy_with(address)
}

/// Whether a connection goes through a pooler. Only a direct one has a prepared statement, since
/// [`configure`] makes its first. A wrong "yes" is harmless, because what is done for a pooler is
/// correct on any connection.
pub(super) fn is_pooled(connection: &PgConnection) -> bool {
    connection.cached_statements_size() == 0
}

async fn configure(connection: &mut PgConnection) -> sqlx::Result<()> {
    if connection.fetch_one(IS_DIRECT).await?.try_get(0)? {
        connection.execute(sqlx::query(FOR_THE_SESSION)).await?;
    }
    Ok(())
}

/// Checks the database's encoding, and migrates it. This uses a connection of its own, because the
/// pool hides why it could not connect.
pub(super) async fn prepare(options: &PgConnectOptions) -> anyhow::Result<()> {
    // Without this the migrator would keep its statements prepared, which a pooler cannot do.
    let options = options.clone().statement_cache_capacity(0);
    let connecting = timeout(ANSWER_TIMEOUT, async {
        let mut connection = PgConnection::connect_with(&options).await?;
        configure(&mut connection).await?;
        let encoding = connection.fetch_one("SHOW server_encoding").await?.try_get(0)?;
        sqlx::Result::<(_, String)>::Ok((connection, encoding))
    });
    let is_by_socket = options.get_socket().is_some() || options.get_host().starts_with('/');
    let (mut connection, encoding) = match connecting.await.map_err(|_| StoreError::silent())? {
        // A missing socket is worth a retry, since the server makes its socket as it starts.
        Err(error @ sqlx::Error::Io(_)) if is_by_socket => Err(StoreError::new(error))?,
        connected => connected.map_err(explain)?,
    };
    if !["UTF8", "SQL_ASCII"].contains(&&*encoding) {
        let why = format!("its encoding is {encoding}; create the database as UTF8");
        return Err(Error::invalid(why).caused_by(ErrorCause::UnfitDatabase).into());
    }
    let migrating = migrate_in_one_transaction(&mut connection);
    timeout(MIGRATION_TIMEOUT, migrating).await.map_err(|_| StoreError::silent())??;
    let _ = connection.close().await;
    Ok(())
}

/// Runs all migrations in one transaction, under a lock that lasts until the commit. The migrator's
/// own lock is not enough, since it is released before the commit.
async fn migrate_in_one_transaction(connection: &mut PgConnection) -> anyhow::Result<()> {
    // The key is "jurorm" in ASCII. An upgrade locks the tables in the order in which workers write
    // to them, or it could deadlock. The timeout keeps others from queueing behind an upgrade that
    // is itself waiting for a long reader, such as a dump.
    let begin = format!(
        "{BEGIN_POOLED}; SELECT pg_advisory_xact_lock(117052663624301);
         DO $$ BEGIN
             IF to_regclass('_sqlx_migrations') IS NULL OR to_regclass('samples') IS NULL THEN RETURN; END IF;
             IF (SELECT MAX(version) FROM _sqlx_migrations) < {} THEN
                 SET LOCAL lock_timeout = '3s';
                 LOCK TABLE verdicts, results;
             END IF;
         END $$;
         SAVEPOINT start",
        migrations::LATEST
    );
    let mut transaction = connection.begin_with(AssertSqlSafe(begin)).await.map_err(explain)?;
    if let Err(error) = migrations::for_postgres(&mut transaction).await {
        let _ = transaction.execute("ROLLBACK TO start; SELECT pg_advisory_unlock_all()").await;
        let _ = transaction.rollback().await;
        return Err(error);
    }
    transaction.commit().await.map_err(explain)
}

fn explain(error: sqlx::Error) -> anyhow::Error {
    StoreError::from(error).explained()
}
