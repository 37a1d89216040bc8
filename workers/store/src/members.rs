//! The members: the processes that share a store. Each one's heartbeat carries its budgets and its
//! rate limits, which is how they bind the whole fleet.

use std::{collections::BTreeMap, num::NonZeroU32, sync::Arc, time::Duration};

use juror_base::model::Vitals;
use juror_core::{Budget, Hasher, Usd};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Database, Forgettings, Result, StoreError, session::Session, sql::Sql};

const BEAT: Duration = Duration::from_secs(1);
const BEAT_TIMEOUT: Duration = Duration::from_secs(5);
/// After this much silence from a member, others stop waiting for the verdicts that it was asking
/// for.
pub(super) const QUIET: Duration = Duration::from_secs(4);
/// A member that is silent for this long has gone.
pub(super) const LEASE: Duration = Duration::from_secs(15);
/// The longest outage of PostgreSQL that a newcomer allows for before it evicts silent members.
const LONGEST_OUTAGE: Duration = Duration::from_secs(3600);

/// A judge's limits for each minute, for the whole fleet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub requests: Option<NonZeroU32>,
    pub tokens: Option<NonZeroU32>,
}

/// The lowest limits that any member has for a judge, and how many members share them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub rate: Rate,
    pub members: u32,
}

/// This process's membership, and its view of the other members.
#[derive(Clone)]
pub struct Members {
    database: Database,
    id: i64,
    forgettings: Forgettings,
    shares: watch::Sender<BTreeMap<String, Share>>,
    in_contact: watch::Sender<bool>,
    /// What each heartbeat writes. It stays locked during the write, so that a heartbeat cannot
    /// overwrite newer terms with older ones.
    terms: Arc<Mutex<Option<Terms>>>,
    vitals: watch::Sender<Option<String>>,
    leaving: CancellationToken,
    heartbeat: TaskTracker,
}

/// What a member tells the others, as JSON.
struct Terms {
    budgets: String,
    split_budgets: String,
    /// The digest of `split_budgets`, or `None` if that list is empty.
    split_digest: Option<String>,
    rates: String,
}

/// A split budget as `member_splits` stores it. Its JSON is hashed, so the fields keep this order.
#[derive(Serialize, Deserialize)]
struct StoredSplit {
    budget: Budget,
    tag: String,
    overrides: Arc<BTreeMap<String, Usd>>,
}

/// Parses a member's split budgets, as [`Terms::new`] wrote them.
pub(super) fn parse_split_budgets(json: &str) -> Result<Vec<Budget>> {
    let stored: Vec<StoredSplit> = serde_json::from_str(json)?;
    let restore =
        |StoredSplit { budget, tag, overrides }| Budget { each: Some(tag), overrides, ..budget };
    Ok(stored.into_iter().map(restore).collect())
}

impl Members {
    pub(super) fn new(database: Database, id: i64, forgettings: Forgettings) -> Self {
        Self {
            database,
            id,
            forgettings,
            shares: watch::Sender::default(),
            in_contact: watch::Sender::default(),
            terms: Arc::default(),
            vitals: watch::Sender::default(),
            leaving: CancellationToken::new(),
            heartbeat: TaskTracker::new(),
        }
    }

    /// Makes this process a member, and starts its heartbeat. Until it leaves or registers again,
    /// `budgets` bind every member, and it has a share of each judge's rate limit.
    pub async fn register(&self, budgets: &[Budget], rates: &BTreeMap<&str, Rate>) -> Result<()> {
        let terms = Terms::new(budgets, rates)?;
        let mut current = self.terms.lock().await;
        self.beat(&terms, current.is_none().then(|| gone_after(&self.database))).await?;
        if current.replace(terms).is_none() {
            self.in_contact.send_replace(true);
            let beating = self.clone().keep_beating();
            self.heartbeat.spawn(juror_base::model::background::supervised("heartbeat", beating));
        }
        Ok(())
    }

    /// Sets the vitals that the next heartbeat carries.
    pub fn report(&self, vitals: &Vitals) {
        self.vitals.send_replace(serde_json::to_string(vitals).ok());
    }

