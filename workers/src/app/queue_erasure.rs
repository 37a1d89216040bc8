//! Deletes what is forgotten from every queue that Juror has declared.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use juror_base::model::{Alarm, Contents, DeclaredQueue, JobKeys, Notice};
use juror_core::{Job, JobIds};
use juror_store::{Store, Swept, Wanted};

use crate::{
    app::App,
    broker::{self, Choice, Sweeper, SweptMessage},
};

/// How long another consumer has to leave a queue. The broker needs about this long to notice that
/// a worker's host has died.
const CONSUMER_TIMEOUT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Deletes the wanted jobs from the broker. It never fails: whatever it cannot search is reported
/// in `Swept::unreached`, so that the rest of `forget` goes on.
pub(super) async fn sweep(app: &App, store: &Store, wanted: Wanted<'_>) -> Swept {
    let mut swept = Swept::default();
    // Only `juror submit` can have used the broker of a store that has never seen a worker.
    if !wanted.has_had_queues && !app.config.broker_is_named {
        return swept;
    }
    let mut sweeper = match Sweeper::open(&app.config.broker).await {
        Ok(sweeper) => sweeper,
        Err(error) if wanted.has_had_queues => {
            swept.unreached.push(not_searched(&error));
            return swept;
        }
        Err(error) => {
            app.note(format_args!(
                "No worker has used this store, and no queue was searched: {error:#}."
            ));
            return swept;
        }
    };
    swept.messages = Some(0);
    if let Err(error) = sweep_all(app, store, &mut sweeper, &wanted, &mut swept).await {
        swept.unreached.push(not_searched(&error));
    }
    sweeper.close().await;
    swept
}

fn not_searched(error: &anyhow::Error) -> String {
    format!("copies may be left in the broker's queues: {error:#}; mend that, and run this again")
}

async fn sweep_all(
    app: &App,
    store: &Store,
    sweeper: &mut Sweeper,
    wanted: &Wanted<'_>,
    swept: &mut Swept,
) -> anyhow::Result<()> {
    // 1. List the queues that exist, of this config and of every earlier one.
    let mut declared = BTreeSet::from_iter(broker::declared_queues(&app.config.broker));
    declared.extend(store.erasure.noted_queues().await?);
    let mut queues = Vec::new();
    for queue in declared {
        queues.extend(sweeper.count(&queue.name).await?.map(|_| queue));
    }
    if queues.is_empty() && wanted.has_had_queues && !app.config.broker_is_named {
        bail!("the default broker has none of them; set JUROR_BROKER as the workers have it");
    }

    // 2. Wait for other consumers to leave. The messages that one holds are out of sight, and come
    // back when it leaves.
    let mut held = held_by_others(store, sweeper, &queues).await?;

    // 3. Sweep each queue, and note the verdicts that the remaining jobs have paid for.
    for queue in &queues {
        let mut choose = |message: &SweptMessage| match queue.contents {
            Contents::Alarms => choose_for_alarm(message, wanted),
            Contents::Results | Contents::SetAsideResults | Contents::SinkResults => {
                let keys: JobKeys = serde_json::from_slice(message.body()).unwrap_or_default();
                if wanted.marks.matches(&keys) { Choice::Delete } else { Choice::Keep }
            }
            _ if is_job_meant(app, message, wanted) => Choice::Delete,
            _ => {
                swept.needed_verdicts.extend(message.job_state().verdicts);
                Choice::Keep
            }
        };
        let changed = sweeper.sweep(queue, &mut choose).await.context(queue.name.clone())?;
        swept.messages = swept.messages.map(|messages| messages + changed);
    }

    // 4. Look again, since a consumer may have come meanwhile. This also waits until the broker has
    // taken the sweep's own acks.
    if held.is_empty() {
        held = held_by_others(store, sweeper, &queues).await?;
    }
    swept.unreached.extend(held.into_iter().map(|name| {
        format!("copies may be left in the queue {name}, since a consumer may hold messages that it has not acked; stop that consumer, and run this again")
    }));
    Ok(())
}

/// Waits for consumers other than the workers to leave, and names the queues that still have one.
/// AMQP does not tell whether a consumer holds any message.
async fn held_by_others(
    store: &Store,
    sweeper: &mut Sweeper,
    queues: &[DeclaredQueue],
) -> anyhow::Result<Vec<String>> {
    let started = Instant::now();
    let mut held = Vec::new();
    for queue in queues {
        loop {
            let consumers = sweeper.count(&queue.name).await?.map_or(0, |counts| counts.consumers);
            if consumers == 0 || are_workers(store, queue.contents, consumers).await? {
                break;
            }
            if started.elapsed() >= CONSUMER_TIMEOUT {
                held.push(queue.name.clone());
                break;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
    Ok(held)
}

/// Whether a queue's consumers can all be Juror's workers, which drop forgotten jobs by themselves.
async fn are_workers(store: &Store, contents: Contents, consumers: u32) -> anyhow::Result<bool> {
    Ok(match contents {
        Contents::Jobs => consumers <= store.forgettings.members().await?,
        // One worker may have several consumers on this queue. A worker that is no member of the
        // fleet is noticed on the other queues.
        Contents::ReturnedJobs => store.forgettings.members().await? > 0,
        _ => false,
    })
}

/// Whether a queued job is to be forgotten. It may be in the queue as it was sent or as redaction
/// has left it, so both forms are tried.
fn is_job_meant(app: &App, message: &SweptMessage, wanted: &Wanted<'_>) -> bool {
    let mut keys = JobKeys::of_message(message.body());
    if keys.job_id.is_empty()
        && let Ok(job) = Job::decode(message.body(), &mut JobIds::under(&app.config.redactor))
    {
        keys = JobKeys::from(&job);
    }
    if wanted.marks.matches(&keys) {
        return true;
    }
    let tags = app.as_stored(&Vec::from_iter(keys.tags)).into_iter().collect();
    let session = keys.session.and_then(|it| Some(app.config.redactor.session(&it)?.into_owned()));
    wanted.marks.matches(&JobKeys { job_id: keys.job_id, session, tags })
}

/// Decides what happens to a queued alarm. An alarm is about everybody's traffic, so it is still
/// sent, but it loses its evidence if its stored copy has.
fn choose_for_alarm(message: &SweptMessage, wanted: &Wanted<'_>) -> Choice {
    let Ok(Notice { alarm, .. }) = serde_json::from_slice(message.body()) else {
        return Choice::Keep;
    };
    if alarm.evidence.is_none() || wanted.alarms_with_evidence.contains(&alarm.id) {
        return Choice::Keep;
    }
    let notice = Notice::from(Alarm { evidence: None, ..alarm });
    Choice::Rewrite(serde_json::to_vec(&notice).expect("an alarm serialises"))
}
