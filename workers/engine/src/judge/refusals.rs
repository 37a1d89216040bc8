//! Kinds of request that a server turns out to refuse, whatever their text.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{Fault, Judge, Request, endpoint::Response};

/// Phrases in a refusal that may be about `logprobs`. The second is OpenRouter's, which names no
/// field.
const ABOUT_LOGPROBS: [&str; 2] = ["logprob", "requested parameters"];
/// The code and the words with which a batch deployment at Azure refuses an ordinary call.
const NOT_THIS_OPERATION: [&str; 2] = ["operationnotsupported", "operation does not work with"];
/// The advice that is added to the message of such a refusal.
const ONLY_BATCHES: &str = "(a batch deployment takes no ordinary calls: name it in the judge's \
                            `batch_model`, and an ordinary one in `model`)";

/// The kinds of request that this process has seen one judge refuse.
#[derive(Default)]
pub struct Refusals {
    logprobs: AtomicBool,
    ordinary_calls: AtomicBool,
}

impl Refusals {
    /// Whether the judge refuses requests for log-probabilities.
    pub fn refuses_logprobs(&self) -> bool {
        self.logprobs.load(Relaxed)
    }

    /// Records that the judge refuses log-probabilities, so that no later request asks for them.
    pub fn record_logprobs_refusal(&self) {
        self.logprobs.store(true, Relaxed);
    }

    /// Whether the judge takes only batched calls.
    pub fn refuses_ordinary_calls(&self) -> bool {
        self.ordinary_calls.load(Relaxed)
    }
}

/// Whether an error's message may be about `logprobs`.
pub fn mentions_logprobs(words: &str) -> bool {
    let words = words.to_lowercase();
    ABOUT_LOGPROBS.iter().any(|sign| words.contains(sign))
}

impl Judge {
    /// Turns `fault` into `Unexplained` if the server may refuse only this kind of request: one
    /// that asks for log-probabilities, or an ordinary call to a batch deployment. A probe then
    /// finds out, and the whole judge is not paused for it.
    pub(super) fn reconsider(&self, fault: Fault, request: &Request, response: &Response) -> Fault {
        if !matches!(fault, Fault::Blocked(_) | Fault::Forbidden(_) | Fault::Unexplained(_)) {
            return fault;
        }
        if request.asks_for_logprobs && mentions_logprobs(&response.body) {
            return Fault::Unexplained(fault.to_string());
        }
        let said = response.body.to_lowercase();
        let may_be_for_batches = self.config.batch && self.config.batch_model.is_none();
        if may_be_for_batches
            && !request.options.in_batch
            && NOT_THIS_OPERATION.iter().any(|sign| said.contains(sign))
        {
            self.refusals.ordinary_calls.store(true, Relaxed);
            return Fault::Unexplained(format!("{fault} {ONLY_BATCHES}"));
        }
        fault
    }
}
