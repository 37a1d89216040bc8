//! The judges' script, with each customer's bill. A reply that fails shows the wrong score.

use std::{sync::Mutex, time::Duration};

use serde_json::json;

use super::{CUSTOMERS, settings::DEAR, traffic::right_score};
use crate::{Call, Reply};

/// Long enough that a kill meets calls in flight.
const LATENCY: Duration = Duration::from_millis(20);

pub(super) struct Script {
    bills: Mutex<[u64; CUSTOMERS]>,
    /// How each of the next calls fails.
    failures: Mutex<Vec<u8>>,
}

impl Script {
    pub(super) fn new() -> Self {
        Self { bills: Mutex::new([0; CUSTOMERS]), failures: Mutex::default() }
    }

    pub(super) fn fail(&self, random: &mut fastrand::Rng) {
        self.failures.lock().unwrap().extend(vec![random.u8(..6); random.usize(1..8)]);
    }

    pub(super) fn bill_of(&self, customer: usize) -> u64 {
        self.bills.lock().unwrap()[customer]
    }

    pub(super) fn answer(&self, call: &Call) -> Reply {
        if call.is_probe() {
            return call.verdict(1);
        }
        let (job, busy) = (call.job(), json!({"message": "Try again."}));
        let (right, wrong) = (right_score(job), 1 - right_score(job));
        let mut reply = match self.failures.lock().unwrap().pop() {
            Some(0) => Reply::error(500, busy),
            Some(1) => Reply::error(503, busy),
            Some(2) => Reply::error(429, busy).header("retry-after-ms", "100"),
            Some(3) => call.verdict(wrong + 2),
            Some(4) => call.says(&format!("I would say {wrong}.")),
            Some(_) => {
                call.verdict(wrong).edit(|it| it["choices"][0]["finish_reason"] = "length".into())
            }
            None if call.model() == "second" && job % 3 == 0 => call.verdict(wrong),
            None => call.verdict(right),
        };
        reply.bill_nanos <<= u8::from(call.model().ends_with(DEAR));
        self.bills.lock().unwrap()[job % CUSTOMERS] += reply.bill_nanos >> u8::from(call.in_batch);
        reply.after(LATENCY)
    }
}
