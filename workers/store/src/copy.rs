//! Copies a SQLite store into an empty one in PostgreSQL, in one transaction that is checked before
//! it commits. The tables and their columns are read from the stores, so a migration needs nothing here.

use anyhow::ensure;
use futures_util::TryStreamExt;
use juror_base::model::{Error, Observer};
use juror_core::Hasher;
use serde::Serialize;
use sqlx::{
    AssertSqlSafe, ColumnIndex, Connection, Decode, Executor, PgConnection, Row, SqliteConnection,
    Type,
};

use crate::{Database, Store};

const ROWS_AT_ONCE: usize = 2000;
const BYTES_AT_ONCE: usize = 8 << 20;
/// SQLite reads this many rows ahead of the copy, and each may have 4 MiB.
const ROWS_AHEAD: usize = 8;
/// Lists the tables to copy. It leaves out the members, which are running processes, since none
/// uses the new store yet.
const TABLES: &str = "
    SELECT name FROM sqlite_schema WHERE type = 'table' AND substr(name, 1, 7) <> 'sqlite_'
    AND name NOT IN ('_sqlx_migrations', 'members', 'member_splits')
    ORDER BY name";
/// Lists a PostgreSQL table's columns: the name, the type, and whether the server numbers it.
const COLUMNS: &str = "
    SELECT CAST(attname AS TEXT), format_type(atttypid, NULL), attidentity <> '' FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

#[derive(Serialize)]
pub struct CopiedTable {
    pub table: String,
    pub rows: u64,
}

/// The values of one column, for some rows.
enum Values {
    Int(Vec<Option<i64>>),
    Text(Vec<Option<String>>),
    Bytes(Vec<Option<Vec<u8>>>),
    Bool(Vec<Option<bool>>),
}

/// Summarises a table. The rows' hashes are added up, so their order does not matter.
#[derive(Default, PartialEq)]
struct Checksum {
    rows: u64,
    sum: u128,
}

impl Store {
    /// Copies every table to `target`. Both stores are locked against writes until it ends.
    pub async fn copy_to(
        &self,
        target: &Self,
        observer: &dyn Observer,
    ) -> anyhow::Result<Vec<CopiedTable>> {
        let (Database::Sqlite { writer, .. }, Database::Postgres { writers: pool, .. }) =
            (&self.database, &target.database)
        else {
            return Err(Error::invalid("a copy is from SQLite to PostgreSQL").into());
        };

        // Begin a transaction on each store, on connections outside the pools.
        let options = (*writer.connect_options()).clone().row_buffer_size(ROWS_AHEAD);
        let mut source = SqliteConnection::connect_with(&options).await?;
        let mut from = source.begin_with("BEGIN IMMEDIATE").await?;
        let options = (*pool.connect_options()).clone().statement_cache_capacity(0);
        let mut connection = PgConnection::connect_with(&options).await?;
        let mut to = connection.begin().await?;

        // Refuse a target that is not empty before copying anything.
        let tables: Vec<String> = sqlx::query_scalar(TABLES).fetch_all(&mut *from).await?;
        for table in &tables {
            if sqlx::query(COLUMNS).bind(table).fetch_optional(&mut *to).await?.is_none() {
                return Err(Error::invalid(format!("the table `{table}` is not Juror's")).into());
            }
            let any = format!("LOCK TABLE {table}; SELECT 1 FROM {table} LIMIT 1");
            if to.fetch_optional(AssertSqlSafe(any)).await?.is_some() {
                let why = format!(
                    "{} is in use, if only by `juror doctor`: its table `{table}` has rows; give an empty database",
                    target.location
                );
                return Err(Error::conflict(why).into());
            }
        }
        let mut copied = Vec::new();
        for table in tables {
            let rows = copy_table(&mut from, &mut to, &table, observer).await;
            copied.push(CopiedTable { rows: rows.map_err(|it| it.context(table.clone()))?, table });
        }
        to.commit().await?;
        from.rollback().await?;
        source.close().await?;
        Ok(copied)
    }
}

