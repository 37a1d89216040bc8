//! Keeps forgotten jobs from coming back. A forgetting is one run of `juror forget`, and is open
//! while that command works.
//!
//! The command announces the forgetting in the store, and every process reads announcements with
//! its heartbeat. Code that stores or publishes a job's text first checks a [`Known`], and holds it
//! until it has finished. Once nothing holds an older `Known`, the process reports that it has
//! followed the announcement, and the command may start deleting.

mod announcement;
mod marks;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use juror_base::model::JobKeys;
use juror_core::{Digest, Redactor};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

pub(super) use self::announcement::Announcement;
pub use self::marks::Marks;
use crate::{Database, Result, db::sql::Sql};

/// How long a process trusts what it has read. It is less than a member's lease, after which
/// `forget` no longer waits for that process.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(10);
/// A process remembers a forgetting for longer than a job of a file can wait for its batch.
const REMEMBERED_FOR: SignedDuration = SignedDuration::from_hours(48);
/// After reading an announcement, a heartbeat checks at this interval whether the process has
/// followed it. After [`SETTLING_TRIES`] checks, it leaves that to the next heartbeat.
const SETTLING_INTERVAL: Duration = Duration::from_millis(20);
const SETTLING_TRIES: usize = 10;

/// One process's view of the fleet's forgettings.
#[derive(Clone)]
pub struct Forgettings {
    database: Database,
    /// This process's id in the table `members`.
    member: i64,
    key: Arc<OnceLock<Digest>>,
    known: watch::Sender<Arc<Known>>,
    /// It is locked while the store is read, so that two readings cannot apply out of order.
    following: Arc<Mutex<Following>>,
    /// When the latest reading goes stale, in Unix milliseconds.
    fresh_until: Arc<AtomicI64>,
    /// How many jobs this process has dropped and not yet reported to the store.
    dropped_jobs: Arc<AtomicU64>,
}

/// The forgettings that a process knew of at one moment.
pub struct Known {
    by_id: BTreeMap<i64, Forgetting>,
    fresh_until: Arc<AtomicI64>,
}

#[derive(Clone)]
struct Forgetting {
    /// Recognises the forgotten jobs. It is `None` if this process lacks the key that it was made
    /// with.
    marks: Option<Arc<Marks>>,
    /// Whether the command is still working. Until it ends, every matching job is dropped.
    is_open: bool,
    /// A job that was received from this time on is a new one.
    until: Timestamp,
}

/// The JSON in the column `record`, which is a stored format.
#[derive(Serialize, Deserialize)]
struct Record {
    /// The ids or tags that the user named, by which a second run of the same command is
    /// recognised.
    asked: Marks,
    /// All that those ids or tags turned out to stand for.
    marks: Marks,
    until: Timestamp,
}

/// How far this process has read the announcements.
#[derive(Default)]
struct Following {
    revision: i64,
    read_at: Timestamp,
    /// The older values of [`Known`] that some task may still hold.
    earlier: Vec<Weak<Known>>,
}

impl Known {
    /// Whether this job, which Juror received at that time, is forgotten.
    pub fn covers(&self, job: &JobKeys, received_at: Timestamp) -> bool {
        self.since(received_at).any(|marks| marks.matches(job))
    }

    /// Whether any job that was received at that time can be forgotten. Usually none can, and the
    /// caller then need not work out a job's keys.
    pub fn may_cover(&self, received_at: Timestamp) -> bool {
        self.since(received_at).next().is_some()
    }

    /// Whether a `forget` is working, and so needs other consumers to leave the queues to it.
    pub fn is_open(&self) -> bool {
        self.by_id.values().any(|forgetting| forgetting.is_open)
    }

    /// Gives the marks of the forgettings that apply to a job received at that time.
    fn since(&self, received_at: Timestamp) -> impl Iterator<Item = &Marks> {
        let is_fresh = received_at.as_millisecond() < self.fresh_until.load(Relaxed);
        let later = self.by_id.values();
        let later = later.filter(move |it| received_at < it.until || (it.is_open && is_fresh));
        later.filter_map(|forgetting| forgetting.marks.as_deref())
    }
}

impl Forgettings {
    pub(super) fn new(database: Database, member: i64) -> Self {
        let fresh_until = Arc::<AtomicI64>::default();
        let known = Known { by_id: BTreeMap::new(), fresh_until: fresh_until.clone() };
        Self {
            database,
            member,
            key: Arc::default(),
            known: watch::Sender::new(Arc::new(known)),
            following: Arc::default(),
            fresh_until,
            dropped_jobs: Arc::default(),
        }
    }

    /// Takes the fleet's redaction key, if there is one. Marks are hashed with it, so that a reader
    /// of the store who lacks the key cannot test a guess at who was forgotten.
    pub fn use_key_of(&self, redactor: &Redactor) {
        if let Some(key) = redactor.keyed_hash("forget", "") {
            self.key.get_or_init(|| key);
        }
    }