    /// The vitals of the workers that are alive. A command is a member too, but it has neither
    /// vitals nor budgets.
    pub async fn workers(&self) -> Result<Vec<Vitals>> {
        let mut session = self.database.reader().await?;
        let sql =
            Sql::new("SELECT vitals FROM members WHERE (vitals IS NOT NULL OR budgets <> '[]')")
                .with(" AND seen_at > ", session.now().await? - LEASE);
        let rows = session.rows::<(Option<String>,)>(sql.then(" ORDER BY id")).await?;
        rows.into_iter().map(|row| Ok(super::records::parse(row.0)?.unwrap_or_default())).collect()
    }

    /// Whether any process that may call a judge is alive.
    pub async fn any_is_alive(&self) -> Result<bool> {
        let mut session = self.database.reader().await?;
        let sql = Sql::new("SELECT id FROM members")
            .with(" WHERE seen_at > ", session.now().await? - LEASE);
        Ok(session.row::<(i64,)>(sql).await?.is_some())
    }

    /// Reads each judge's share from the store, for a process that has no heartbeat to bring them.
    pub async fn shares(&self) -> Result<BTreeMap<String, Share>> {
        shares(&mut self.database.reader().await?).await
    }

    /// A judge's limits and how many members share them, as of the last heartbeat.
    pub fn share(&self, judge: &str) -> Share {
        self.shares.borrow().get(judge).copied().unwrap_or_default()
    }

    /// Watches whether the store took the last heartbeat.
    pub fn in_contact(&self) -> watch::Receiver<bool> {
        self.in_contact.subscribe()
    }

    /// Stops the heartbeat, and waits until it has removed this member.
    pub(super) async fn leave(&self) {
        self.leaving.cancel();
        self.heartbeat.close();
        self.heartbeat.wait().await;
    }

    /// Sends heartbeats until this process leaves, and then deletes its row.
    async fn keep_beating(self) {
        let mut since = Instant::now();
        while self.leaving.run_until_cancelled(tokio::time::sleep(BEAT)).await.is_some() {
            // After an outage everyone looks gone. The others get a whole lease to come back in.
            let beat = async {
                let Some(terms) = &*self.terms.lock().await else { return Ok(()) };
                self.beat(terms, (since.elapsed() >= LEASE).then_some(LEASE)).await
            };
            let beat = tokio::time::timeout(BEAT_TIMEOUT, beat).await;
            let beat = beat.unwrap_or_else(|_| Err(StoreError::silent()));
            if beat.is_err() {
                since = Instant::now();
            }
            if *self.in_contact.borrow() != beat.is_ok() {
                self.in_contact.send_replace(beat.is_ok());
                match beat {
                    Ok(()) => tracing::info!("the store is back"),
                    Err(error) => tracing::warn!("no call starts until the store is back: {error}"),
                }
            }
        }
        let leave = Sql::new("DELETE FROM members WHERE id = $1").bind(self.id);
        if let Err(error) = async { self.database.writer().await?.run(leave).await }.await {
            tracing::debug!("this process stays a member until another evicts it: {error}");
        }
    }

    /// Renews this member's row, evicts the members that have been silent for `evict_after`, and
    /// reads the shares and any new `forget`.
    async fn beat(&self, terms: &Terms, evict_after: Option<Duration>) -> Result<()> {
        let mut session = self.database.writer().await?;
        let now = session.now().await?;
        let sql = Sql::new(
            "INSERT INTO members (id, seen_at, budgets, rates, vitals)
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO UPDATE
             SET seen_at = $2, budgets = $3, rates = $4, vitals = $5
             RETURNING (SELECT digest FROM member_splits WHERE member = $1)",
        );
        let vitals = self.vitals.borrow().clone();
        let sql = sql.bind(self.id).bind(now).bind(&terms.budgets).bind(&terms.rates);
        let stored = session.row::<(Option<String>,)>(sql.bind(vitals.as_deref())).await?;
        // Split budgets may be large, so they are written only when they change, or after an eviction.
        if stored.and_then(|(digest,)| digest) != terms.split_digest {
            session.run(terms.replacing_splits_of(self.id)).await?;
        }
        if let Some(silence) = evict_after {
            let sql = Sql::new("DELETE FROM members WHERE seen_at < $1");
            session.run(sql.bind(now - silence)).await?;
        }
        self.shares.send_replace(shares(&mut session).await?);
        drop(session);
        self.forgettings.follow().await
    }
}

