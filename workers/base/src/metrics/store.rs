//! How much this process asks of the store.

use std::sync::LazyLock;

use prometheus::IntCounter;

pub static STORE_STATEMENTS: LazyLock<IntCounter> =
    LazyLock::new(|| counter("juror_store_statements_total", "Statements sent to the store."));
pub static STORE_COMMITS: LazyLock<IntCounter> =
    LazyLock::new(|| counter("juror_store_commits_total", "Transactions that were committed."));

fn counter(name: &str, help: &str) -> IntCounter {
    IntCounter::new(name, help).expect("its name is valid")
}
