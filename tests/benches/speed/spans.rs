//! Spans into one intake under a trace rule, while every trace stays open, and then through to results.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use juror_tests::{Span, Worker, export_as_protobuf};

use crate::{
    STORES, at_least, at_most, repeated,
    rig::{Servers, Store},
    table::{median, target},
    usage,
};

const RULE: &str = "[[rules]]\nrubrics = ['faithfulness']\nscope = 'trace'\nidle_seconds = 3600\n";
const TRACES: usize = 5000;
/// Of five spans each, which is about an SDK's batch of 512.
const TRACES_IN_A_BATCH: usize = 100;
const EXPORTERS: usize = 4;

pub async fn run(servers: &Servers) {
    let batch = |number: usize| {
        let traces = number * TRACES_IN_A_BATCH..(number + 1) * TRACES_IN_A_BATCH;
        export_as_protobuf(&traces.flat_map(trace).collect::<Vec<_>>())
    };
    let batches: Vec<_> = (0..10 * TRACES / TRACES_IN_A_BATCH).map(batch).collect();
    println!("\n       Bytes in a span: {}", batches[0].len() / TRACES_IN_A_BATCH / 5);
    for (store, name) in STORES {
        let runs = repeated(async || once(servers, store, &batches).await).await;
        let [rate, cpu, few, many] = [0, 1, 2, 3].map(|at| median(runs.iter().map(|run| run[at])));
        target(
            &format!("{name}, spans a second ({cpu:.3} ms of the intake's CPU each)"),
            rate,
            at_least(5000.0),
        );
        target(
            &format!("{name}, peak MB with 50,000 open traces ({few:.0} with 5,000)"),
            many,
            at_most((1.25 * few).round()),
        );
        let runs = repeated(async || to_results(servers, store, &batches).await).await;
        let [rate, few, many] = [0, 1, 2].map(|at| median(runs.iter().map(|run| run[at])));
        let measure = format!(
            "{name}, {rate:.0} spans a second to results, peak MB for 50,000 traces ({few:.0} for 5,000)"
        );
        target(&measure, many, at_most((1.25 * few).round()));
    }
}

/// Ids are spread as random ones are.
fn trace(number: usize) -> [Span; 5] {
    let (page, question) = (format!("Page {number}. ").repeat(120), format!("Question {number}?"));
    let mut spans = [
        Span::root(number).with("input.value", &question).with("openinference.span.kind", "CHAIN"),
        Span::search(number, 2, &page),
        Span::tool(number, 3, &"Done. ".repeat(50)),
        Span::new(number, 4, "SELECT").with("db.system", "postgresql"),
        Span::call(
            number,
            5,
            &format!("{page}{question}"),
            &format!("{}{number}", "A reply. ".repeat(50)),
        ),
    ];
    let id = format!("{:032x}", fastrand::Rng::with_seed(number as u64).u128(..));
    spans.iter_mut().for_each(|span| span.0["traceId"] = id.as_str().into());
    spans
}

/// The rate, the CPU for a span, and the peak memory after a tenth and after all.
async fn once(servers: &Servers, store: Store, batches: &[Vec<u8>]) -> [f64; 4] {
    let rig = servers.rig(store, 64, Duration::ZERO).await;
    rig.add_to_config(RULE);
    let intake = rig.project.intake().await;
    let (started, mut peaks) = (Instant::now(), Vec::new());
    for part in <[_; 2]>::from(batches.split_at(batches.len() / 10)) {
        let sending = stream::iter(part).map(|batch| Worker::export_to(&intake.url, batch.clone()));
        assert!(sending.buffer_unordered(EXPORTERS).all(async |status| status == 200).await);
        peaks.push(usage::peak_megabytes(intake.pid()));
    }
    let (spans, seconds) = (50.0 * TRACES as f64, started.elapsed().as_secs_f64());
    assert_eq!(intake.metric("juror_intake_spans_kept_total").await, spans);
    let cpu = usage::cpu_seconds(intake.pid()) * 1e3 / spans;
    intake.stop().await;
    rig.clear_away().await;
    [spans / seconds, cpu, peaks[0], peaks[1]]
}

/// The rate of the last nine tenths, and the peak memory of an intake and a worker after a tenth and after all.
async fn to_results(servers: &Servers, store: Store, batches: &[Vec<u8>]) -> [f64; 3] {
    let rig = servers.rig(store, 256, Duration::ZERO).await;
    rig.add_to_config(&RULE.replace("3600", "1").replace("faithfulness", "safety"));
    let both = [rig.project.intake().await, rig.project.worker().await];
    let (mut traces, mut rate, mut peaks) = (0, 0.0, Vec::new());
    for part in <[_; 2]>::from(batches.split_at(batches.len() / 10)) {
        let started = Instant::now();
        let sending =
            stream::iter(part).map(|batch| Worker::export_to(&both[0].url, batch.clone()));
        assert!(sending.buffer_unordered(EXPORTERS).all(async |status| status == 200).await);
        traces += part.len() * TRACES_IN_A_BATCH;
        rig.published(traces).await;
        rate = (5 * part.len() * TRACES_IN_A_BATCH) as f64 / started.elapsed().as_secs_f64();
        peaks.push(both.iter().map(|it| usage::peak_megabytes(it.pid())).sum());
    }
    futures_util::future::join_all(both.map(Worker::stop)).await;
    assert_eq!(rig.judge.calls(), traces);
    rig.clear_away().await;
    [rate, peaks[0], peaks[1]]
}
