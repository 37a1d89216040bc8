//! One connection to either database, and the transaction that it may be in.

use std::time::Duration;

use jiff::Timestamp;
use juror_base::metrics::{STORE_COMMITS, STORE_STATEMENTS};
use sqlx::{FromRow, Postgres, Sqlite, pool::PoolConnection, postgres::PgRow, sqlite::SqliteRow};

use super::{
    postgres,
    sql::{Column, Param, Sql, runs},
};
use crate::{Result, StoreError};

/// How long PostgreSQL has to answer a statement. A network that drops packets gives no error of
/// its own.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    Postgres(PoolConnection<Postgres>),
}

/// How a transaction is kept apart from others. On SQLite, two that write never run together,
/// whichever of these they ask for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Isolation {
    /// It takes no lock but those on the rows that it writes.
    BesideOthers,
    /// It only reads, sees one moment, and waits for nobody.
    Snapshot,
    /// It holds the fleet's one lock.
    LedgerLock,
    /// It holds the fleet's one lock, and its statements find all their rows by key.
    LedgerLockForLookups,
}

/// How a `SELECT` locks its rows until the transaction ends.
#[derive(Clone, Copy)]
pub(crate) enum RowLock {
    Exclusive,
    /// It takes exclusive locks, and passes over the rows that another process has locked.
    UnlessLocked,
}

/// A connection that has been taken from a pool. Dropping it rolls back an open transaction.
pub(crate) struct Session {
    connection: Connection,
    timeout: Duration,
    /// Whether the connection goes through a pooler, such as PgBouncer.
    is_pooled: bool,
    in_transaction: bool,
    /// Whether a statement has failed or been cancelled, which leaves the connection's state
    /// unknown.
    unanswered: bool,
}

/// A row that both databases can give: a tuple of `i64`, `String`, `Vec<u8>` and `bool`, or of
/// options of them.
pub(crate) trait Row:
    for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin
{
}

impl<T> Row for T where T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin
{}

/// Turns an [`Sql`] into the driver's query. It is a macro because each database has a query type
/// of its own.
macro_rules! bound {
    ($sql:expr, $kept:expr, $with_column:expr) => {{
        let (text, params) = $sql.into_parts();
        params.into_iter().fold(
            sqlx::query_as(text).persistent($kept),
            |query, param| match param {
                Param::Int(value) => query.bind(value),
                Param::Text(value) => query.bind(value),
                Param::Bytes(value) => query.bind(value),
                Param::OwnedBytes(value) => query.bind(value),
                Param::Bool(value) => query.bind(value),
                Param::Column(column) => $with_column(query, column),
            },
        )
    }};
}

type PgQuery<'q, T> = sqlx::query::QueryAs<'q, Postgres, T, sqlx::postgres::PgArguments>;

fn with_column<'q, T>(query: PgQuery<'q, T>, column: Column<'q>) -> PgQuery<'q, T> {
    match column {
        Column::Int(values) => query.bind(values),
        Column::Text(values) => query.bind(values),
        Column::Bytes(values) => query.bind(values),
        Column::Bool(values) => query.bind(values),
    }
}

impl Session {
    pub(crate) fn new(connection: Connection) -> Self {
        // SQLite needs no timeout here, since it has its own for the file's lock.
        let local = matches!(connection, Connection::Sqlite(_));
        let timeout = if local { Duration::MAX } else { ANSWER_TIMEOUT };
        let is_pooled = matches!(&connection, Connection::Postgres(it) if postgres::is_pooled(it));
        Self { connection, timeout, is_pooled, in_transaction: false, unanswered: false }
    }

    /// Removes the timeout, for statements that may rightly take long.
    pub(crate) fn without_timeout(mut self) -> Self {
        self.timeout = Duration::MAX;
        self
    }

    pub(crate) async fn begin(mut self, isolation: Isolation) -> Result<Self> {
        self.in_transaction = true;
        // `READ COMMITTED` lets each statement see what others committed while this transaction
        // waited for a lock.
        self.control(match (&self.connection, isolation) {
            (Connection::Sqlite(_), Isolation::Snapshot) => "BEGIN",
            (Connection::Sqlite(_), _) => "BEGIN IMMEDIATE",
            (_, Isolation::Snapshot) => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            _ if self.is_pooled => postgres::BEGIN_POOLED,
            _ => "BEGIN ISOLATION LEVEL READ COMMITTED",
        })
        .await?;
        match isolation {
            _ if self.is_sqlite() => {}
            Isolation::LedgerLock => self.control(postgres::LOCK).await?,
            Isolation::LedgerLockForLookups => self.control(postgres::LOCK_FOR_LOOKUPS).await?,
            Isolation::BesideOthers | Isolation::Snapshot => {}
        }
        Ok(self)
    }

    pub(crate) fn is_sqlite(&self) -> bool {
        matches!(self.connection, Connection::Sqlite(_))
    }