/// Copies one table and verifies the copy. Returns its number of rows.
async fn copy_table(
    from: &mut SqliteConnection,
    to: &mut PgConnection,
    table: &str,
    observer: &dyn Observer,
) -> anyhow::Result<u64> {
    let columns: Vec<(String, String, bool)> =
        sqlx::query_as(COLUMNS).bind(table).fetch_all(&mut *to).await?;
    let names = Vec::from_iter(columns.iter().map(|it| format!("\"{}\"", it.0))).join(", ");
    let arrays = Vec::from_iter((1..=columns.len()).map(|at| format!("${at}"))).join(", ");
    let select = || AssertSqlSafe(format!("SELECT {names} FROM {table}"));
    let insert = format!("INSERT INTO {table} ({names}) SELECT * FROM UNNEST({arrays})");
    let empty = || Vec::from_iter(columns.iter().map(|(_, kind, _)| Values::of_type(kind)));

    // 1. Stream the rows across, a batch at a time.
    let mut read = Checksum::default();
    let mut values = empty();
    let mut bytes = 0;
    let mut rows = sqlx::query(select()).fetch(from);
    loop {
        let row = rows.try_next().await?;
        if let Some(row) = &row {
            bytes += read.add(row, &mut values)?;
            observer.advance(1, &|| format!("{table}: {} rows", read.rows));
        }
        if row.is_none() || bytes >= BYTES_AT_ONCE || read.rows.is_multiple_of(ROWS_AT_ONCE as u64)
        {
            let query = sqlx::query(AssertSqlSafe(insert.clone())).persistent(false);
            let query = values.into_iter().fold(query, |query, values| match values {
                Values::Int(all) => query.bind(all),
                Values::Text(all) => query.bind(all),
                Values::Bytes(all) => query.bind(all),
                Values::Bool(all) => query.bind(all),
            });
            query.execute(&mut *to).await?;
            values = empty();
            bytes = 0;
        }
        if row.is_none() {
            break;
        }
    }

    // 2. Have new rows numbered after the copied ones, and give the planner its statistics.
    for (name, ..) in columns.iter().filter(|(.., is_numbered)| *is_numbered) {
        let restart = format!(
            "SELECT setval(pg_get_serial_sequence('{table}', '{name}'), MAX({name})) FROM {table}"
        );
        to.execute(AssertSqlSafe(restart)).await?;
    }
    to.execute(AssertSqlSafe(format!("ANALYZE {table}"))).await?;

    // 3. Read the copy back, and compare it with what was read.
    let mut written = Checksum::default();
    let mut rows = sqlx::query(select()).persistent(false).fetch(to);
    while let Some(row) = rows.try_next().await? {
        written.add(&row, &mut empty())?;
    }
    ensure!(written == read, "the copy differs from what was read, so nothing is kept");
    Ok(read.rows)
}

impl Values {
    fn of_type(name: &str) -> Self {
        match name {
            "bigint" => Self::Int(Vec::new()),
            "bytea" => Self::Bytes(Vec::new()),
            "boolean" => Self::Bool(Vec::new()),
            _ => Self::Text(Vec::new()),
        }
    }
}

impl Checksum {
    /// Adds a row to the checksum, and appends its values to `columns`. Returns how many bytes its
    /// texts and blobs have.
    fn add<R: Row>(&mut self, row: &R, columns: &mut [Values]) -> sqlx::Result<usize>
    where
        usize: ColumnIndex<R>,
        for<'r> i64: Decode<'r, R::Database> + Type<R::Database>,
        for<'r> String: Decode<'r, R::Database> + Type<R::Database>,
        for<'r> Vec<u8>: Decode<'r, R::Database> + Type<R::Database>,
        for<'r> bool: Decode<'r, R::Database> + Type<R::Database>,
    {
        fn push<T>(all: &mut Vec<Option<T>>, value: Option<T>) -> Option<&T> {
            all.push(value);
            all.last()?.as_ref()
        }
        let mut hasher = Hasher::new("row");
        let mut bytes = 0;
        for (at, values) in columns.iter_mut().enumerate() {
            hasher = match values {
                Values::Int(all) => {
                    hasher.optional(push(all, row.try_get(at)?).map(|it| it.to_be_bytes()))
                }
                Values::Bool(all) => {
                    hasher.optional(push(all, row.try_get(at)?).map(|it| [u8::from(*it)]))
                }
                Values::Text(all) => {
                    hasher.optional(push(all, row.try_get(at)?).inspect(|it| bytes += it.len()))
                }
                Values::Bytes(all) => {
                    hasher.optional(push(all, row.try_get(at)?).inspect(|it| bytes += it.len()))
                }
            };
        }
        let hash = *hasher.finish().as_bytes().first_chunk().expect("a digest is longer");
        self.rows += 1;
        self.sum = self.sum.wrapping_add(u128::from_be_bytes(hash));
        Ok(bytes)
    }
}
