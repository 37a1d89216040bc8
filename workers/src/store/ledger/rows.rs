//! The SQL for accounts and holds.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use juror_core::{Account, Amount, Budget, Digest, Usd};
use serde::{Deserialize, Serialize};

use crate::model::SplitBudget;
use crate::store::{
    Result,
    members::QUIET,
    session::{Session, time},
    sql::Sql,
};

/// How long an expired hold waits for a late settlement.
const KEEP_EXPIRED: SignedDuration = SignedDuration::from_hours(24);
/// A whole group commit's, since each further statement keeps the fleet waiting for the lock.
const KEYS_AT_ONCE: usize = 1024;
const RETURNING_HOLDS: &str = " RETURNING id, accounts, line, nanos, tokens, expires_at, expired";

/// A budget's name, its period, and the start of one of its windows.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct AccountKey(pub(super) String, pub(super) String, pub(super) i64);

impl AccountKey {
    pub(super) fn at(budget: &Budget, now: Timestamp) -> Self {
        let start = budget.per.window(now).start.as_millisecond();
        Self(budget.name.clone(), budget.per.as_str().to_owned(), start)
    }

    /// Where the window's adjustments are summed. No budget has such a period, so no cap counts it.
    pub(super) fn of_adjustments(budget: &Budget, now: Timestamp) -> Self {
        let Self(name, period, start) = Self::at(budget, now);
        Self(name, format!("{period} adjustments"), start)
    }
}

pub(super) struct HoldRow {
    pub(super) accounts: Vec<AccountKey>,
    /// As JSON.
    pub(super) line: String,
    pub(super) amount: Amount,
    pub(super) expires_at: Timestamp,
    pub(super) expired: bool,
    /// What its call asks, and the member that makes it. It is only written.
    pub(super) asker: Option<(Digest, i64)>,
}

type HoldColumns = (i64, String, String, i64, i64, i64, bool);

fn read_hold(columns: HoldColumns) -> Result<(i64, HoldRow)> {
    let (id, accounts, line, nanos, tokens, expires_at, expired) = columns;
    let (accounts, expires_at) = (serde_json::from_str(&accounts)?, time(expires_at)?);
    Ok((
        id,
        HoldRow {
            accounts,
            line,
            amount: amount(nanos, tokens, 1),
            expires_at,
            expired,
            asker: None,
        },
    ))
}

fn amount(nanos: i64, tokens: i64, calls: i64) -> Amount {
    Amount { usd: Usd::from_nanos(nanos as u64), tokens: tokens as u64, calls: calls as u64 }
}

/// An account's lines, each named in JSON.
pub(super) async fn load_lines(
    session: &mut Session,
    key: &AccountKey,
) -> Result<Vec<(String, Account)>> {
    let lines = load_accounts(session, std::slice::from_ref(key)).await?;
    Ok(lines.into_iter().map(|(_, line, account)| (line, account)).collect())
}

/// The same for many, with one statement for those of a window.
pub(super) async fn load_accounts(
    session: &mut Session,
    keys: &[AccountKey],
) -> Result<Vec<(AccountKey, String, Account)>> {
    let (mut windows, mut found) = (HashMap::<_, Vec<_>>::new(), Vec::new());
    keys.iter().for_each(|key| windows.entry((&key.1, key.2)).or_default().push(&key.0));
    for ((period, start), names) in windows {
        for run in names.chunks(KEYS_AT_ONCE) {
            let sql = Sql::new(
                "SELECT budget, line, spent_nanos, spent_tokens, spent_calls, presumed_nanos,
                        held_nanos, held_tokens, held_calls
                 FROM account_lines WHERE budget",
            );
            let sql = sql
                .among(run, |name| *name)
                .with(" AND period = ", period)
                .with(" AND window_start = ", start);
            let read = |row: (String, String, i64, i64, i64, i64, i64, i64, i64)| {
                let (spent, held) = (amount(row.2, row.3, row.4), amount(row.6, row.7, row.8));
                let account = Account { spent, presumed: Usd::from_nanos(row.5 as u64), held };
                (AccountKey(row.0, period.clone(), start), row.1, account)
            };
            found.extend(session.rows(sql).await?.into_iter().map(read));
        }
    }
    Ok(found)
}

/// Those that have an account in the current window.
pub(super) async fn values_of(
    session: &mut Session,
    split: &SplitBudget,
    now: Timestamp,
) -> Result<Vec<String>> {
    let (AccountKey(_, period, start), prefix) =
        (AccountKey::at(&split.budget, now), split.prefix());
    let sql = Sql::new("SELECT DISTINCT budget FROM account_lines")
        .with(" WHERE period = ", period)
        .with(" AND window_start = ", start);
    let names = session.rows::<(String,)>(sql).await?;
    Ok(names.iter().filter_map(|(name,)| Some(name.strip_prefix(&prefix)?.to_owned())).collect())
}

