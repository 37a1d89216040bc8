//! The `failing` alarm: jobs end without scores, a judge gives no verdicts, a sink fails, or a
//! rule's traffic has stopped.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use juror_analysis::report::percent;
use juror_base::{
    config::Config,
    model::{Alarm, AlarmKind, Result, Vitals},
};
use juror_core::{CauseKind, Lane};
use juror_store::{BlockKind, Ended, JudgeBlock, Store};
use serde::{Deserialize, Serialize};

use super::{at, find_open};

/// Each job multiplies the weight of the jobs before it by this, so about the last fifty count.
const DECAY: f64 = 0.98;
/// A rubric's failures raise no alarm until the weights of its jobs add up to this.
const LEAST_JOBS: f64 = 9.0;
/// The share of jobs without a score that raises the alarm.
const RAISED_AT: f64 = 0.25;
/// The share below which the alarm is resolved. It is far lower, so that the alarm does not flap.
const RESOLVED_BELOW: f64 = 0.05;
/// A rubric's counts are dropped once none of its jobs has ended for this long.
const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_hours(24);
/// A judge or a sink must fail for this long to raise an alarm. Retries cover anything shorter.
const OUTAGE: SignedDuration = SignedDuration::from_secs(20);
/// Causes that are no failure of scoring, or that have an alarm of their own.
const IGNORED_CAUSES: [CauseKind; 5] = [
    CauseKind::SampledOut,
    CauseKind::BudgetExhausted,
    CauseKind::NoReply,
    CauseKind::NotApplicable,
    CauseKind::Replaced,
];

/// The stored state of the `failing` alarm.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Failures {
    /// By rubric name. Jobs that name no known rubric are under the empty name.
    rubrics: BTreeMap<String, RecentJobs>,
    /// By alarm subject, when a judge or a sink was first and last seen to fail.
    #[serde(rename = "judges")]
    outages: BTreeMap<String, [Timestamp; 2]>,
}

/// Exponentially decaying counts of how one rubric's jobs have ended.
#[derive(Default, Serialize, Deserialize)]
struct RecentJobs {
    /// The weight of all the jobs.
    jobs: f64,
    /// By cause, the weight of the jobs that ended without a score.
    causes: BTreeMap<String, f64>,
    last_at: Timestamp,
    /// By cause, the earliest sample time among the jobs of the last cycle that had that cause.
    #[serde(default)]
    sampled_at: BTreeMap<String, Timestamp>,
}

/// The share of a rubric's latest jobs that ended without a score.
pub struct FailingJobs<'a> {
    /// `None` for jobs whose rubric does not exist.
    pub rubric: Option<&'a str>,
    pub lane: Lane,
    pub share: f64,
    pub commonest_cause: &'a str,
    /// A value for `--since` that finds such jobs. That filter goes by a sample's own time, which
    /// can be long before its job failed.
    pub sampled_since: Timestamp,
}

impl Failures {
    /// Adds the jobs that have ended since the last cycle to their rubrics' counts.
    pub(super) fn count(&mut self, mut endings: Vec<Ended>, now: Timestamp) {
        endings.retain(|it| {
            !IGNORED_CAUSES.iter().any(|kind| Some(kind.as_str()) == it.cause.as_deref())
        });
        endings.sort_by(|a, b| a.rubric.cmp(&b.rubric));
        for own in endings.chunk_by(|a, b| a.rubric == b.rubric) {
            let recent = self.rubrics.entry(own[0].rubric.clone().unwrap_or_default()).or_default();
            let count = own.iter().map(|it| it.count as f64).sum::<f64>();
            // This equals applying the decay once for each of the `count` jobs.
            let kept = DECAY.powf(count);
            let added = (1.0 - kept) / (1.0 - DECAY);
            recent.jobs = recent.jobs * kept + added;
            recent.last_at = now;
            recent.causes.values_mut().for_each(|weight| *weight *= kept);
            for ended in own {
                let Some(cause) = &ended.cause else { continue };
                *recent.causes.entry(cause.clone()).or_default() +=
                    added * ended.count as f64 / count;
                recent.sampled_at.insert(cause.clone(), ended.earliest_sample.unwrap_or(now));
            }
        }
        self.rubrics.retain(|_, recent| recent.last_at + FORGOTTEN_AFTER > now);
    }

