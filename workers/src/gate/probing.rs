//! After a rejection, asks the judge a tiny fixed question to learn whether the sample is to blame.

use std::{
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use super::{
    Called, Gate, Route, Wait,
    rejections::{Blame, Rejection, Rejections},
};
use crate::judge::{Fault, Request, set_up_mistake, unquoted};

/// The rejections of one rubric's version by one judge.
#[derive(Default)]
pub(super) struct Probing {
    rejections: Mutex<Rejections>,
    /// Calls that are rejected together share one probe.
    one_at_a_time: tokio::sync::Mutex<()>,
}

impl Probing {
    pub(super) fn rejections(&self) -> MutexGuard<'_, Rejections> {
        self.rejections.lock().expect("no holder panics")
    }
}

impl Gate {
    /// Makes a rejection `Rejected` or `Blocked`, or `Unexplained` if there is no evidence yet.
    /// A probe is held and settled like any call, and its charge is added to `called`.
    pub(super) async fn place_blame<T>(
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
        let (message, probing) = (message.clone(), &route.probing);
        let rejection = Rejection {
            request: request.fingerprint(),
            sent,
            answered: Instant::now(),
            is_explained: matches!(fault, Fault::Rejected(_)),
            is_queued: route.policy.is_queued(),
        };
        let _only = probing.one_at_a_time.lock().await;
        let known = probing.rejections().blame(&rejection);
        let blame = match known {
            None => self.probe(route, request, called).await,
            known => known,
        };
        called.answer = Err(match blame {
            Some(Blame::Sample) => Fault::Rejected(message),
            Some(Blame::SetUp(reason)) => Fault::Blocked(reason),
            None => Fault::Unexplained(message),
        });
    }

    async fn probe<T>(
        &self,
        route: &Route<'_>,
        like: &Request,
        called: &mut Called<T>,
    ) -> Option<Blame> {
        let request = route.judge.probe_for(like);
        let admitted = self.stop.run_until_cancelled(self.admit(route, &request, Wait::Probe));
        let admitted = admitted.await?.ok()?;
        let began = Instant::now();
        let (probe, was_accepted, _) = self.send(route, &request, admitted, |_| Ok(())).await;
        called.cost += probe.cost;
        called.usage += probe.usage;
        let reason = match probe.answer {
            _ if was_accepted => {
                route.accepted(began, true);
                return Some(Blame::Sample);
            }
            Err(Fault::Rejected(message) | Fault::Unexplained(message)) => set_up_mistake(&message),
            // The breaker has paused the whole judge.
            Err(Fault::Blocked(reason) | Fault::Forbidden(reason)) => {
                return Some(Blame::SetUp(reason));
            }
            _ => return None,
        };
        if route.probing.rejections().probe_failed(reason.clone(), Instant::now()) {
            let (judge, rubric) = (&*route.judge.name, &route.line.rubric);
            tracing::warn!(judge, rubric, "pausing the judge: {}", unquoted(&reason));
        }
        Some(Blame::SetUp(reason))
    }
}

impl Route<'_> {
    pub(super) fn accepted(&self, began: Instant, is_probe: bool) {
        if self.probing.rejections().accept(began, is_probe) {
            let (judge, rubric) = (&*self.judge.name, &self.line.rubric);
            tracing::info!(judge, rubric, "the judge has recovered");
        }
    }
}
