//! The fleet's config, whose prices and models change at each reload.

use super::{CAPPED, RETENTION, Soak, USD_FOR_A_JOB};
use crate::{Receiver, ScriptedJudge, budget};

/// The end of the name of a model that the judge bills at twice the usual price.
pub(super) const DEAR: &str = "-dear";

impl Soak {
    /// In turn: the usual models, dearer ones, and the usual ones at a price above their bill.
    pub(super) fn configs(self, judge: &ScriptedJudge, sink: &Receiver) -> Vec<String> {
        let terms = [("", 1.0), (DEAR, 2.0), ("", 1.1)];
        Vec::from(terms.map(|(ending, price)| {
            let changing = |name: &str| {
                let model = format!("model = '{name}");
                judge.config_as(name, price).replace(&model, &format!("{model}{ending}"))
            };
            let steady = ["first", "second", "strong"].map(|name| judge.config_as(name, 1.0));
            let judges = steady.concat() + &changing("default") + &changing("batched");
            self.config(&judges, sink)
        }))
    }

    /// The last of `judges` takes its calls in batches.
    fn config(self, judges: &str, sink: &Receiver) -> String {
        let capped = (0..CAPPED).map(|customer| format!("c{customer} = {}", self.cap_of(customer)));
        format!(
            "concurrency = 128\nresults_queue_limit = 10000000\nretention_days = {}\n{judges}\
             batch = true\nbatch_discount = 0.5\nbatch_wait_seconds = 2\nbatch_poll_seconds = 1\n{}\
             [[budgets]]\nname = 'customer'\nper = 'total'\neach = 'tag:tenant'\nusd = {}\n\
             overrides = {{ {} }}\n\
             [[rules]]\nrubrics = ['whole']\nscope = 'trace'\nidle_seconds = 2\n\
             match.tags.shape = 'whole'\nmap = {{ 'tags.tenant' = 'tenant' }}\n\
             [[rules]]\nrubrics = ['chat']\nscope = 'session'\nidle_seconds = 2\n\
             map = {{ 'tags.tenant' = 'tenant' }}\n\
             {}on = ['results']\nrubrics = ['whole']\n",
            RETENTION.as_secs_f64() / 86_400.0,
            budget(self.jobs as f64 * USD_FOR_A_JOB),
            self.cap_of(CAPPED),
            Vec::from_iter(capped).join(", "),
            sink.sink("webhook"),
        )
    }
}
