//! Runs each of the store's tests on SQLite and on PostgreSQL.

use std::{collections::BTreeMap, num::NonZeroU32, path::Path};

use futures_util::future::join_all;
use juror_base::config::Location;
use juror_core::{Budget, Cap, Period, Rubric, Usd};
use juror_tests::{RUBRIC, Service, eventually};

use super::{
    db::{migrations, sql::Sql},
    *,
};

macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::tests::Scratch;

            #[tokio::test]
            async fn sqlite() {
                super::$test(Scratch::sqlite()).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$test(Scratch::postgres().await).await;
            }
        }
    )*};
}

pub(super) use on_both_stores;

/// A location for a store that nothing has opened yet.
pub(super) struct Scratch {
    pub(super) location: Location,
    _folder: Option<tempfile::TempDir>,
}

impl Scratch {
    pub(super) fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { location: Location::Sqlite(folder.path().join("juror.db")), _folder: Some(folder) }
    }

    pub(super) async fn postgres() -> Self {
        let database = juror_tests::Database::create(Service::postgres()).await;
        Self { location: Location::parse(&database.url, Path::new("")).unwrap(), _folder: None }
    }

    /// Creates the store as a release with only the first `steps` migrations did.
    pub(super) async fn open_in_format(&self, steps: usize) -> Store {
        if let Location::Sqlite(path) = &self.location {
            std::fs::File::create_new(path).unwrap();
        }
        let old = Store::unprepared(&self.location);
        match &old.database {
            Database::Sqlite { writer, .. } => {
                migrations::migrator(&migrations::IN_SQLITE, steps).run(writer).await
            }
            Database::Postgres { writers, .. } => {
                migrations::migrator(&migrations::IN_POSTGRES, steps).run(writers).await
            }
        }
        .unwrap();
        old
    }

    /// Opens the store. Each handle that this returns acts as a process of its own.
    pub(super) async fn open(&self) -> Store {
        Store::open(&self.location).await.unwrap()
    }
}

pub(super) async fn execute(store: &Store, statement: &'static str) {
    store.database.writer().await.unwrap().run(Sql::new(statement)).await.unwrap();
}

on_both_stores!(
    a_store_from_a_newer_release_is_refused,
    processes_that_start_together_migrate_once_and_mint_each_version_once,
    the_first_format_opens_whole,
    jobs_and_writes_go_on_while_the_pages_use_all_their_readers,
    rates_are_shared_as_members_come_and_go,
    retention_dates_the_rows_of_an_earlier_release_and_deletes_the_old_ones,
);

async fn a_store_from_a_newer_release_is_refused(scratch: Scratch) {
    let newer = "UPDATE _sqlx_migrations SET version = 999 WHERE version = 2";
    execute(&scratch.open().await, newer).await;
    let error = Store::open(&scratch.location).await.err().unwrap();
    assert!(format!("{error:#}").contains("a newer Juror wrote it"), "{error:#}");
    assert!(juror_base::model::is_invalid(&error));
}

async fn processes_that_start_together_migrate_once_and_mint_each_version_once(scratch: Scratch) {
    let published = join_all((0..8).map(async |process| {
        let source = RUBRIC.replace("Polite?", &format!("Polite {}?", process / 2));
        let rubric = Rubric::from_yaml(&source).unwrap();
        let published = scratch.open().await.rubrics.publish(&rubric, &source).await.unwrap();
        (published.version, published.minted)
    }));
    let mut published = published.await;
    published.sort_unstable();
    assert_eq!(published, [1, 2, 3, 4].map(|n| [(n, false), (n, true)]).concat());
}

async fn jobs_and_writes_go_on_while_the_pages_use_all_their_readers(scratch: Scratch) {
    let store = scratch.open().await;
    let Index(for_pages) = store.for_pages().index;
    let connections = match &for_pages {
        Database::Sqlite { readers, .. } => readers.options().get_max_connections(),
        Database::Postgres { readers, .. } => readers.options().get_max_connections(),
    };
    let taken = join_all((0..connections).map(|_| for_pages.reader())).await;
    assert!(taken.iter().all(Result::is_ok));
    let content_hash = juror_core::Hasher::new("any verdict").finish();
    assert!(store.records.verdict(content_hash).await.unwrap().is_none());
    for_pages.transaction().await.unwrap().commit().await.unwrap();
}

