//! The processes that share a store, each known by its heartbeat.

use std::{collections::BTreeMap, num::NonZeroU32, sync::Arc, time::Duration};

use juror_core::Budget;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Database, Result, StoreError, session::Session, sql::Sql};
use crate::model::{SplitBudget, Vitals};

const BEAT: Duration = Duration::from_secs(1);
const BEAT_TIMEOUT: Duration = Duration::from_secs(5);
/// No call waits for that of a member that is silent for this long.
pub(super) const QUIET: Duration = Duration::from_secs(4);
/// A member that is silent for this long has gone.
const LEASE: Duration = Duration::from_secs(15);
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

#[derive(Clone)]
pub struct Members {
    database: Database,
    id: i64,
    shares: watch::Sender<BTreeMap<String, Share>>,
    in_contact: watch::Sender<bool>,
    /// Locked while they are written, so that no heartbeat brings older ones back.
    terms: Arc<Mutex<Option<Terms>>>,
    vitals: watch::Sender<Option<String>>,
    leaving: CancellationToken,
    heartbeat: TaskTracker,
}

/// What a member tells the others, as JSON.
struct Terms {
    budgets: String,
    split_budgets: String,
    rates: String,
}

impl Members {
    pub(super) fn new(database: Database, id: i64) -> Self {
        Self {
            database,
            id,
            shares: watch::Sender::default(),
            in_contact: watch::Sender::default(),
            terms: Arc::default(),
            vitals: watch::Sender::default(),
            leaving: CancellationToken::new(),
            heartbeat: TaskTracker::new(),
        }
    }

    /// Until this process leaves or joins again, `budgets` bind every member, and it has a share of each rate.
    pub async fn join(
        &self,
        budgets: &[Budget],
        split: &[SplitBudget],
        rates: &BTreeMap<&str, Rate>,
    ) -> Result<()> {
        let terms = Terms {
            budgets: serde_json::to_string(budgets)?,
            split_budgets: serde_json::to_string(split)?,
            rates: serde_json::to_string(rates)?,
        };
        let mut told = self.terms.lock().await;
        self.beat(&terms, told.is_none().then(|| gone_after(&self.database))).await?;
        if told.replace(terms).is_none() {
            self.in_contact.send_replace(true);
            self.heartbeat.spawn(self.clone().keep_beating());
        }
        Ok(())
    }

    /// The next heartbeat tells them.
    pub fn report(&self, vitals: &Vitals) {
        self.vitals.send_replace(serde_json::to_string(vitals).ok());
    }

    /// Of the workers that are alive.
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

    /// For a process that is no member.
    pub async fn shares(&self) -> Result<BTreeMap<String, Share>> {
        shares(&mut self.database.reader().await?).await
    }

    /// As of the last heartbeat.
    pub fn share(&self, judge: &str) -> Share {
        self.shares.borrow().get(judge).copied().unwrap_or_default()
    }

    /// Whether the store took the last heartbeat.
    pub fn in_contact(&self) -> watch::Receiver<bool> {
        self.in_contact.subscribe()
    }

    pub(super) async fn leave(&self) {
        self.leaving.cancel();
        self.heartbeat.close();
        self.heartbeat.wait().await;
    }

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
        if let Ok(mut session) = self.database.writer().await {
            let _ = session.run(Sql::new("DELETE FROM members WHERE id = $1").bind(self.id)).await;
        }
    }

    async fn beat(&self, terms: &Terms, evict_after: Option<Duration>) -> Result<()> {
        let mut session = self.database.writer().await?;
        let now = session.now().await?;
        let sql = Sql::new(
            "INSERT INTO members (id, seen_at, budgets, rates, split_budgets, vitals)
             VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (id) DO UPDATE
             SET seen_at = $2, budgets = $3, rates = $4, split_budgets = $5, vitals = $6",
        );
        let vitals = self.vitals.borrow().clone();
        let sql = sql.bind(self.id).bind(now).bind(&terms.budgets).bind(&terms.rates);
        session.run(sql.bind(&terms.split_budgets).bind(vitals.as_deref())).await?;
        if let Some(silence) = evict_after {
            let sql = Sql::new("DELETE FROM members WHERE seen_at < $1");
            session.run(sql.bind(now - silence)).await?;
        }
        self.shares.send_replace(shares(&mut session).await?);
        Ok(())
    }
}

/// The silence after which a newcomer takes a member for gone. It cannot know whether a remote store
/// has just been away, which silences everyone.
pub(super) fn gone_after(database: &Database) -> Duration {
    if let Database::Postgres(_) = database { LONGEST_OUTAGE } else { LEASE }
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
