//! `failing`: jobs end without scores, a judge gives no verdicts, or a rule's traffic has stopped.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use juror_core::CauseKind;
use serde::{Deserialize, Serialize};

use super::at;
use crate::{
    config::Config,
    model::{Alarm, AlarmKind, Result, Vitals},
    report::percent,
    store::{BlockKind, Ended, JudgeBlock, Store},
};

/// Each job leaves this much of the weight of those before it, so about the last fifty count.
const DECAY: f64 = 0.98;
const LEAST_JOBS: f64 = 9.0;
/// The shares of jobs without a score that raise the alarm, and that resolve it.
const RAISED_AT: f64 = 0.25;
const RESOLVED_BELOW: f64 = 0.05;
/// Jobs that ended this long ago say nothing of now.
const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_hours(24);
/// A shorter failure of a judge is a blip, which retries cover.
const OUTAGE: SignedDuration = SignedDuration::from_secs(20);
/// Sampling and a budget are meant to leave jobs out, and a budget has its own alarm.
const MEANT: [CauseKind; 2] = [CauseKind::SampledOut, CauseKind::BudgetExhausted];

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Failures {
    /// By rubric. Those that do not exist are under the empty name.
    rubrics: BTreeMap<String, Recent>,
    /// By subject, when a judge was first and last seen to fail.
    judges: BTreeMap<String, [Timestamp; 2]>,
}

#[derive(Default, Serialize, Deserialize)]
struct Recent {
    jobs: f64,
    causes: BTreeMap<String, f64>,
    last_at: Timestamp,
}

impl Failures {
    pub(super) fn count(&mut self, mut endings: Vec<Ended>, now: Timestamp) {
        endings.retain(|it| !MEANT.iter().any(|kind| Some(kind.as_str()) == it.cause.as_deref()));
        endings.sort_by(|a, b| a.rubric.cmp(&b.rubric));
        for own in endings.chunk_by(|a, b| a.rubric == b.rubric) {
            let recent = self.rubrics.entry(own[0].rubric.clone().unwrap_or_default()).or_default();
            let count = own.iter().map(|it| it.count as f64).sum::<f64>();
            let kept = DECAY.powf(count);
            let added = (1.0 - kept) / (1.0 - DECAY);
            (recent.jobs, recent.last_at) = (recent.jobs * kept + added, now);
            recent.causes.values_mut().for_each(|weight| *weight *= kept);
            for (cause, ended) in own.iter().filter_map(|it| Some((it.cause.clone()?, it.count))) {
                *recent.causes.entry(cause).or_default() += added * ended as f64 / count;
            }
        }
        self.rubrics.retain(|_, recent| recent.last_at + FORGOTTEN_AFTER > now);
    }

    pub(super) async fn alarms(
        &mut self,
        store: &Store,
        config: &Config,
        workers: &[Vitals],
        open: &[Alarm],
        now: Timestamp,
    ) -> Result<Vec<Alarm>> {
        let known = |subject: &str| open.iter().find(|it| it.is_about(AlarmKind::Failing, subject));
        let mut blocks = store.controls.blocks().await?;
        blocks.retain(|block| block.kind == BlockKind::Halt);
        let mut alarms = Vec::new();
        for alarm in judge_alarms(workers, &blocks, now) {
            let [since, last] = self.judges.entry(alarm.subject.clone()).or_insert([now; 2]);
            *last = now;
            alarms.extend((*since + OUTAGE <= now).then_some(Alarm { since: *since, ..alarm }));
        }
        // An alarm outlasts a restart of the workers, which forget what they have seen.
        self.judges.retain(|subject, [_, last]| {
            *last == now || (known(subject).is_some() && *last + OUTAGE / 2 > now)
        });
        let lingering = self.judges.iter().filter(|(_, [_, last])| *last != now);
        alarms.extend(lingering.filter_map(|(subject, _)| known(subject).cloned()));

        for (rubric, Recent { jobs, causes, .. }) in &self.rubrics {
            let Some((cause, _)) = causes.iter().max_by(|a, b| a.1.total_cmp(b.1)) else {
                continue;
            };
            let share = causes.values().sum::<f64>() / jobs;
            let alarm =
                rubric_alarm(Some(rubric.as_str()).filter(|it| !it.is_empty()), cause, share, now);
            let least = if known(&alarm.subject).is_some() { RESOLVED_BELOW } else { RAISED_AT };
            alarms.extend((*jobs >= LEAST_JOBS && share >= least).then_some(alarm));
        }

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

/// One for each judge that is halted or paused by a person, or whose calls fail in some worker.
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
        let (judge, reason) = (block.judge(), &block.reason);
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

/// `rubric` is `None` for jobs whose rubric does not exist.
pub fn rubric_alarm(rubric: Option<&str>, cause: &str, share: f64, now: Timestamp) -> Alarm {
    let (whose, filter) = match rubric {
        Some(name) => (format!("for `{name}`"), format!("--rubric {name} ")),
        None => ("that name no known rubric".to_owned(), String::new()),
    };
    Alarm {
        rubric: rubric.map(str::to_owned),
        summary: format!(
            "{} of the latest jobs {whose} ended without a score, most as `{cause}`.",
            percent(share)
        ),
        advice: format!(
            "`juror results {filter}--cause {cause} --since 1h` has the messages. Once the cause is mended, \
             `juror retry` scores them."
        ),
        ..Alarm::new(AlarmKind::Failing, format!("rubric {}", rubric.unwrap_or("unknown")), now)
    }
}
