//! What features cost, beside the plain run on the same jobs.

use std::time::Duration;

use juror_tests::Receiver;

use crate::{
    IN_FLIGHT, JOBS, STORES, at_least, repeated,
    rig::{Servers, jobs},
    table::{self, medians, target},
};

const EACH: &str =
    "[[budgets]]\nname = 'customer'\nper = 'month'\neach = 'tag:tenant'\nusd = 100\n";
const MORE: &str = "[[budgets]]\nname = 'paced'\nper = 'day'\nusd = 1000000\npace = true\n\
    [[rules]]\nrubrics = ['safety']\n\
    [redact]\nbuiltin = ['email', 'phone', 'card', 'iban', 'secret']\n";
const ROWS: [(&str, f64); 4] = [
    ("Plain", 1.0),
    ("A cap for each of 10,000", 0.85),
    ("All on, with a sink for alarms", 0.75),
    ("All on, with a sink for results", 0.75),
];

pub async fn run(servers: &Servers) {
    let tagged = |(number, job): (usize, String)| {
        job.replacen('{', &format!(r#"{{"tags":{{"tenant":"t{}"}},"#, number % 10_000), 1)
    };
    for (store, name) in STORES {
        let once = async |config: &str, sink_takes: Option<&str>| {
            let (rig, hook) =
                (servers.rig(store, IN_FLIGHT, Duration::ZERO).await, Receiver::taking_all().await);
            let sink =
                sink_takes.map(|topic| format!("{}on = ['{topic}']\n", hook.sink("webhook")));
            rig.add_to_config(&(config.to_owned() + &sink.unwrap_or_default()));
            let jobs = jobs("", 0..JOBS).into_iter().enumerate().map(tagged).collect();
            let figures = rig.worker(jobs, JOBS).await;
            rig.clear_away().await;
            figures
        };
        let all = EACH.to_owned() + MORE;
        let runs = repeated(async || {
            [
                once("", None).await,
                once(EACH, None).await,
                once(&all, Some("alarms")).await,
                once(&all, Some("results")).await,
            ]
        });
        let rows = medians(&runs.await);
        table::print(name, ROWS.map(|row| row.0), rows);
        for ((case, least), row) in ROWS.iter().zip(rows).skip(1) {
            target(
                &format!("{name}, {case}, jobs/s to plain"),
                row.rate / rows[0].rate,
                at_least(*least),
            );
        }
    }
}