impl Terms {
    /// Every hold reads the whole budgets of every member. Split budgets may have thousands of
    /// overrides, so they go in a column that is read only when its digest is new.
    fn new(budgets: &[Budget], rates: &BTreeMap<&str, Rate>) -> Result<Self> {
        let whole = Vec::from_iter(budgets.iter().filter(|budget| !budget.is_split()));
        let split = Vec::from_iter(budgets.iter().filter_map(|budget| {
            let tag = budget.each.clone()?;
            Some(StoredSplit { budget: budget.clone(), tag, overrides: budget.overrides.clone() })
        }));
        let split_budgets = serde_json::to_string(&split)?;
        let digest = Hasher::new("split budgets").part(&split_budgets).finish();
        Ok(Self {
            budgets: serde_json::to_string(&whole)?,
            split_budgets,
            split_digest: (!split.is_empty()).then(|| digest.short()),
            rates: serde_json::to_string(rates)?,
        })
    }

    /// The statement that makes the stored split budgets of `member` equal to these.
    fn replacing_splits_of(&self, member: i64) -> Sql<'_> {
        let Some(digest) = &self.split_digest else {
            return Sql::new("DELETE FROM member_splits WHERE member = $1").bind(member);
        };
        let sql = Sql::new(
            "INSERT INTO member_splits (member, digest, split_budgets) VALUES ($1, $2, $3)
             ON CONFLICT (member) DO UPDATE
             SET digest = excluded.digest, split_budgets = excluded.split_budgets",
        );
        sql.bind(member).bind(digest).bind(&self.split_budgets)
    }
}

/// The silence after which a newcomer takes a member for gone. It is long with PostgreSQL, since a
/// newcomer cannot know whether the server has just had an outage, which silences everyone.
pub(super) fn gone_after(database: &Database) -> Duration {
    if let Database::Postgres { .. } = database { LONGEST_OUTAGE } else { LEASE }
}

async fn shares(session: &mut Session) -> Result<BTreeMap<String, Share>> {
    let mut shares = BTreeMap::<String, Share>::new();
    let sql = Sql::new("SELECT rates, COUNT(*) FROM members GROUP BY rates");
    for (rates, members) in session.rows::<(String, i64)>(sql).await? {
        for (judge, Rate { requests, tokens }) in serde_json::from_str::<BTreeMap<_, _>>(&rates)? {
            let share = shares.entry(judge).or_default();
            share.members += members as u32;
            share.rate.requests = share.rate.requests.into_iter().chain(requests).min();
            share.rate.tokens = share.rate.tokens.into_iter().chain(tokens).min();
        }
    }
    Ok(shares)
}

#[cfg(test)]
mod tests {
    use juror_core::{Cap, Period};

    use super::*;

    #[test]
    fn whole_and_split_budgets_keep_their_stored_forms() {
        const BUDGET: &str = concat!(
            r#"{"name":"b","cap":{"usd":null,"tokens":null,"calls":3},"per":"day","#,
            r#""when_exhausted":"skip","longest_deferral":{"secs":172800,"nanos":0},"#,
            r#""scope":{},"pace":false}"#
        );
        let whole = Budget::new("b", Cap { calls: Some(3), ..Cap::default() }, Period::Day);
        let overrides = BTreeMap::from([("acme".to_owned(), Usd::from_nanos(500_000_000))]).into();
        let split = Budget { each: Some("tenant".to_owned()), overrides, ..whole.clone() };
        let terms = Terms::new(&[split.clone(), whole], &BTreeMap::new()).unwrap();
        assert_eq!(terms.budgets, format!("[{BUDGET}]"));
        assert_eq!(
            terms.split_budgets,
            format!(r#"[{{"budget":{BUDGET},"tag":"tenant","overrides":{{"acme":0.5}}}}]"#)
        );
        assert_eq!(parse_split_budgets(&terms.split_budgets).unwrap(), [split]);
    }
}
