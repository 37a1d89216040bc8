//! `make soak`. JOBS, FAULTS and JUROR_TEST_SEED change it.

#[tokio::main]
async fn main() {
    rlimit::increase_nofile_limit(8192).unwrap();
    let setting = |name, usual| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let (jobs, faults) = (setting("JOBS", 1_000_000), setting("FAULTS", 1000));
    juror_tests::Soak { jobs, faults, seed: setting("JUROR_TEST_SEED", 1) as u64 }.run().await;
}
