//! Many workers on one RabbitMQ and one PostgreSQL. `Fleet::finish` checks that bill <= ledger <=
//! cap, that every job has a result, that no scored result changes, and that no hold is open. A test
//! of the cap sends more than it can pay for, and ends with `Fleet::finish_at_the_cap`.

mod batch_terms;
mod batches;
mod broker;
mod budgets;
mod crashes;
mod judge;
mod rollouts;
mod store;
mod tls;
mod traces;

use juror_tests::{Ending, Fleet, ScriptedJudge, budget};

use crate::count;

/// What the scripted judge bills for one of `jobs`.
const CALL_NANOS: u64 = 155_000;

/// The judge as it is, and a budget to spare.
async fn fleet(judge: ScriptedJudge) -> Fleet {
    Fleet::new(judge, &roomy()).await
}

fn capped(usd: f64) -> String {
    format!("JUDGE{}", budget(usd))
}

fn roomy() -> String {
    capped(100.0)
}

/// For a fleet in which no call went unaccounted.
#[track_caller]
fn all_scored_and_charged_exactly(ending: &Ending) {
    assert_eq!(count(&ending.results, "/status", "scored"), ending.results.len());
    assert_eq!((ending.excess_nanos, ending.presumed_nanos), (0, 0));
}

/// What the first `calls` are presumed to cost, if their worker was lost. The hold of one that was
/// made again falls to its counted input and a tenth, with the whole output cap.
async fn lost(fleet: &Fleet, calls: usize) -> u64 {
    let (log, hold) = (fleet.judge.log(), fleet.project.one_hold().await);
    let (lost, later) = log.split_at(calls);
    let presumed = lost.iter().map(|call| {
        let tokens = call.prompt().len() as u64 / 4 + 50;
        let is_made_again = later.iter().any(|other| other.prompt() == call.prompt());
        if is_made_again { (tokens + tokens / 10) * 1000 + 250_000 } else { hold }
    });
    presumed.sum()
}
