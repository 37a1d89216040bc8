//! The SQL for accounts and holds.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use juror_core::{Account, Amount, Budget, Digest, Period, Usd};
use serde::{Deserialize, Serialize};

use super::pseudonyms;
use crate::{
    Result,
    members::QUIET,
    session::{Session, time},
    sql::Sql,
};

/// How long an expired hold waits for a late settlement.
const KEEP_EXPIRED: SignedDuration = SignedDuration::from_hours(24);
/// The most keys in one statement. It is enough for a whole group commit, since each further
/// statement keeps the fleet waiting for the lock.
const KEYS_AT_ONCE: usize = 1024;
pub(super) const PERIODS: [Period; 4] = [Period::Hour, Period::Day, Period::Month, Period::Total];
const RETURNING_HOLDS: &str = " RETURNING id, accounts, line, nanos, tokens, expires_at, expired";

/// Identifies an account: one window of one budget.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct AccountKey {
    pub(super) budget: String,
    pub(super) period: String,
    /// The start of the window, in milliseconds since 1970.
    pub(super) window_start: i64,
}

/// Holds store a key as a JSON array, which the derived `Deserialize` also reads.
impl Serialize for AccountKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.budget, &self.period, self.window_start).serialize(serializer)
    }
}

impl AccountKey {
    /// The account of `budget` for the window that `now` falls in.
    pub(super) fn at(budget: &Budget, now: Timestamp) -> Self {
        Self::of_window(&budget.name, budget.per, now)
    }

    pub(super) fn of_window(name: &str, per: Period, now: Timestamp) -> Self {
        Self {
            budget: name.to_owned(),
            period: per.as_str().to_owned(),
            window_start: per.window(now).start.as_millisecond(),
        }
    }

    /// Whether this is an account of `budget` in any window, or of a pseudonym that may stand for
    /// it.
    pub(super) fn is_of(&self, budget: &Budget) -> bool {
        self.period == budget.per.as_str()
            && (self.budget == budget.name || pseudonyms::may_stand_for(&self.budget, &budget.name))
    }

    /// The same window under another name.
    pub(super) fn named(&self, name: &str) -> Self {
        Self { budget: name.to_owned(), period: self.period.clone(), ..*self }
    }

    pub(super) fn is_current(&self, now: Timestamp) -> bool {
        PERIODS.into_iter().any(|per| *self == Self::of_window(&self.budget, per, now))
    }

    /// The account in which a window's adjustments are summed. No budget has such a period, so no
    /// cap counts it.
    pub(super) fn of_adjustments(budget: &Budget, now: Timestamp) -> Self {
        let key = Self::at(budget, now);
        Self { period: format!("{} adjustments", key.period), ..key }
    }
}

/// A row of `holds`.
pub(super) struct HoldRow {
    /// The accounts that the hold is booked in, and that its settlement will charge.
    pub(super) accounts: Vec<AccountKey>,
    /// The [`super::CostKey`] of the hold's line, as JSON.
    pub(super) line: String,
    pub(super) amount: Amount,
    pub(super) expires_at: Timestamp,
    /// Whether the hold has been booked as presumed spend.
    pub(super) expired: bool,
    /// Set on a new hold whose call asks for a verdict. It is not read back with the row.
    pub(super) asker: Option<Asker>,
}

/// Which verdict a hold's call asks for, and which member makes the call.
pub(super) struct Asker {
    pub(super) content_hash: Digest,
    pub(super) member: i64,
}

type HoldColumns = (i64, String, String, i64, i64, i64, bool);

fn read_hold(columns: HoldColumns) -> Result<(i64, HoldRow)> {
    let (id, accounts, line, nanos, tokens, expires_at, expired) = columns;
    let accounts = serde_json::from_str(&accounts)?;
    let expires_at = time(expires_at)?;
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

/// An account's lines, each with its key as JSON.
pub(super) async fn load_lines(
    session: &mut Session,
    key: &AccountKey,
) -> Result<Vec<(String, Account)>> {
    let lines = load_accounts(session, std::slice::from_ref(key)).await?;
    Ok(lines.into_iter().map(|(_, line, account)| (line, account)).collect())
}

/// The lines of many accounts, read with one statement for each window.
pub(super) async fn load_accounts(
    session: &mut Session,
    keys: &[AccountKey],
) -> Result<Vec<(AccountKey, String, Account)>> {
    let mut windows = HashMap::<_, Vec<_>>::new();
    let mut found = Vec::new();
    keys.iter().for_each(|key| {
        windows.entry((&key.period, key.window_start)).or_default().push(&key.budget)
    });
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
                let spent = amount(row.2, row.3, row.4);
                let held = amount(row.6, row.7, row.8);
                let account = Account { spent, presumed: Usd::from_nanos(row.5 as u64), held };
                (
                    AccountKey { budget: row.0, period: period.clone(), window_start: start },
                    row.1,
                    account,
                )
            };
            found.extend(session.rows(sql).await?.into_iter().map(read));
        }
    }
    Ok(found)
}

/// The values of a split budget that have an account in the current window.
pub(super) async fn values_of(
    session: &mut Session,
    split: &Budget,
    now: Timestamp,
) -> Result<Vec<String>> {
    let AccountKey { period, window_start: start, .. } = AccountKey::at(split, now);
    let sql = Sql::new("SELECT DISTINCT budget FROM account_lines")
        .with(" WHERE period = ", period)
        .with(" AND window_start = ", start);
    let names = session.rows::<(String,)>(sql).await?;
    Ok(names.iter().filter_map(|(name,)| Some(split.own_value(name)?.to_owned())).collect())
}

/// Writes these balances over the stored ones.
pub(super) async fn save_lines(
    session: &mut Session,
    lines: &[(&AccountKey, &String, Account)],
) -> Result<()> {
    let saving = session.over_rows::<_, (), _>(
        "INSERT INTO account_lines (budget, period, window_start, line, spent_nanos,
             spent_tokens, spent_calls, presumed_nanos, held_nanos, held_tokens, held_calls)",
        lines,
        |&(key, line, Account { spent, presumed, held })| {
            [
                (&key.budget).into(),
                (&key.period).into(),
                key.window_start.into(),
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
    let inserting = session.over_rows::<_, (), _>(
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
                hold.asker.as_ref().map(|asker| asker.content_hash.as_bytes()).into(),
                hold.asker.as_ref().map(|asker| asker.member).into(),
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

/// The id and content hash of each hold that a member other than `own` has for these verdicts.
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

/// Reads the holds with these ids. An id that has been settled is left out.
pub(super) async fn read_holds(
    session: &mut Session,
    ids: &[i64],
) -> Result<HashMap<i64, HoldRow>> {
    let mut found = Vec::new();
    for run in ids.chunks(KEYS_AT_ONCE) {
        let sql = Sql::new(
            "SELECT id, accounts, line, nanos, tokens, expires_at, expired FROM holds WHERE id",
        );
        found.extend(session.rows::<HoldColumns>(sql.among(run, |id| *id)).await?);
    }
    found.into_iter().map(read_hold).collect()
}

/// Deletes the holds with these ids, and returns those that existed.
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

/// The holds that are past their expiry and not yet marked as expired.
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

/// Marks overdue holds as expired, and returns them for the caller to book as presumed spend. It
/// also deletes the holds that expired too long ago to be settled.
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
