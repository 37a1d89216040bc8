//! A job's attempts and spend so far. When a job waits in the broker, its state goes with it in a
//! header of the message, so any worker can carry on with it.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use juror_core::{
    Amount, CauseKind, Digest, JobResult, Lane, Usage, Usd,
    sampling::{Always, Chance, Inclusion},
};
use juror_traffic::Rule;
use serde::{Deserialize, Serialize};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// This limit keeps the state small. All of a message's headers must fit in one frame of the
/// broker's protocol, which can be as small as 4 KiB.
const MOST_NOTED_VERDICTS: usize = 48;
/// How long after its delivery a job may still wait in a worker, or start a call. With the longest
/// call, that is well within the 30 minutes after which RabbitMQ takes an unacked job back.
pub const LONGEST_STAY: Duration = Duration::from_secs(120);

/// What has happened to a job so far. The fields that serde skips last for only one delivery.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default = "JobState::start")]
pub struct JobState {
    /// When Juror first received the job's sample.
    pub received_at: Timestamp,
    /// When the job entered the queue, if its sender said so.
    pub submitted_at: Option<Timestamp>,
    /// Whether a worker has had the job before, so that the metrics count it as received only once.
    pub has_waited: bool,
    /// The rubric version of the last attempt. For a shadow job, it is the candidate to score with.
    pub version: Option<u32>,
    /// Whether this is a shadow job, which scores a sample again with a candidate version.
    pub in_shadow: bool,
    /// The chance with which the job was sampled, or `None` until a rule has drawn it.
    pub chance: Option<Chance>,
    /// The `always` of the rule that gave the job its `chance`, until a worker has applied it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub always: Option<Box<Always>>,
    /// This is set if the job is in a slice that its rule always judges.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inclusion: Option<Inclusion>,
    /// For a job that was held until an outside score came, the version that it first had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_for_version: Option<u32>,
    /// Whether the paced budgets have made their own draw, which is then part of `chance`.
    pub paced: bool,
    /// The attempts at all of the job's questions together.
    pub attempts: u32,
    /// How many of the attempts gave a verdict.
    pub answered: u32,
    /// The failed attempts, by the number of their question.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tries: BTreeMap<u16, Tries>,
    /// When one of the job's calls first tried to join a batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batched_at: Option<Timestamp>,
    /// The [short names](Self::name_of_verdict) of the job's verdicts so far. No result refers to
    /// them yet, so this is how `forget` knows that they belong to a job and are to be spared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub verdicts: Vec<String>,
    pub cost_usd: Usd,
    pub usage: Usage,
    /// When the judge last forbade this job's call.
    pub forbidden_at: Option<Timestamp>,
    /// How many deliveries ended without an ack, as when a worker crashed. It is kept here because
    /// the broker's own count restarts in each queue.
    pub unacked: i64,
    /// This is cancelled when the broker has taken the job back, after which it starts no call
    /// here.
    #[serde(skip)]
    pub abandoned: CancellationToken,
    /// After this time the job waits for nothing and starts no call, but goes back to its queue.
    #[serde(skip)]
    pub hand_back_at: Option<Instant>,
    /// The queue that the job came from, and that it returns to if it is handed back with no wait.
    #[serde(skip)]
    pub queue: Queue,
    /// The lane to store the result in, if not the origin's own. A retry sets it to the lane of the
    /// failure that it replaces.
    #[serde(skip)]
    pub replaces_in: Option<Lane>,
    /// Whether the job scores a stored sample that first came as live traffic.
    #[serde(skip)]
    pub was_live: bool,
    /// Whether the job was put together from stored samples, which its own id and tags do not name.
    #[serde(skip)]
    pub quotes_other_samples: bool,
    /// The tasks that settle the job's holds, each as soon as its verdict is stored.
    #[serde(skip)]
    pub settling: TaskTracker,
}

/// One question's failed attempts. The serialised names are short, to keep the header small.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tries {
    #[serde(rename = "n")]
    pub failed: u32,
    /// How many of the failed attempts had a reply that was malformed or cut off.
    #[serde(rename = "b")]
    pub bad_replies: u32,
    /// The failure with which the question was given up. A jury or a fallback may go on without it.
    #[serde(rename = "e", default, skip_serializing_if = "Option::is_none")]
    pub ended_as: Option<CauseKind>,
}

/// The queues that jobs are taken from.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Queue {
    /// New jobs, and those that return from a wait.
    #[default]
    Shared,
    Judge(JudgeQueue),
    /// Jobs that take much memory and have no judge, or that return from a wait.
    Large,
    /// Jobs that have been delivered before without an ack, and so may be what crashes workers.
    Suspects,
    /// Shadow jobs, which are kept apart so that they delay no live job.
    Shadow,
}

/// One of the queues in which jobs wait for a judge to have a call to spare.
#[derive(Clone, Debug, PartialEq)]
pub struct JudgeQueue {
    pub judge: Arc<str>,
    /// Whether the queue's jobs take much memory, so that a worker takes few at a time.
    pub is_large: bool,
    /// Whether the queue is for busy customers' jobs, so that a quiet customer's do not wait behind
    /// them.
    pub is_flood: bool,
}