    /// Returns what this process knows now. `forget` waits for whoever holds the value, so hold it
    /// only while writing or publishing.
    pub fn known(&self) -> Arc<Known> {
        self.known.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Known>> {
        self.known.subscribe()
    }

    /// Waits until no `forget` is working. The next `forget` waits for whoever holds the returned
    /// value.
    pub async fn none_open(&self) -> Arc<Known> {
        self.first(|known| !known.is_open()).await
    }

    /// Waits until `known` is out of date. The caller should then drop it.
    pub async fn outdated(&self, known: &Arc<Known>) {
        self.first(|latest| !Arc::ptr_eq(latest, known)).await;
    }

    /// Waits until what this process knows `fits`, and returns that.
    pub async fn first(&self, fits: impl FnMut(&Arc<Known>) -> bool) -> Arc<Known> {
        self.changes().wait_for(fits).await.expect("this has the sender").clone()
    }

    pub fn count_dropped_job(&self) {
        self.dropped_jobs.fetch_add(1, Relaxed);
    }

    /// Returns what [`Self::known`] does, but first reads the store if the heartbeat has not done
    /// so lately. A process that was frozen or cut off may have missed a whole `forget`.
    pub(super) async fn fresh(&self) -> Result<Arc<Known>> {
        if Timestamp::now().as_millisecond() >= self.fresh_until.load(Relaxed) {
            self.read().await?;
        }
        Ok(self.known())
    }

    /// Reads new announcements, and tells the store once this process has acted on them.
    pub(super) async fn follow(&self) -> Result<()> {
        if !self.read().await? {
            return Ok(());
        }
        for _ in 0..SETTLING_TRIES {
            if let Some(revision) = self.followed().await {
                return self.report(revision).await;
            }
            tokio::time::sleep(SETTLING_INTERVAL).await;
        }
        Ok(())
    }

    /// Deletes the records that no process needs any more.
    pub async fn expire(&self) -> Result<()> {
        let mut reader = self.database.reader().await?;
        let now = reader.now().await?;
        let old = |verb| Sql::new(verb).with(" FROM forgettings WHERE expires_at < ", now);
        if reader.row::<(i64,)>(old("SELECT id")).await?.is_none() {
            return Ok(());
        }
        drop(reader);
        self.database.writer().await?.run(old("DELETE")).await
    }

    /// Updates [`Known`] from the store. Returns whether a command may be waiting for this process.
    async fn read(&self) -> Result<bool> {
        let mut following = self.following.lock().await;
        let started = Timestamp::now();
        let mut reader = self.database.reader().await?;
        let sql = Sql::new("SELECT id, revision, open_until > ")
            .then(reader.clock())
            .then(", record FROM forgettings WHERE open_until > ")
            .then(reader.clock())
            .with(" OR revision > ", following.revision)
            .with(" OR revision > (SELECT followed FROM members WHERE id = ", self.member);
        let rows: Vec<(i64, i64, bool, String)> = reader.rows(sql.then(")")).await?;
        drop(reader);

        // A forgetting that was open at the last reading covers all that this process had received
        // by then. Close those that are open no longer.
        let before = self.known();
        let mut by_id = before.by_id.clone();
        by_id.retain(|_, it| it.is_open || it.until + REMEMBERED_FOR > started);
        let mut has_changed = false;
        for (id, forgetting) in by_id.iter_mut().filter(|(_, it)| it.is_open) {
            forgetting.until = forgetting.until.max(following.read_at);
            forgetting.is_open = rows.iter().any(|row| row.0 == *id && row.2);
            has_changed |= !forgetting.is_open;
        }

        // Take in the announcements that are new or have been revised.
        let mut latest = following.revision;
        for (id, revision, is_open, json) in rows.iter().filter(|row| row.1 > following.revision) {
            let Record { marks, until, .. } = serde_json::from_str(json)?;
            let marks = marks.unlocked(self.key.get().copied()).map(Arc::new);
            if marks.is_none() && *is_open {
                tracing::error!("`juror forget` has another redaction key than this process has");
            }
            let until = by_id.get(id).map_or(until, |earlier| earlier.until.max(until));
            by_id.insert(*id, Forgetting { marks, is_open: *is_open, until });
            latest = latest.max(*revision);
            has_changed = true;
        }

        // Publish the new state, and remember the old one until nothing holds it.
        following.revision = latest;
        following.read_at = started;
        self.fresh_until.store((started + FRESH_FOR).as_millisecond(), Relaxed);
        if has_changed {
            following.earlier.push(Arc::downgrade(&before));
            let fresh_until = self.fresh_until.clone();
            self.known.send_replace(Arc::new(Known { by_id, fresh_until }));
        }
        Ok(!rows.is_empty())
    }

    /// Returns the latest revision, if every task of this process has acted on it.
    async fn followed(&self) -> Option<i64> {
        let mut following = self.following.lock().await;
        following.earlier.retain(|known| known.strong_count() > 0);
        let lacks_the_key = self.known().by_id.values().any(|it| it.is_open && it.marks.is_none());
        (following.earlier.is_empty() && !lacks_the_key).then_some(following.revision)
    }

    /// Tells the store which revision this process has followed, and how many jobs it has dropped.
    async fn report(&self, revision: i64) -> Result<()> {
        let mut writer = self.database.writer().await?;
        let dropped = self.dropped_jobs.swap(0, Relaxed);
        if dropped > 0 {
            let sql = Sql::new("UPDATE forgettings SET")
                .with(" dropped_jobs = dropped_jobs + ", dropped)
                .then(" WHERE revision = (SELECT MAX(revision) FROM forgettings)");
            writer.run(sql).await?;
        }
        let sql = Sql::new("UPDATE members SET followed = $1 WHERE id = $2");
        writer.run(sql.bind(revision).bind(self.member)).await
    }
}
