//! After a rejection, asks the judge a tiny fixed question to learn whether the sample is to blame.

use std::time::Instant;

use juror_base::config::Api;
use parking_lot::{Mutex, MutexGuard};

use super::{
    Admission, Called, Route, Wait,
    rejections::{Blame, Rejection, Rejections},
    settling::Sent,
};
use crate::judge::{Fault, Request, mentions_logprobs, misconfiguration_reason, unquoted};

/// What one judge's rejections of one rubric version have shown.
#[derive(Default)]
pub(super) struct Probing {
    rejections: Mutex<Rejections>,
    /// Calls that are rejected together share one probe.
    one_at_a_time: tokio::sync::Mutex<()>,
}

impl Probing {
    pub(super) fn rejections(&self) -> MutexGuard<'_, Rejections> {
        self.rejections.lock()
    }
}

/// What came of a probe.
struct Probe {
    began: Instant,
    was_accepted: bool,
    answer: Result<(), Fault>,
}

impl Admission {
    /// Decides whose fault a rejection is, and rewrites the fault in `called`: `Rejected` for the
    /// sample, `Blocked` for the set-up, `NoLogprobs` if the judge takes the request without
    /// log-probabilities, or `Unexplained` if there is no evidence yet.
    ///
    /// A probe is held and settled like any call, and its charge is added to `called`.
    pub(super) async fn assign_blame<T>(
        &self,
        route: &Route<'_>,
        request: &Request,
        sent: Instant,
        called: &mut Called<T>,
    ) {
        let Err(fault @ (Fault::Rejected(message) | Fault::Unexplained(message))) = &called.answer
        else {
            return;
        };
        if route.judge.config.api == Api::Http {
            return;
        }
        let message = message.clone();
        let probing = &route.probing;
        let rejection = Rejection {
            request: request.fingerprint(),
            sent,
            answered: Instant::now(),
            is_explained: matches!(fault, Fault::Rejected(_)),
            is_queued: route.policy.is_queued(),
        };
        let _guard = probing.one_at_a_time.lock().await;
        let refusals = &route.judge.refusals;
        let lacks_logprobs = || request.options.with_confidence && refusals.refuses_logprobs();
        // A deployment that takes only batches refuses every probe, so the reply's own words
        // decide.
        let only_batches = || request.options.in_batch && refusals.refuses_ordinary_calls();
        let is_decided = (request.asks_for_logprobs && lacks_logprobs()) || only_batches();
        let mut blame = probing.rejections().blame(&rejection);
        if blame.is_none() && !is_decided {
            blame = self.probe(route, request, called).await;
        }
        let names_logprobs = mentions_logprobs(&message);
        if only_batches() && request.asks_for_logprobs && names_logprobs {
            refusals.record_logprobs_refusal();
        }
        called.answer = Err(match blame {
            _ if lacks_logprobs() && request.asks_for_logprobs => Fault::NoLogprobs(message),
            // The batch may have been sent before this process knew that log-probabilities are
            // refused.
            _ if lacks_logprobs() && request.options.in_batch && !rejection.is_explained => {
                Fault::Unexplained(message)
            }
            _ if only_batches() => Fault::Rejected(message),
            Some(Blame::Sample) => Fault::Rejected(message),
            Some(Blame::SetUp(reason)) => Fault::Blocked(reason),
            None => Fault::Unexplained(message),
        });
    }

    /// Sends one probe, and adds its charge to `called`. Returns `None` if it was not admitted.
    async fn send_probe<T>(
        &self,
        route: &Route<'_>,
        request: &Request,
        called: &mut Called<T>,
    ) -> Option<Probe> {
        let admitted =
            self.stop.run_until_cancelled(self.admit(route, request, Wait::of_probe(route)));
        let admitted = admitted.await?.ok()?;
        let began = Instant::now();
        let Sent { called: probe, was_accepted, .. } =
            self.send(route, request, admitted, |_| Ok(())).await;
        called.cost += probe.cost;
        called.usage += probe.usage;
        Some(Probe { began, was_accepted, answer: probe.answer })
    }

    /// Sends a probe with the settings of the rejected request `like`. If the judge accepts it, the
    /// sample was to blame. Returns `None` if the probe shows nothing.
    async fn probe<T>(
        &self,
        route: &Route<'_>,
        like: &Request,
        called: &mut Called<T>,
    ) -> Option<Blame> {
        let judge = route.judge;
        let request = judge.probe_for(like);
        let mut probe = Box::pin(self.send_probe(route, &request, called)).await?;
        if like.options.in_batch && judge.refusals.refuses_ordinary_calls() {
            return None;
        }
        // Not every server that refuses log-probabilities says so, but a probe without them shows it.
        if request.asks_for_logprobs && matches!(probe.answer, Err(Fault::Unexplained(_))) {
            let request = judge.plain_probe_for(like);
            probe = Box::pin(self.send_probe(route, &request, called)).await?;
            if probe.was_accepted {
                judge.refusals.record_logprobs_refusal();
            }
        }
        let Probe { began, was_accepted, .. } = probe;
        let reason = match probe.answer {
            _ if was_accepted => {
                route.accepted(began, true);
                return Some(Blame::Sample);
            }
            Err(Fault::Rejected(message) | Fault::Unexplained(message)) => {
                misconfiguration_reason(&message)
            }
            // The breaker has paused the whole judge.
            Err(Fault::Blocked(reason) | Fault::Forbidden(reason)) => {
                return Some(Blame::SetUp(reason));
            }
            _ => return None,
        };
        if route.probing.rejections().probe_failed(reason.clone(), Instant::now()) {
            let judge = &*route.judge.name;
            let rubric = &route.line.rubric;
            tracing::warn!(judge, rubric, "pausing the judge: {}", unquoted(&reason));
        }
        Some(Blame::SetUp(reason))
    }
}

impl Route<'_> {
    /// Records that the judge accepted a call that was sent at `began`, which may end a pause.
    pub(super) fn accepted(&self, began: Instant, is_probe: bool) {
        if self.probing.rejections().accept(began, is_probe) {
            let judge = &*self.judge.name;
            let rubric = &self.line.rubric;
            tracing::info!(judge, rubric, "the judge has recovered");
        }
    }
}
