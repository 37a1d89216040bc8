//! Connections to PostgreSQL, which may be direct or through a pooler.
//!
//! A pooler in transaction mode lends a server connection for one transaction. So through one, every
//! statement is in a transaction that brings its own settings, and none stays prepared.

use std::time::Duration;

use sqlx::{
    AssertSqlSafe, Connection, Executor, PgConnection, PgPool, Row,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::timeout;

use super::{StoreError, migrations, session::ANSWER_TIMEOUT};
use crate::model::Error;

const CONNECTIONS: u32 = 6;
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);

/// The driver sends these four as it connects. A pooler connects by itself, and sets them later.
const IS_DIRECT: &str = "
    SELECT bool_and(source = 'client') FROM pg_settings
    WHERE name IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')";

/// A hold must outlive a crash, so commits wait for the disk unless they already wait for more.
/// A process that is cut off or frozen must not keep the ledger's lock.
/// Holds come and go so fast that the planner takes them for many, and would compile each short read.
const FOR_THE_SESSION: &str = "
    SELECT set_config('idle_in_transaction_session_timeout', '5s', false),
        set_config('jit', 'off', false),
        set_config('tcp_keepalives_idle', '5', false),
        set_config('tcp_keepalives_interval', '1', false),
        set_config('tcp_user_timeout', '10000', false),
        CASE current_setting('synchronous_commit')
            WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END";

/// The same for one transaction, but for TCP, which is the pooler's business.
pub(super) const BEGIN_POOLED: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SET LOCAL jit = off;
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'";

/// The key is "juror" in ASCII.
pub(super) const LOCK: &str = "SELECT pg_advisory_xact_lock(457236508530)";

/// The same, and each statement is planned once and uses its index, however small the table was then.
pub(super) const LOCK_FOR_LOOKUPS: &str = "
    SELECT set_config('enable_seqscan', 'off', true),
        set_config('plan_cache_mode', 'force_generic_plan', true),
        pg_advisory_xact_lock(457236508530)";

/// Connects to nothing yet.
pub(super) fn pool(options: &PgConnectOptions) -> PgPool {
    PgPoolOptions::new()
        .max_connections(CONNECTIONS)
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
        // Each statement for many rows comes in several sizes.
        .connect_lazy_with(options.clone().statement_cache_capacity(200))
}

/// Only a direct connection has a prepared statement: [`configure`] makes its first. What is done
/// for a pooler is right on any connection.
pub(super) fn is_pooled(connection: &PgConnection) -> bool {
    connection.cached_statements_size() == 0
}

async fn configure(connection: &mut PgConnection) -> sqlx::Result<()> {
    if connection.fetch_one(IS_DIRECT).await?.try_get(0)? {
        connection.execute(sqlx::query(FOR_THE_SESSION)).await?;
    }
    Ok(())
}

/// On a connection of its own, since the pool hides why it could not connect.
pub(super) async fn prepare(options: &PgConnectOptions) -> anyhow::Result<()> {
    // The migrator would keep its statements prepared.
    let options = options.clone().statement_cache_capacity(0);
    let connecting = timeout(ANSWER_TIMEOUT, async {
        let mut connection = PgConnection::connect_with(&options).await?;
        configure(&mut connection).await?;
        let encoding = connection.fetch_one("SHOW server_encoding").await?.try_get(0)?;
        sqlx::Result::<(_, String)>::Ok((connection, encoding))
    });
    let is_by_socket = options.get_socket().is_some() || options.get_host().starts_with('/');
    let (mut connection, encoding) = match connecting.await.map_err(|_| StoreError::silent())? {
        // The server makes its socket as it starts.
        Err(error @ sqlx::Error::Io(_)) if is_by_socket => Err(StoreError::new(error))?,
        connected => connected.map_err(explain)?,
    };
    if !["UTF8", "SQL_ASCII"].contains(&&*encoding) {
        return Err(Error::invalid(format!(
            "its encoding is {encoding}; create the database as UTF8"
        ))
        .into());
    }
    let migrating = migrate_in_one_transaction(&mut connection);
    timeout(MIGRATION_TIMEOUT, migrating).await.map_err(|_| StoreError::silent())??;
    let _ = connection.close().await;
    Ok(())
}

/// The migrator's own lock belongs to the server connection, and it gives that back before the commit.
async fn migrate_in_one_transaction(connection: &mut PgConnection) -> anyhow::Result<()> {
    // The key is "jurorm" in ASCII. An upgrade locks the tables in the order in which workers write
    // to them, or it would deadlock. It does not keep them waiting behind a long reader, such as a dump.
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