    /// The end of a `SELECT` that locks its rows. SQLite has one writer at a time, and needs nothing.
    pub(crate) fn locking(&self, lock: RowLock) -> &'static str {
        match lock {
            _ if self.is_sqlite() => "",
            RowLock::Exclusive => " FOR UPDATE",
            RowLock::UnlessLocked => " FOR UPDATE SKIP LOCKED",
        }
    }

    /// Commits the transaction. After an error, it is unknown whether the commit took place.
    pub(crate) async fn commit(mut self) -> Result<()> {
        self.control("COMMIT").await?;
        self.in_transaction = false;
        STORE_COMMITS.inc();
        Ok(())
    }

    /// Runs a statement, and returns all its rows.
    pub(crate) async fn rows<T: Row>(&mut self, sql: Sql<'_>) -> Result<Vec<T>> {
        if self.in_transaction || !self.is_pooled {
            return self.fetch(sql).await;
        }
        // A statement is parsed and run in two exchanges. A pooler sends both to the same server
        // connection only inside a transaction.
        self.in_transaction = true;
        self.control(postgres::BEGIN_POOLED).await?;
        let rows = self.fetch(sql).await?;
        self.control("COMMIT").await?;
        self.in_transaction = false;
        Ok(rows)
    }

    /// Runs statements that have no parameters in one exchange.
    async fn control(&mut self, statements: &'static str) -> Result<()> {
        let (Connection::Postgres(connection), true) = (&mut self.connection, self.is_pooled)
        else {
            return self.fetch::<()>(Sql::new(statements)).await.map(drop);
        };
        self.unanswered = true;
        STORE_STATEMENTS.inc();
        let running = sqlx::Executor::execute(&mut **connection, statements);
        tokio::time::timeout(ANSWER_TIMEOUT, running).await.map_err(|_| StoreError::silent())??;
        self.unanswered = false;
        Ok(())
    }

    async fn fetch<T: Row>(&mut self, sql: Sql<'_>) -> Result<Vec<T>> {
        self.unanswered = true;
        STORE_STATEMENTS.inc();
        let rows = tokio::time::timeout(self.timeout, async {
            match &mut self.connection {
                Connection::Sqlite(connection) => {
                    bound!(sql.for_sqlite(), true, |_, _| unreachable!("SQLite has no arrays"))
                        .fetch_all(&mut **connection)
                        .await
                }
                Connection::Postgres(connection) => {
                    bound!(sql, !self.is_pooled, with_column).fetch_all(&mut **connection).await
                }
            }
        });
        let rows = rows.await.map_err(|_| StoreError::silent())??;
        self.unanswered = false;
        Ok(rows)
    }

    /// Runs a statement that gives at most one row.
    pub(crate) async fn row<T: Row>(&mut self, sql: Sql<'_>) -> Result<Option<T>> {
        Ok(self.rows(sql).await?.pop())
    }

    pub(crate) async fn run(&mut self, sql: Sql<'_>) -> Result<()> {
        self.rows::<()>(sql).await.map(drop)
    }

    /// Runs a statement over a row of values for each of `items`, in their order. The rows go
    /// between `head`, such as an `INSERT INTO` with its columns, and `tail`. PostgreSQL may be far
    /// away, so it gets up to 1,024 rows in one exchange.
    pub(crate) async fn over_rows<'a, I: Sync, T: Row, const N: usize>(
        &mut self,
        head: &'static str,
        items: &'a [I],
        row: impl Fn(&'a I) -> [Param<'a>; N] + Send + Sync,
        tail: &'static str,
    ) -> Result<Vec<T>> {
        let mut returned = Vec::new();
        let is_sqlite = self.is_sqlite();
        for run in if is_sqlite { runs(items) } else { items.chunks(1024).collect() } {
            let sql = match is_sqlite {
                true => Sql::new(head).values(run.iter().map(&row)),
                false => Sql::new(head).columns(run.iter().map(&row)),
            };
            returned.extend(self.rows(sql.then(tail)).await?);
        }
        Ok(returned)
    }

    /// Reads the store's clock. Processes use it in place of their own, which may disagree.
    pub(crate) async fn now(&mut self) -> Result<Timestamp> {
        let sql = Sql::new("SELECT ").then(self.clock());
        time(self.row::<(i64,)>(sql).await?.expect("the statement selects one row").0)
    }

    /// The store's clock as an SQL expression, in Unix milliseconds.
    pub(crate) fn clock(&self) -> &'static str {
        match self.connection {
            Connection::Sqlite(_) => "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
            Connection::Postgres(_) => {
                "CAST(FLOOR(EXTRACT(EPOCH FROM clock_timestamp()) * 1000) AS BIGINT)"
            }
        }
    }
}

/// A connection in a transaction, or in an unknown state, is closed and not reused. Closing it
/// rolls the transaction back.
impl Drop for Session {
    fn drop(&mut self) {
        let is_reusable = !(self.in_transaction || self.unanswered);
        match &mut self.connection {
            // The pool pings a connection as it takes it back, and by itself would wait for ever.
            Connection::Postgres(connection) if is_reusable => {
                #[allow(clippy::disallowed_methods, reason = "`drop` cannot wait for the task")]
                let _detached =
                    tokio::spawn(tokio::time::timeout(ANSWER_TIMEOUT, connection.return_to_pool()));
            }
            Connection::Sqlite(_) if is_reusable => {}
            Connection::Sqlite(connection) => connection.close_on_drop(),
            Connection::Postgres(connection) => connection.close_on_drop(),
        }
    }
}

/// Reads a stored time.
pub(crate) fn time(milliseconds: i64) -> Result<Timestamp> {
    Timestamp::from_millisecond(milliseconds).map_err(StoreError::new)
}