async fn the_first_format_opens_whole(scratch: Scratch) {
    let old = scratch.open_in_format(1).await;
    for statement in [
        "INSERT INTO accounts VALUES ('all', 'total', 0, 70, 7, 2, 10, 20, 2, 1)",
        r#"INSERT INTO holds VALUES (1, '[["all","total",0]]', 20, 2, 0, FALSE)"#,
        "INSERT INTO halted_judges VALUES ('j', 'too dear')",
    ] {
        execute(&old, statement).await;
    }
    let hash = juror_core::Hasher::new("test").finish();
    let verdict = Sql::new(r#"INSERT INTO verdicts VALUES ($1, '{"score": 1, "reason": "kept"}')"#);
    old.database.writer().await.unwrap().run(verdict.bind(hash.as_bytes())).await.unwrap();

    let store = scratch.open().await;
    let budget = Budget::new("all", Cap::default(), Period::Total);
    let account = store.ledger.statuses(&[budget]).await.unwrap()[0].account;
    let amounts = [account.spent.usd, account.presumed, account.held.usd].map(Usd::nanos);
    assert_eq!((amounts, account.spent.tokens, account.spent.calls), ([90, 30, 0], 9, 3));
    assert_eq!(store.records.verdict(hash).await.unwrap().unwrap().0.reason, "kept");
    let halt = &store.controls.blocks().await.unwrap()[0];
    assert_eq!((halt.judge(), halt.kind, &*halt.reason), (Some("j"), BlockKind::Halt, "too dear"));
}

async fn retention_dates_the_rows_of_an_earlier_release_and_deletes_the_old_ones(scratch: Scratch) {
    let released = scratch.open_in_format(4).await;
    let young = jiff::Timestamp::now();
    let old = jiff::Timestamp::from_second(86_400).unwrap();
    let mut transaction = released.database.transaction().await.unwrap();
    for id in 0..1100 {
        let result = serde_json::json!({"finished_at": if id < 600 { young } else { old }});
        let sql = Sql::new(
            "INSERT INTO results (id, job_id, status, result) VALUES ($1, $2, 'scored', $3)",
        );
        let sql = sql.bind(id.to_string()).bind(&b"job"[..]).bind(result.to_string());
        transaction.run(sql).await.unwrap();
    }
    transaction.commit().await.unwrap();

    let store = scratch.open().await;
    assert_eq!(store.erasure.prune(Duration::from_secs(3600)).await.unwrap(), 500);
    let kept = Sql::new("SELECT COUNT(*), MIN(finished_at) FROM results");
    let kept: Option<(i64, i64)> = store.database.reader().await.unwrap().row(kept).await.unwrap();
    assert_eq!(kept, Some((600, young.as_millisecond())));
}

async fn rates_are_shared_as_members_come_and_go(scratch: Scratch) {
    let rate = |requests, tokens| Rate {
        requests: NonZeroU32::new(requests),
        tokens: NonZeroU32::new(tokens),
    };
    let first = scratch.open().await;
    let second = scratch.open().await;
    execute(&first, r#"INSERT INTO members (id, seen_at, budgets, rates) VALUES (1, 0, '[]', '{"j": {"requests": 1}}')"#).await;
    first.members.register(&[], &BTreeMap::from([("j", rate(600, 0))])).await.unwrap();
    let alone = Share { rate: rate(600, 0), members: 1 };
    assert_eq!(first.members.share("j"), alone, "the member that died is evicted");

    let rates = BTreeMap::from([("j", rate(900, 5000)), ("other", rate(1, 1))]);
    second.members.register(&[], &rates).await.unwrap();
    let shared = Share { rate: rate(600, 5000), members: 2 };
    assert_eq!(second.members.share("j"), shared);
    eventually("the newcomer to count", async || first.members.share("j") == shared).await;
    second.close().await;
    eventually("its share to come back", async || first.members.share("j") == alone).await;
}
