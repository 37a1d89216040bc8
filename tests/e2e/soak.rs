//! A short `make soak`.

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "slow: run `make test-slow`"]
async fn a_short_soak_loses_nothing_and_keeps_every_cap() {
    juror_tests::Soak { jobs: 8000, faults: 20, seed: 1 }.run().await;
}
