//! A project on either store, for tests that look inside the store or change it.

use sqlx::{AssertSqlSafe, Connection, Row, SqliteConnection};

use crate::{Database, Project, Service};

/// A project on one of the two stores, with SQL for either.
pub struct Stored {
    pub project: Project,
    pub postgres: Option<Database>,
}

impl Stored {
    pub async fn on_both(config: &str) -> [Self; 2] {
        let database = Database::create(Service::postgres()).await;
        let mut project = Project::with_config(config);
        project.set_env("JUROR_STORE", &database.url);
        [Self { project, postgres: Some(database) }, Self::on_sqlite(config)]
    }

    pub fn on_sqlite(config: &str) -> Self {
        Self { project: Project::with_config(config), postgres: None }
    }

    pub async fn sqlite(&self) -> SqliteConnection {
        let url = format!("sqlite://{}", self.project.path().join("juror.db").display());
        SqliteConnection::connect(&url).await.unwrap()
    }

    pub async fn execute(&self, statements: &str) {
        match &self.postgres {
            Some(database) => database.execute(&statements.replace("BLOB", "BYTEA")).await,
            None => {
                let statements = sqlx::raw_sql(AssertSqlSafe(statements.to_owned()));
                let mut connection = self.sqlite().await;
                statements.execute(&mut connection).await.unwrap();
                connection.close().await.unwrap();
            }
        }
    }

    /// Whether any row of any table has this text.
    pub async fn has_text(&self, text: &str) -> bool {
        let Some(database) = &self.postgres else {
            let mut store = self.sqlite().await;
            let tables = sqlx::raw_sql("SELECT name FROM sqlite_schema WHERE type = 'table'");
            for table in tables.fetch_all(&mut store).await.unwrap() {
                let all = AssertSqlSafe(format!("SELECT * FROM {}", table.get::<String, _>(0)));
                for row in sqlx::raw_sql(all).fetch_all(&mut store).await.unwrap() {
                    let mut texts =
                        (0..row.len()).filter_map(|at| row.try_get::<String, _>(at).ok());
                    if texts.any(|found| found.contains(text)) {
                        return true;
                    }
                }
            }
            return false;
        };
        let search = "SELECT COUNT(*) FROM pg_tables WHERE schemaname = 'public' AND strpos(CAST(
            query_to_xml('SELECT * FROM ' || tablename, false, false, '') AS TEXT), $1) > 0";
        let mut store = sqlx::PgConnection::connect(&database.url).await.unwrap();
        sqlx::query(search).bind(text).fetch_one(&mut store).await.unwrap().get::<i64, _>(0) > 0
    }

    pub async fn number(&self, query: &'static str) -> i64 {
        match &self.postgres {
            Some(database) => database.number(query).await,
            None => sqlx::raw_sql(query).fetch_one(&mut self.sqlite().await).await.unwrap().get(0),
        }
    }

    /// SQL for `text`, so many times over. Scoring large jobs would take a debug build far longer.
    pub fn repeated(&self, text: &str, times: usize) -> String {
        match self.postgres {
            Some(_) => format!("repeat('{text}', {times})"),
            None => format!("replace(hex(zeroblob({times})), '00', '{text}')"),
        }
    }

    /// The room that all tables and indexes take.
    pub async fn bytes(&self) -> i64 {
        self.number(match self.postgres {
            Some(_) => {
                "SELECT CAST(SUM(pg_total_relation_size(relid)) AS BIGINT) FROM pg_stat_user_tables"
            }
            None => "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
        })
        .await
    }
}
