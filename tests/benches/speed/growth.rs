//! How a worker's speed changes with a long backlog or a large store, and what upgrading one takes.

use std::{ops::Range, time::Duration};

use juror_tests::Upgrade;

use crate::{
    IN_FLIGHT, JOBS, STORES, at_least, at_most, repeated,
    rig::{Figures, Rig, Servers, Store, jobs},
    table::{self, medians, target},
};

const SCORED_FIRST: usize = 10_000;
const STORED: usize = 1_000_000;

/// How an application names its jobs. That decides where in the store's indexes their rows land.
#[derive(Clone, Copy, Debug)]
enum Ids {
    /// As from a counter, or UUIDv7.
    InOrder,
    /// As traces have.
    Random,
}

impl Ids {
    fn jobs(self, numbers: Range<usize>) -> Vec<String> {
        let renamed = numbers.clone().zip(jobs("", numbers)).map(|(number, job)| {
            let id = match self {
                Self::InOrder => (10 * STORED + number).to_string(),
                Self::Random => format!("{:032x}", fastrand::u128(..)),
            };
            job.replacen(&format!(r#""id":"{number}""#), &format!(r#""id":"{id}""#), 1)
        });
        renamed.collect()
    }
}

pub async fn backlog(servers: &Servers) {
    for (store, name) in STORES {
        let run = async |count| {
            servers
                .once(store, IN_FLIGHT, async |rig| rig.worker(jobs("", 0..count), count).await)
                .await
        };
        let runs = repeated(async || [run(JOBS).await, run(10 * JOBS).await]).await;
        compare(name, "Ten times the backlog", medians(&runs));
    }
}

pub async fn stored_results(servers: &Servers, (store, name): (Store, &str)) {
    for ids in [Ids::InOrder, Ids::Random] {
        let large = servers.rig(store, IN_FLIGHT, Duration::ZERO).await;
        large.worker(ids.jobs(0..SCORED_FIRST), SCORED_FIRST).await;
        large.add_rows(&copies(store, ids)).await;
        let mut next = STORED;
        let runs = repeated(async || {
            next += JOBS;
            let score = async |rig: &Rig<'_>| rig.worker(ids.jobs(next - JOBS..next), JOBS).await;
            [servers.once(store, IN_FLIGHT, score).await, score(&large).await]
        });
        let rows = medians(&runs.await);
        large.clear_away().await;
        compare(name, &format!("A million results, ids {ids:?}"), rows);
    }
}

pub async fn upgrade(servers: &Servers) {
    println!();
    for (name, postgres) in [("SQLite", None), ("PostgreSQL", Some(&servers.postgres))] {
        let upgrade = Upgrade::through_kills(STORED / 4, postgres).await;
        println!("       {name}, a million results of 0.2.0: {upgrade:.1?}");
    }
}

fn compare(store: &str, case: &str, rows @ [usual, grown]: [Figures; 2]) {
    table::print(store, ["As usual", case], rows);
    target(
        &format!("{store}, {case}, jobs/s to the usual"),
        grown.rate / usual.rate,
        at_least(0.9),
    );
    let memory = grown.megabytes / usual.megabytes;
    target(&format!("{store}, {case}, memory to the usual"), memory, at_most(1.15));
}

/// Statements that copy the first results, samples and verdicts under new keys, until there are a
/// million of each.
fn copies(store: Store, ids: Ids) -> String {
    let (random_text, random_hash, bytes) = match store {
        Store::Postgres => ("md5(random()::text)", "sha256(random()::text::bytea)", "BYTEA"),
        Store::Sqlite => ("lower(hex(randomblob(16)))", "randomblob(32)", "BLOB"),
    };
    let copy = |offset: usize| {
        let job_id = |number: &str| match ids {
            Ids::InOrder => format!("CAST({} + {number} AS TEXT)", 10 * STORED + offset - 1),
            Ids::Random => random_text.to_owned(),
        };
        format!(
            "INSERT INTO results (id, job_id, rubric, version, status, result, verdicts)
             SELECT {random_text}, CAST({} AS {bytes}), rubric, version, status, result, verdicts
             FROM results WHERE seq <= {SCORED_FIRST};
             INSERT INTO stored_samples (key, fields)
             SELECT CAST({} || substr({random_text}, 1, 16) AS {bytes}), fields
             FROM stored_samples WHERE sample_id <= {SCORED_FIRST};
             INSERT INTO samples SELECT result_seq + {offset}, job, stored_sample + {offset}
             FROM samples WHERE result_seq <= {SCORED_FIRST};
             INSERT INTO verdicts (content_hash, verdict, nanos, reply, made_at)
             SELECT {random_hash}, verdict, nanos, reply, made_at FROM verdicts LIMIT {SCORED_FIRST};",
            job_id("seq"),
            job_id("sample_id"),
        )
    };
    (SCORED_FIRST..STORED).step_by(SCORED_FIRST).map(copy).collect()
}
