//! A fleet with every feature in play, through seeded faults, and then the guarantees.

mod faults;
mod forgetting;
mod judge;
mod results;
mod settings;
mod sink;
mod traffic;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::watch;

use self::{faults::Servers, judge::Script, results::Tally};
use crate::{ScriptedJudge, nanos};

const CUSTOMERS: usize = 50;
/// The first of them have caps that pay for about half of their jobs.
const CAPPED: usize = 5;
/// The fleet's cap for each job, which is about half as much again as one costs.
const USD_FOR_A_JOB: f64 = 0.0007;
/// Longer than a job's longest wait in the broker.
const STALL: Duration = Duration::from_secs(400);
/// Longer than a stall, and short enough that a whole run deletes results while it goes on.
const RETENTION: Duration = Duration::from_secs(600);

#[derive(Clone, Copy)]
pub struct Soak {
    pub jobs: usize,
    pub faults: usize,
    pub seed: u64,
}

impl Soak {
    /// Panics if a guarantee fails, and prints what happened.
    pub async fn run(self) {
        let script = Arc::new(Script::new());
        let own = script.clone();
        let judge = ScriptedJudge::start(move |call| own.answer(call)).await;
        let sink = sink::start().await;
        let mut servers = Servers::start(self.configs(&judge, &sink), script.clone()).await;
        let (tally, started) = (watch::Sender::new(Tally::new(self.jobs)), Instant::now());
        let is_away = servers.collector_is_away();
        let collecting =
            tokio::spawn(results::collect(servers.queue_names(), tally.clone(), is_away));
        let (allowed, intakes) = (watch::Sender::new(0), servers.intake_urls());
        let sending = tokio::spawn(traffic::send(self.jobs, allowed.subscribe(), intakes));

        let (mut random, step) = (fastrand::Rng::with_seed(self.seed), self.jobs / self.faults);
        let faults = faults::plan(self.faults, &mut random);
        for (number, &fault) in faults.iter().enumerate() {
            // Jobs that wait for a batch or a retry hold up no fault.
            allowed.send_replace((number + 2) * step + self.jobs / 100);
            reaches(&tally, (number * step).saturating_sub(self.jobs / 20)).await;
            servers.roll_out(number, self.faults).await;
            servers.suffer(fault, &mut random).await;
            if number % (self.faults / 20).max(1) == 0 {
                let ended = tally.borrow().ended;
                eprintln!("{:.0?}: {number} faults, {ended} jobs ended", started.elapsed());
            }
        }
        allowed.send_replace(self.jobs);
        reaches(&tally, self.jobs).await;
        sending.await.unwrap();
        let delivered = sink::has_every_trace(&sink, self.jobs).await;
        let took = started.elapsed();
        servers.stop().await;
        collecting.abort();

        println!("{} jobs and {} faults took {took:.0?}.", self.jobs, self.faults);
        println!("Faults: {}", faults::describe(&faults));
        println!("The failing webhook got the results of all {delivered} traces.");
        tally.borrow().check();
        forgetting::check_that_the_store_has_no_marker(&servers.database).await;
        self.check_bills(&servers, &judge, &script).await;
        check_retention(&servers).await;
    }

    fn cap_of(self, customer: usize) -> f64 {
        let share = if customer < CAPPED { 0.3 } else { 10.0 };
        (self.jobs as f64 * USD_FOR_A_JOB * share / CUSTOMERS as f64 * 1e6).round() / 1e6
    }

    async fn check_bills(self, servers: &Servers, judge: &ScriptedJudge, script: &Script) {
        let Servers { database, project, .. } = servers;
        database.advance(Duration::from_secs(700)).await;
        let budget = project.budget().await;
        let [spent, cap, presumed] =
            ["spent_usd", "limit_usd", "presumed_usd"].map(|field| nanos(&budget[field]));
        let (bill, of_cap) = (judge.bill_nanos(), |nanos: u64| 100.0 * nanos as f64 / cap as f64);
        // A rubric's calls to one judge all have one size, so the largest hold is a whole one.
        let [lost, kept, whole] = [
            "SELECT COUNT(*) FROM holds WHERE expired",
            "SELECT CAST(COALESCE(SUM(nanos), 0) AS BIGINT) FROM holds WHERE expired",
            "SELECT CAST(COALESCE(SUM(most), 0) AS BIGINT)
             FROM (SELECT MAX(nanos) OVER (PARTITION BY line) AS most FROM holds WHERE expired) AS lost",
        ]
        .map(|query| database.number(query));
        let (lost, kept, whole) = (lost.await, kept.await as u64, whole.await as u64);
        println!(
            "Of the cap, {} calls were billed {:.2}%, and the ledger charged {:.2}%, with {:.2}% presumed.\n\
             Crashes left {lost} holds, presumed at {:.2}% of the cap. Whole, they would be at least {:.2}%.",
            judge.calls(),
            of_cap(bill),
            of_cap(spent),
            of_cap(presumed),
            of_cap(kept),
            of_cap(whole),
        );
        assert!(bill <= spent && spent <= cap, "billed {bill}, charged {spent}, capped at {cap}");
        let used = |customer| script.bill_of(customer) as f64 / 1e9 / self.cap_of(customer);
        let most = (0..CUSTOMERS).map(used).fold(0.0, f64::max);
        println!("The customer nearest to its cap was billed {:.2}% of it.", most * 100.0);
        assert!(most <= 1.0);

        let open = "SELECT COUNT(*) FROM account_lines WHERE held_nanos + held_calls > 0";
        assert_eq!(database.number(open).await, 0, "no hold is left open");
    }
}

/// Every result is stored until it is past the retention, and then none of its text is left.
async fn check_retention(Servers { database, project, .. }: &Servers) {
    let stored = "SELECT COUNT(*) FROM results WHERE status = 'scored'";
    assert!(database.number(stored).await > 0);
    database.advance(RETENTION).await;
    project.score(&["{}"]).await.exits(3);
    assert_eq!(database.tables_with("Thank you for asking").await, [""; 0]);
}

/// Waits until so many jobs have ended, for as long as any does.
async fn reaches(tally: &watch::Sender<Tally>, jobs: usize) {
    let mut tally = tally.subscribe();
    loop {
        let ended = tally.borrow().ended;
        if ended >= jobs {
            return;
        }
        let more = tokio::time::timeout(STALL, tally.wait_for(|tally| tally.ended > ended));
        let has_stalled = more.await.is_err();
        assert!(!has_stalled, "jobs are lost, such as {:?}", tally.borrow().first_open());
    }
}
