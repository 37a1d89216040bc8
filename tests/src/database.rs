//! An empty PostgreSQL database, with a clock that the test can move.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use sqlx::{AssertSqlSafe, Connection, PgConnection, Row, postgres::PgConnectOptions};

use crate::{Service, eventually};

/// Juror reads the time from `clock_timestamp()`, and the search path finds this one first.
const CLOCK: &str = "
    CREATE TABLE clock (ahead INTERVAL NOT NULL);
    INSERT INTO clock VALUES ('0');
    CREATE FUNCTION public.clock_timestamp() RETURNS TIMESTAMPTZ LANGUAGE sql
    AS 'SELECT pg_catalog.clock_timestamp() + ahead FROM clock'";

pub struct Database {
    pub url: String,
}

impl Database {
    pub async fn create(server: &Service) -> Self {
        let database = Self::plain(server).await;
        database
            .execute(&format!(
                "ALTER DATABASE {} SET search_path = public, pg_catalog",
                database.name()
            ))
            .await;
        database.execute(CLOCK).await;
        database
    }

    /// With PostgreSQL's own clock.
    pub async fn plain(server: &Service) -> Self {
        static CREATED: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test_{}", CREATED.fetch_add(1, Ordering::Relaxed));
        let admin = Self { url: server.url.clone() };
        eventually("PostgreSQL", async || PgConnection::connect(&admin.url).await.is_ok()).await;
        admin.execute(&format!("CREATE DATABASE {name}")).await;
        let (address, _) = server.url.rsplit_once('/').unwrap();
        Self { url: format!("{address}/{name}") }
    }

    pub async fn remove(self, server: &Service) {
        let admin = Self { url: server.url.clone() };
        admin.execute(&format!("DROP DATABASE {} WITH (FORCE)", self.name())).await;
    }

    fn name(&self) -> &str {
        self.url.rsplit('/').next().unwrap()
    }

    pub async fn advance(&self, by: Duration) {
        let seconds = by.as_secs_f64();
        self.execute(&format!("UPDATE clock SET ahead = ahead + '{seconds} seconds'")).await;
    }

    /// Sets the clock to an RFC 3339 time, from which it runs on.
    pub async fn set_clock(&self, time: &str) {
        let ahead = format!("TIMESTAMPTZ '{time}' - pg_catalog.clock_timestamp()");
        self.execute(&format!("UPDATE clock SET ahead = {ahead}")).await;
    }

    pub async fn number(&self, query: &'static str) -> i64 {
        sqlx::raw_sql(query).fetch_one(&mut self.connect().await).await.unwrap().get(0)
    }

    /// Each table's name, and its rows as text. Bytes are in hexadecimal.
    pub async fn dump(&self) -> Vec<(String, String)> {
        let mut connection = self.connect().await;
        let tables = "SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = 'public'";
        let mut dump = Vec::new();
        for row in sqlx::raw_sql(tables).fetch_all(&mut connection).await.unwrap() {
            let table: String = row.get(0);
            let rows =
                format!("SELECT COALESCE(string_agg(CAST(t AS TEXT), ' '), '') FROM {table} t");
            let rows = sqlx::raw_sql(AssertSqlSafe(rows)).fetch_one(&mut connection).await;
            dump.push((table, rows.unwrap().get(0)));
        }
        dump
    }

    /// The tables of which a row has `text`. Unlike a dump, this suits a store of any size.
    pub async fn tables_with(&self, text: &str) -> Vec<String> {
        let mut connection = self.connect().await;
        let tables = "SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = 'public'";
        let mut found = Vec::new();
        for row in sqlx::raw_sql(tables).fetch_all(&mut connection).await.unwrap() {
            let table: String = row.get(0);
            let search =
                format!("SELECT 1 FROM {table} t WHERE strpos(CAST(t AS TEXT), $1) > 0 LIMIT 1");
            let row = sqlx::query(AssertSqlSafe(search)).bind(text).fetch_optional(&mut connection);
            found.extend(row.await.unwrap().map(|_| table));
        }
        found
    }

    pub async fn execute(&self, statements: &str) {
        let statements = sqlx::raw_sql(AssertSqlSafe(statements.to_owned()));
        statements.execute(&mut self.connect().await).await.unwrap();
    }

    /// The ledger's lock is taken until the connection is dropped.
    pub async fn lock_the_ledger(&self) -> PgConnection {
        self.holding("SELECT pg_advisory_lock(457236508530)").await
    }

    /// No process works on the index of results until the connection is dropped.
    pub async fn lock_the_index(&self) -> PgConnection {
        self.holding("SELECT pg_advisory_lock(117052546183785)").await
    }

    async fn holding(&self, lock: &'static str) -> PgConnection {
        let mut connection = self.connect().await;
        sqlx::raw_sql(lock).execute(&mut connection).await.unwrap();
        connection
    }

    async fn connect(&self) -> PgConnection {
        // So that it works through a pooler too.
        let options = self.url.parse::<PgConnectOptions>().unwrap().extra_float_digits(None);
        PgConnection::connect_with(&options).await.unwrap()
    }
}
