//! A webhook that fails for some results, and must get them all in the end.

use std::{collections::HashSet, sync::Mutex};

use super::traffic::{number_of, rubric_of};
use crate::{Received, Receiver};

/// It fails the first try of every fifth job's result.
pub(super) async fn start() -> Receiver {
    let failed = Mutex::new(HashSet::new());
    Receiver::start(move |received| {
        let job = job_of(received);
        let fails = job.is_multiple_of(5) && failed.lock().unwrap().insert(job);
        (if fails { 500 } else { 200 }, String::new())
    })
    .await
}

fn job_of(received: &Received) -> usize {
    number_of(received.json()["data"]["job_id"].as_str().unwrap()).unwrap()
}

/// Waits until it has taken a result of every trace, and says how many traces that is.
pub(super) async fn has_every_trace(sink: &Receiver, jobs: usize) -> usize {
    let traces = (0..jobs).filter(|job| rubric_of(*job) == "whole").count();
    let mut awaited = traces;
    loop {
        let taken = sink.taken(awaited).await;
        let missing = traces - HashSet::<_>::from_iter(taken.iter().map(job_of)).len();
        if missing == 0 {
            return traces;
        }
        awaited = taken.len() + missing;
    }
}