impl Queue {
    pub fn is_large(&self) -> bool {
        matches!(self, Self::Large | Self::Judge(JudgeQueue { is_large: true, .. }))
    }
}

impl JudgeQueue {
    /// Every queue that the judge has.
    pub fn all(judge: &str) -> impl Iterator<Item = Self> {
        [false, true].into_iter().flat_map(move |is_large| {
            [false, true].map(|is_flood| Self { judge: judge.into(), is_large, is_flood })
        })
    }
}

impl JobState {
    pub fn start() -> Self {
        Self {
            received_at: Timestamp::now(),
            submitted_at: None,
            has_waited: false,
            version: None,
            in_shadow: false,
            chance: None,
            always: None,
            inclusion: None,
            held_for_version: None,
            paced: false,
            attempts: 0,
            answered: 0,
            tries: BTreeMap::new(),
            batched_at: None,
            verdicts: Vec::new(),
            cost_usd: Usd::ZERO,
            usage: Usage::default(),
            forbidden_at: None,
            unacked: 0,
            abandoned: CancellationToken::new(),
            hand_back_at: None,
            queue: Queue::Shared,
            replaces_in: None,
            was_live: false,
            quotes_other_samples: false,
            settling: TaskTracker::new(),
        }
    }

    /// The state for scoring a result's sample again. It keeps the sample's time and chance, so
    /// that the new score stands for the same traffic as the old one.
    pub fn again(result: &JobResult) -> Self {
        Self {
            received_at: result.received_at,
            was_live: result.is_live_traffic(),
            inclusion: Inclusion::of(&result.tags),
            ..Self::drawn(Self::chance_of(result))
        }
    }

    /// The state of a sample that was read from the store at `read_at`. If it has been forgotten
    /// since, it starts no call, and its verdict is not stored.
    pub fn of_stored_sample(read_at: Timestamp) -> Self {
        Self { received_at: read_at, ..Self::start() }
    }

    /// The same for a job that quotes such samples. It counts as forgotten if anything has been.
    pub fn quoting_samples(read_at: Timestamp) -> Self {
        Self { quotes_other_samples: true, ..Self::of_stored_sample(read_at) }
    }

    pub fn chance_of(result: &JobResult) -> Chance {
        Chance { rate: result.sample_rate, by_session: result.sampled_by_session }
    }

    /// The state of a job that a rule has drawn already, as the intake's jobs are.
    pub fn drawn(chance: Chance) -> Self {
        Self { chance: Some(chance), ..Self::start() }
    }

    /// The state of a job that the intake has made under `rule`. Without a rule, a worker draws it.
    pub fn under(rule: Option<&Rule>) -> Self {
        Self {
            chance: rule.map(Rule::chance),
            always: rule.and_then(Rule::always),
            ..Self::start()
        }
    }

    /// Has the job judged whatever any draw says.
    pub fn include(&mut self, how: Inclusion) {
        (self.inclusion, self.chance, self.paced) = (Some(how), Some(Chance::CERTAIN), true);
    }

    pub fn tries_at(&self, question: u16) -> Tries {
        self.tries.get(&question).copied().unwrap_or_default()
    }

    /// A copy for calls that run at the same time as the job's other calls. Its counters start at
    /// zero, and [`Self::join`] adds them back.
    pub fn fork(&self) -> Self {
        Self {
            attempts: 0,
            answered: 0,
            cost_usd: Usd::ZERO,
            usage: Usage::default(),
            ..self.clone()
        }
    }

    /// Takes over what a fork did. `before` is this state as it was when it was forked, which shows
    /// what the fork changed, so that one fork does not undo another's changes.
    pub fn join(&mut self, fork: Self, before: &Self) {
        self.attempts = self.attempts.saturating_add(fork.attempts);
        self.answered += fork.answered;
        self.cost_usd += fork.cost_usd;
        self.usage += fork.usage;
        self.tries.extend(
            fork.tries
                .into_iter()
                .filter(|(question, tries)| before.tries.get(question) != Some(tries)),
        );
        self.forbidden_at = self.forbidden_at.max(fork.forbidden_at);
        self.batched_at = self.batched_at.or(fork.batched_at);
        if fork.queue != before.queue {
            self.queue = fork.queue;
        }
    }

    /// Notes the job's verdicts before it goes to wait in the broker. A delivery that got less far
    /// than an earlier one leaves the earlier list as it is.
    pub fn note_verdicts(&mut self, keys: &[Digest]) {
        if keys.len() >= self.verdicts.len() {
            let names = keys.iter().map(|key| Self::name_of_verdict(key.as_bytes()));
            self.verdicts = names.take(MOST_NOTED_VERDICTS).collect();
        }
    }

    /// A verdict's short name, which is the first 8 bytes of its key in hexadecimal.
    pub fn name_of_verdict(key: &[u8]) -> String {
        hex::encode(key.get(..8).unwrap_or(key))
    }

    /// Waits until the ledger has the real cost of all the job's calls.
    pub async fn settled(&self) {
        if !self.settling.is_empty() {
            self.settling.close();
            self.settling.wait().await;
        }
    }

    pub fn spent(&self) -> Amount {
        Amount {
            usd: self.cost_usd,
            tokens: self.usage.total_tokens(),
            calls: self.attempts.into(),
        }
    }
}
