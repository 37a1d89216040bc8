//! A worker's speed while people use its pages and its API.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use juror_tests::Worker;

use crate::{
    IN_FLIGHT, JOBS, STORES, at_least,
    queries::{ROUTES, rows},
    repeated,
    rig::{Figures, Servers, jobs},
    table::{self, median, medians, target},
};

const READERS: usize = 16;
const STORED: usize = 100_000;
/// How long a reader looks at an answer before asking for the next.
const PAUSE: Duration = Duration::from_secs(1);

pub async fn run(servers: &Servers) {
    for (store, name) in STORES {
        let rig = servers.rig(store, IN_FLIGHT, Duration::ZERO).await;
        // The pages show live results once there are any, so the stored ones must be live too.
        let stored = rows(&rig, store, STORED).await;
        rig.add_rows(&stored.replace(r#""lane":"offline""#, r#""lane":"live""#)).await;
        let mut next = STORED;
        let mut new_jobs = || {
            next += JOBS;
            jobs("", next - JOBS..next)
        };
        let [paused, unpaused] = [(); 2].map(|()| RefCell::new(Vec::new()));
        let runs = repeated(async || {
            [
                rig.worker(new_jobs(), JOBS).await,
                rig.worker_beside(new_jobs(), JOBS, async |it| read(it, PAUSE, &paused).await)
                    .await,
                rig.worker_beside(new_jobs(), JOBS, async |it| {
                    read(it, Duration::ZERO, &unpaused).await
                })
                .await,
            ]
        });
        let rows @ [alone, with_pauses, without_pauses]: [Figures; 3] = medians(&runs.await);
        rig.clear_away().await;
        table::print(name, ["No readers", "Readers who pause", "Readers who never pause"], rows);
        for (who, figures, waits) in
            [("pause", with_pauses, paused), ("never pause", without_pauses, unpaused)]
        {
            let wait = median(waits.into_inner());
            target(
                &format!(
                    "{name}, jobs/s beside readers who {who} (and wait {wait:.0} ms), to none"
                ),
                figures.rate / alone.rate,
                at_least(0.8),
            );
        }
    }
}

/// Each reader goes round all the routes from a place of its own, and notes how many milliseconds
/// each answer took.
async fn read(worker: &Worker, pause: Duration, waits: &RefCell<Vec<f64>>) {
    let reader = async |number: usize| {
        for route in ROUTES.iter().cycle().skip(number * ROUTES.len() / READERS) {
            let started = Instant::now();
            let (status, body) = worker.get(route).await;
            assert_eq!(status, 200, "{route}: {body}");
            waits.borrow_mut().push(started.elapsed().as_secs_f64() * 1e3);
            tokio::time::sleep(pause).await;
        }
    };
    join_all((0..READERS).map(reader)).await;
}