    /// The `failing` alarms that hold now. `open` has the alarms that were open before this cycle.
    pub(super) async fn alarms(
        &mut self,
        store: &Store,
        config: &Config,
        workers: &[Vitals],
        open: &[Alarm],
        now: Timestamp,
    ) -> Result<Vec<Alarm>> {
        let known = |subject: &str| find_open(open, AlarmKind::Failing, subject);

        // Judges and sinks that have failed for long enough. A pause by a person is no failure.
        let mut blocks = store.controls.blocks().await?;
        blocks.retain(|block| block.kind == BlockKind::Halt);
        let mut alarms = Vec::new();
        for alarm in [judge_alarms(workers, &blocks, now), sink_alarms(workers, now)].concat() {
            let [since, last] = self.outages.entry(alarm.subject.clone()).or_insert([now; 2]);
            *last = now;
            alarms.extend((*since + OUTAGE <= now).then_some(Alarm { since: *since, ..alarm }));
        }
        // A worker that restarts forgets the failures that it has seen. An open alarm therefore
        // lingers a while, so that a restart does not resolve it.
        self.outages.retain(|subject, [_, last]| {
            *last == now || (known(subject).is_some() && *last + OUTAGE / 2 > now)
        });
        let lingering = self.outages.iter().filter(|(_, [_, last])| *last != now);
        alarms.extend(lingering.filter_map(|(subject, _)| known(subject).cloned()));

        // Rubrics of which too many jobs end without a score.
        for (rubric, RecentJobs { jobs, causes, last_at, sampled_at }) in &self.rubrics {
            let Some((cause, _)) = causes.iter().max_by(|a, b| a.1.total_cmp(b.1)) else {
                continue;
            };
            let share = causes.values().sum::<f64>() / jobs;
            let failing = FailingJobs {
                rubric: Some(rubric.as_str()).filter(|it| !it.is_empty()),
                lane: Lane::Live,
                share,
                commonest_cause: cause,
                sampled_since: *sampled_at.get(cause).unwrap_or(last_at),
            };
            let alarm = failing.alarm(now);
            let least = if known(&alarm.subject).is_some() { RESOLVED_BELOW } else { RAISED_AT };
            alarms.extend((*jobs >= LEAST_JOBS && share >= least).then_some(alarm));
        }

        // Rules that have matched no traffic for too long.
        let Some(quiet) = config.alarms.longest_quiet().filter(|_| !config.rules.is_empty()) else {
            return Ok(alarms);
        };
        let mut matches = store.alarms.last_matches().await?;
        matches.retain(|rule, last| {
            *last + quiet < now && config.rules.iter().any(|it| it.name == *rule)
        });
        alarms.extend(matches.into_iter().map(|(rule, since)| Alarm {
            rubric: config.rules.iter().find(|it| it.name == rule).and_then(|it| it.references().next()).map(|it| it.name),
            summary: format!("The rule `{rule}` has matched no traffic since {}.", at(since)),
            advice: "Check that the application still sends to the intake, and try a capture with `juror rules test`.".to_owned(),
            since,
            ..Alarm::new(AlarmKind::Failing, format!("rule {rule}"), now)
        }));
        Ok(alarms)
    }
}

/// An alarm for each judge that is halted, paused by a person, or failing in some worker.
pub fn judge_alarms(workers: &[Vitals], blocks: &[JudgeBlock], now: Timestamp) -> Vec<Alarm> {
    let mut found = BTreeMap::new();
    for (judge, why) in workers.iter().flat_map(|worker| &worker.failing_judges) {
        let advice =
            "`juror doctor` tries a call. Workers go on by themselves once the judge answers.";
        found.insert(
            &**judge,
            (format!("The judge `{judge}` gives no verdicts: {why}"), advice.to_owned()),
        );
    }
    for block in blocks.iter().filter(|block| block.kind != BlockKind::Throttle) {
        let judge = block.judge();
        let reason = &block.reason;
        let who = judge.map_or("Every judge".to_owned(), |name| format!("The judge `{name}`"));
        let halted = if block.kind == BlockKind::Halt { "halted: " } else { "" };
        let name = judge.map(|name| format!(" {name}")).unwrap_or_default();
        let advice = format!("Its jobs wait until `juror judge resume{name}`.");
        found.insert(judge.unwrap_or("*"), (format!("{who} is {halted}{reason}"), advice));
    }
    let alarm = |(judge, (summary, advice)): (&str, (String, String))| Alarm {
        summary: format!("{}.", summary.trim_end_matches('.')),
        advice,
        ..Alarm::new(AlarmKind::Failing, format!("judge {judge}"), now)
    };
    found.into_iter().map(alarm).collect()
}

/// An alarm for each sink's queue whose service fails, is far behind, or has had messages dropped.
pub fn sink_alarms(workers: &[Vitals], now: Timestamp) -> Vec<Alarm> {
    let failing = BTreeMap::from_iter(workers.iter().flat_map(|worker| &worker.failing_sinks));
    let advice = "Check its `url` and its secret. Its messages wait in the broker, and `juror \
                  backfill --sink` sends dropped scores again.";
    let alarm = |(queue, why): (&String, &String)| Alarm {
        summary: format!("The service behind the queue `{queue}` {why}."),
        advice: advice.to_owned(),
        ..Alarm::new(AlarmKind::Failing, queue.clone(), now)
    };
    failing.into_iter().map(alarm).collect()
}

impl FailingJobs<'_> {
    pub fn alarm(&self, now: Timestamp) -> Alarm {
        let Self { rubric, lane, share, commonest_cause: cause, sampled_since } = *self;
        let whose =
            rubric.map_or("that name no known rubric".to_owned(), |it| format!("for `{it}`"));
        let filter = rubric.map(|name| format!("--rubric {name} ")).unwrap_or_default();
        let from = if lane == Lane::Live { "" } else { " from files" };
        // Going back an hour more also finds the failures just before the latest ones.
        let since =
            sampled_since.checked_sub(SignedDuration::from_hours(1)).unwrap_or(sampled_since);
        Alarm {
            rubric: rubric.map(str::to_owned),
            summary: format!(
                "{} of the latest jobs{from} {whose} ended without a score, most as `{cause}`.",
                percent(share)
            ),
            advice: format!(
                "`juror results {filter}--lane {} --cause {cause} --since {since:.0}` has the messages. \
                 Once the cause is mended, `juror retry` scores them.",
                lane.as_str()
            ),
            ..Alarm::new(AlarmKind::Failing, format!("rubric {}", rubric.unwrap_or("unknown")), now)
        }
    }
}
