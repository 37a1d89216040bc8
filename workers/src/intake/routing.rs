//! Turns one request's records into jobs, by the rules.

use std::collections::{BTreeMap, HashSet};

use juror_core::{
    InvalidJob, Job, JobIds,
    sampling::Rule,
    traffic::{self, Exchange, Mapping, PassedOver},
};
use serde_json::{Map, Value};

use crate::{catalog, metrics::IntakeMetrics, pipeline::Progress};

pub(super) struct Routed<'a> {
    rules: &'a [Rule],
    ids: JobIds,
    pub(super) jobs: Vec<(String, Progress)>,
    pub(super) tally: Tally,
}

/// It counts only if the request succeeds, since one that fails comes again.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) passed_over: BTreeMap<&'static str, u64>,
    matches: BTreeMap<String, u64>,
}

impl Tally {
    pub(super) fn count_in(&self, metrics: &IntakeMetrics, jobs: usize) {
        metrics.jobs.inc_by(jobs as f64);
        for (cause, count) in &self.passed_over {
            metrics.passed_over.with_label_values(&[cause]).inc_by(*count as f64);
        }
        for (rule, count) in &self.matches {
            metrics.matches.with_label_values(&[rule]).inc_by(*count as f64);
        }
    }
}

impl<'a> Routed<'a> {
    pub(super) fn new(rules: &'a [Rule]) -> Self {
        Self { rules, ids: JobIds::default(), jobs: Vec::new(), tally: Tally::default() }
    }

    /// A job that names its rubric needs no rule, and a worker samples it.
    pub(super) fn add_job(&mut self, record: Map<String, Value>) -> Result<(), String> {
        for exchange in traffic::read(record) {
            match exchange {
                Err(why) => self.pass_over(why),
                Ok(exchange) if exchange.rubric().is_none() && !self.rules.is_empty() => {
                    self.by_rules(&exchange)?
                }
                Ok(exchange) => {
                    for job in exchange.jobs(None, &Mapping::default(), None, &mut self.ids) {
                        if let Some(job) = self.valid(job)? {
                            self.jobs.push((catalog::message(&job)?, Progress::start()));
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// An exporter drops a batch that is refused, so one bad span must not spoil the others.
    pub(super) fn add_spans(&mut self, export: Map<String, Value>) -> Result<(), String> {
        if !export.is_empty()
            && !["resourceSpans", "resource_spans"]
                .iter()
                .any(|key| export.get(*key).is_some_and(Value::is_array))
        {
            return Err("the body is not an OTLP export: it has no `resourceSpans`".to_owned());
        }
        for exchange in
            Some(export).filter(|export| !export.is_empty()).into_iter().flat_map(traffic::read)
        {
            match exchange.map(|exchange| self.by_rules(&exchange)) {
                Ok(Ok(())) => {}
                Ok(Err(_)) => self.pass_over(PassedOver::Invalid),
                Err(why) => self.pass_over(why),
            }
        }
        Ok(())
    }

    /// For each rubric, the first rule that matches decides.
    fn by_rules(&mut self, exchange: &Exchange) -> Result<(), String> {
        let mut decided = HashSet::new();
        for rule in self.rules.iter().filter(|rule| rule.matches(|name| exchange.label(name))) {
            *self.tally.matches.entry(rule.name.clone()).or_default() += 1;
            for rubric in rule.rubrics.iter().filter(|rubric| decided.insert(*rubric)) {
                for job in
                    exchange.jobs(Some(rubric), &rule.map, rule.schema.as_ref(), &mut self.ids)
                {
                    match self.valid(job)? {
                        Some(job) if rule.chance().takes(&job.id, job.session.as_deref()) => {
                            self.jobs
                                .push((catalog::message(&job)?, Progress::drawn(rule.chance())));
                        }
                        Some(_) => self.pass_over(PassedOver::SampledOut),
                        None => {}
                    }
                }
            }
        }
        if decided.is_empty() {
            self.pass_over(PassedOver::NoRule);
        }
        Ok(())
    }

    fn valid(
        &mut self,
        job: Result<Result<Job, InvalidJob>, PassedOver>,
    ) -> Result<Option<Job>, String> {
        job.map_err(|why| self.pass_over(why)).ok().transpose().map_err(|invalid| invalid.message)
    }

    fn pass_over(&mut self, why: PassedOver) {
        *self.tally.passed_over.entry(why.as_str()).or_default() += 1;
    }
}