pub(super) async fn save_lines(
    session: &mut Session,
    lines: &[(&AccountKey, &String, Account)],
) -> Result<()> {
    let saving = session.insert::<_, (), _>(
        "INSERT INTO account_lines (budget, period, window_start, line, spent_nanos,
             spent_tokens, spent_calls, presumed_nanos, held_nanos, held_tokens, held_calls)",
        lines,
        |&(key, line, Account { spent, presumed, held })| {
            [
                (&key.0).into(),
                (&key.1).into(),
                key.2.into(),
                line.into(),
                spent.usd.nanos().into(),
                spent.tokens.into(),
                spent.calls.into(),
                presumed.nanos().into(),
                held.usd.nanos().into(),
                held.tokens.into(),
                held.calls.into(),
            ]
        },
        " ON CONFLICT (budget, period, window_start, line) DO UPDATE
          SET spent_nanos = excluded.spent_nanos, spent_tokens = excluded.spent_tokens,
              spent_calls = excluded.spent_calls, presumed_nanos = excluded.presumed_nanos,
              held_nanos = excluded.held_nanos, held_tokens = excluded.held_tokens,
              held_calls = excluded.held_calls",
    );
    saving.await.map(drop)
}

pub(super) async fn insert_holds(session: &mut Session, holds: &[(&i64, &HoldRow)]) -> Result<()> {
    let inserting = session.insert::<_, (), _>(
        "INSERT INTO holds (id, accounts, line, nanos, tokens, expires_at, expired, content_hash, member)",
        holds,
        |&(&id, hold)| {
            [
                id.into(),
                serde_json::to_string(&hold.accounts).expect("keys serialise").into(),
                (&hold.line).into(),
                hold.amount.usd.nanos().into(),
                hold.amount.tokens.into(),
                hold.expires_at.into(),
                hold.expired.into(),
                hold.asker.as_ref().map(|(hash, _)| hash.as_bytes()).into(),
                hold.asker.map(|(_, member)| member).into(),
            ]
        },
        "",
    );
    inserting.await.map(drop)
}

/// Whether a live member other than `own` has a hold for this verdict.
pub(super) async fn is_asked_elsewhere(
    session: &mut Session,
    now: Timestamp,
    own: i64,
    content_hash: Digest,
) -> Result<bool> {
    let sql = Sql::new("SELECT id FROM holds")
        .with(" WHERE content_hash = ", content_hash.as_bytes())
        .with(" AND NOT expired AND member IN (SELECT id FROM members WHERE id <> ", own)
        .with(" AND seen_at > ", now - QUIET)
        .then(")");
    Ok(session.row::<(i64,)>(sql).await?.is_some())
}

/// The holds that members other than `own` have for these verdicts, by their ids.
pub(super) async fn holds_for(
    session: &mut Session,
    own: i64,
    hashes: &[Digest],
) -> Result<Vec<(i64, Vec<u8>)>> {
    if hashes.is_empty() {
        return Ok(Vec::new());
    }
    let sql = Sql::new("SELECT id, content_hash FROM holds WHERE content_hash");
    session.rows(sql.among(hashes, Digest::as_bytes).with(" AND member <> ", own)).await
}

/// Deletes these holds, and returns the ones that were there.
pub(super) async fn take_holds(
    session: &mut Session,
    ids: &[i64],
) -> Result<HashMap<i64, HoldRow>> {
    let mut taken = Vec::new();
    for run in ids.chunks(KEYS_AT_ONCE) {
        let sql = Sql::new("DELETE FROM holds WHERE id").among(run, |id| *id);
        taken.extend(session.rows::<HoldColumns>(sql.then(RETURNING_HOLDS)).await?);
    }
    taken.into_iter().map(read_hold).collect()
}

pub(super) async fn overdue_holds(session: &mut Session, now: Timestamp) -> Result<Vec<HoldRow>> {
    let sql = Sql::new(
        "SELECT id, accounts, line, nanos, tokens, expires_at, expired FROM holds
         WHERE expired = FALSE AND expires_at <= $1",
    );
    session
        .rows(sql.bind(now))
        .await?
        .into_iter()
        .map(|columns| Ok(read_hold(columns)?.1))
        .collect()
}

/// Marks overdue holds as expired, and returns them.
pub(super) async fn expire_holds(session: &mut Session, now: Timestamp) -> Result<Vec<HoldRow>> {
    let sql =
        Sql::new("UPDATE holds SET expired = TRUE WHERE expired = FALSE AND expires_at <= $1");
    let expired = session.rows(sql.then(RETURNING_HOLDS).bind(now)).await?;
    if !expired.is_empty() {
        let forget = Sql::new("DELETE FROM holds WHERE expired = TRUE AND expires_at < $1");
        session.run(forget.bind(now - KEEP_EXPIRED)).await?;
    }
    expired.into_iter().map(|columns| Ok(read_hold(columns)?.1)).collect()
}
