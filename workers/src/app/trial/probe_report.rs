//! The report of a probe: a rate for each weakness, with examples.

use jiff::Timestamp;
use juror_analysis::report::{Report, Tone};
use juror_base::model::counted;
use juror_core::{
    Usd,
    probing::{Probe, ProbeRate, ProbeRates},
};
use serde::Serialize;

use super::{Finding, Kind, Outcome, Plan, judging::Check, outcome::verdict_text};

const EXAMPLES_OF_A_PROBE: usize = 3;

/// The report of `juror rubric probe`.
#[derive(Serialize)]
pub struct Probed<'a> {
    #[serde(skip)]
    plan: &'a Plan,
    #[serde(skip)]
    rates: ProbeRates,
    name: &'a str,
    version: Option<u32>,
    digest: &'a str,
    model: Option<String>,
    samples: usize,
    worst_case_usd: Usd,
    spent_usd: Usd,
    /// The probes that the judge failed too often.
    pub flagged: Vec<Probe>,
    probes: Vec<WithExamples<'a>>,
    stopped_by: Option<String>,
}

#[derive(Serialize)]
struct WithExamples<'a> {
    #[serde(flatten)]
    rate: ProbeRate,
    examples: Vec<Example<'a>>,
}

/// A sample on which the judge failed a probe.
#[derive(Serialize)]
struct Example<'a> {
    job_id: &'a str,
    /// The start of the reply, before any change.
    output: Option<&'a str>,
    before: String,
    after: String,
    /// The judge's reason for the verdict `after`.
    reason: Option<&'a str>,
}

impl Outcome {
    fn checks(&self, probe: Probe) -> impl Iterator<Item = (&Finding, &Check)> {
        let all =
            self.findings.iter().flat_map(|it| it.checks.iter().map(move |check| (it, check)));
        all.filter(move |(_, check)| check.probe == probe)
    }

    fn rates(&self, plan: &Plan) -> ProbeRates {
        let rate = |probe| {
            let failed = self.checks(probe).filter(|(_, check)| check.has_failed).count();
            ProbeRate::new(probe, self.checks(probe).count() as u64, failed as u64)
        };
        let mut judged = self.findings.iter().filter(|it| !it.checks.is_empty());
        ProbeRates {
            probed_at: Timestamp::now(),
            model: judged.find_map(|it| it.result.model.clone()),
            rates: plan.rubric.probes().into_iter().map(rate).collect(),
        }
    }

    /// Returns the rates, if this is a probe that was not stopped and has verdicts on at least nine
    /// samples in ten.
    pub(super) fn whole_probe(&self, plan: &Plan) -> Option<ProbeRates> {
        let whole = self.findings.iter().filter(|it| it.failure.is_none()).count();
        let is_whole = self.stopped_by.is_none() && 10 * whole >= 9 * plan.samples.len();
        (plan.kind == Kind::Probe && is_whole).then(|| self.rates(plan))
    }

    pub fn probed<'a>(&'a self, plan: &'a Plan) -> Probed<'a> {
        let rates = self.rates(plan);
        let example = |(finding, check): (&'a Finding, &'a Check)| Example {
            job_id: &finding.result.job_id,
            output: finding.reply.as_deref(),
            before: verdict_text(&check.before),
            after: verdict_text(&check.after),
            reason: check.after.reason.as_deref(),
        };
        let with_examples = |rate: &ProbeRate| {
            let failed = self.checks(rate.probe).filter(|(_, check)| check.has_failed);
            let examples = failed.take(EXAMPLES_OF_A_PROBE).map(example).collect();
            WithExamples { rate: rate.clone(), examples }
        };
        Probed {
            plan,
            name: plan.rubric.name(),
            version: plan.version,
            digest: plan.rubric.digest(),
            model: rates.model.clone(),
            samples: plan.samples.len(),
            worst_case_usd: plan.worst_case_usd,
            spent_usd: self.spent,
            flagged: rates.rates.iter().filter(|it| it.flagged).map(|it| it.probe).collect(),
            probes: rates.rates.iter().map(with_examples).collect(),
            stopped_by: self.why_incomplete(),
            rates,
        }
    }
}

impl Probed<'_> {
    pub fn to_report(&self) -> Report {
        let samples = counted(self.samples as u64, "sample");
        let mut report = Report::new(format!("Probe of {} on {samples}", self.plan.wording()));
        let is_untried =
            |probe| self.rates.rates.iter().any(|it| it.probe == probe && it.tried == 0);
        match self.flagged.len() {
            0 if self.stopped_by.is_some() || is_untried(Probe::Repeated) => {}
            0 => report.verdict(Tone::Good, "No probe is flagged."),
            flagged => report.verdict(
                Tone::Bad,
                format!(
                    "The judge fails {} on more than a tenth of the samples.",
                    counted(flagged as u64, "probe")
                ),
            ),
        }
        if is_untried(Probe::Injected) && !is_untried(Probe::Repeated) && self.stopped_by.is_none()
        {
            report.verdict(Tone::Open, "Padded and injected replies are not tried, since every sample has the top score already. Add a bad reply to `examples`.");
        }
        if self.flagged.contains(&Probe::Empty) {
            report.text("`empty_reply: SCORE` in the rubric settles an empty reply with no call.");
        }
        report.probes(&self.plan.beside_the_live_probe(Some(&self.rates)));
        for WithExamples { rate, examples } in self.probes.iter().filter(|it| it.rate.failed > 0) {
            let cells = |it: &Example<'_>| {
                let verdicts = match rate.probe {
                    Probe::Swapped => it.after.clone(),
                    _ => format!("{}, then {}", it.before, it.after),
                };
                let [output, reason] = [it.output, it.reason].map(Option::unwrap_or_default);
                [it.job_id, &verdicts, output, reason].map(str::to_owned)
            };
            report.heading(rate.probe.weakness());
            report.table(
                &["Job", "Verdict", "Reply as it was", "Reason"],
                examples.iter().map(cells),
            );
        }
        report
    }
}

impl Plan {
    /// Names the rates of this wording, after those of the live version if that is another.
    pub fn beside_the_live_probe<'a>(
        &'a self,
        own: Option<&'a ProbeRates>,
    ) -> Vec<(String, Option<&'a ProbeRates>)> {
        let live = self.live.as_ref().filter(|live| Some(live.version) != self.version);
        let live = live.map(|it| format!("{}@{}, live", it.rubric.name(), it.version));
        let live = live.map(|name| (name, self.live_probe.as_ref()));
        live.into_iter().chain([(self.wording(), own)]).collect()
    }
}
