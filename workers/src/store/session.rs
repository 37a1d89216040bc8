//! One connection to either database, and the transaction that it may be in.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::{FromRow, Postgres, Sqlite, pool::PoolConnection, postgres::PgRow, sqlite::SqliteRow};

use super::{
    Result, StoreError, postgres,
    sql::{Column, Param, Sql, runs},
};
use crate::metrics::{STORE_COMMITS, STORE_STATEMENTS};

/// A network that drops packets gives no error of its own.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    Postgres(PoolConnection<Postgres>),
}

/// What a transaction is kept apart from. On SQLite, no two that write ever run together.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Isolation {
    BesideOthers,
    /// It only reads, sees one moment, and waits for nobody.
    Snapshot,
    LedgerLock,
    /// The same lock, for statements that find all their rows by key.
    LedgerLockForLookups,
}

pub(super) struct Session {
    connection: Connection,
    timeout: Duration,
    is_pooled: bool,
    in_transaction: bool,
    unanswered: bool,
}

/// A tuple of `i64`, `String`, `Vec<u8>` and `bool`, or options of them.
pub(super) trait Row:
    for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin
{
}

impl<T> Row for T where T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin
{}

macro_rules! bound {
    ($sql:expr, $kept:expr, $with_column:expr) => {{
        let (text, params) = $sql.into_parts();
        params.into_iter().fold(
            sqlx::query_as(text).persistent($kept),
            |query, param| match param {
                Param::Int(value) => query.bind(value),
                Param::Text(value) => query.bind(value),
                Param::Bytes(value) => query.bind(value),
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
    pub(super) fn new(connection: Connection) -> Self {
        // SQLite has its own time-out, for the file's lock.
        let local = matches!(connection, Connection::Sqlite(_));
        let timeout = if local { Duration::MAX } else { ANSWER_TIMEOUT };
        let is_pooled = matches!(&connection, Connection::Postgres(it) if postgres::is_pooled(it));
        Self { connection, timeout, is_pooled, in_transaction: false, unanswered: false }
    }

    /// For a search that may rightly take long.
    pub(super) fn patient(mut self) -> Self {
        self.timeout = Duration::MAX;
        self
    }

    pub(super) async fn begin(mut self, isolation: Isolation) -> Result<Self> {
        self.in_transaction = true;
        // Each statement must see what was committed while this one waited for a lock.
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

    pub(super) fn is_sqlite(&self) -> bool {
        matches!(self.connection, Connection::Sqlite(_))
    }

    /// After an error, the transaction may have been committed or not.
    pub(super) async fn commit(mut self) -> Result<()> {
        self.control("COMMIT").await?;
        self.in_transaction = false;
        STORE_COMMITS.inc();
        Ok(())
    }

    pub(super) async fn rows<T: Row>(&mut self, sql: Sql<'_>) -> Result<Vec<T>> {
        if self.in_transaction || !self.is_pooled {
            return self.fetch(sql).await;
        }
        // A statement is parsed and run in two exchanges, which must reach one server connection.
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

    pub(super) async fn row<T: Row>(&mut self, sql: Sql<'_>) -> Result<Option<T>> {
        Ok(self.rows(sql).await?.pop())
    }

    pub(super) async fn run(&mut self, sql: Sql<'_>) -> Result<()> {
        self.rows::<()>(sql).await.map(drop)
    }

    /// Runs `head`, a row for each of `items` in their order, and `tail`. PostgreSQL, which may be
    /// far away, takes them in one exchange.
    pub(super) async fn insert<'a, I: Sync, T: Row, const N: usize>(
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

    /// The store's clock, which all processes that share it agree on.
    pub(super) async fn now(&mut self) -> Result<Timestamp> {
        let sql = Sql::new("SELECT ").then(self.clock());
        time(self.row::<(i64,)>(sql).await?.expect("the statement selects one row").0)
    }

    /// The same as an expression, in milliseconds.
    pub(super) fn clock(&self) -> &'static str {
        match self.connection {
            Connection::Sqlite(_) => "CAST(unixepoch('subsec') * 1000 AS BIGINT)",
            Connection::Postgres(_) => {
                "CAST(FLOOR(EXTRACT(EPOCH FROM clock_timestamp()) * 1000) AS BIGINT)"
            }
        }
    }
}

/// Closing rolls back, and keeps a connection in an unknown state out of the pool.
impl Drop for Session {
    fn drop(&mut self) {
        let sound = !(self.in_transaction || self.unanswered);
        match &mut self.connection {
            // The pool would wait for ever for the ping with which it takes a connection back.
            Connection::Postgres(connection) if sound => {
                tokio::spawn(tokio::time::timeout(ANSWER_TIMEOUT, connection.return_to_pool()));
            }
            Connection::Sqlite(_) if sound => {}
            Connection::Sqlite(connection) => connection.close_on_drop(),
            Connection::Postgres(connection) => connection.close_on_drop(),
        }
    }
}

pub(super) fn time(milliseconds: i64) -> Result<Timestamp> {
    Timestamp::from_millisecond(milliseconds).map_err(StoreError::new)
}
