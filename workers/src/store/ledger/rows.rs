//! The ledger's SQL.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use juror_core::{Account, Amount, Budget, Usd};
use serde::{Deserialize, Serialize};
use sqlx::{QueryBuilder, SqliteConnection};

use crate::store::{
    Result, StoreError,
    batch::{runs, with_list},
};

/// How long an expired hold waits for a late settlement.
const KEEP_EXPIRED: SignedDuration = SignedDuration::from_hours(24);

/// A budget's name, its period, and the start of one of its windows.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct AccountKey(String, String, i64);

impl AccountKey {
    pub(super) fn at(budget: &Budget, now: Timestamp) -> Self {
        let start = budget.per.window(now).start.as_millisecond();
        Self(budget.name.clone(), budget.per.as_str().to_owned(), start)
    }
}

pub(super) struct HoldRow {
    pub(super) accounts: Vec<AccountKey>,
    pub(super) amount: Amount,
    pub(super) expires_at: Timestamp,
    pub(super) expired: bool,
}

type HoldColumns = (i64, String, u64, u64, i64, bool);

fn read_hold(columns: HoldColumns) -> Result<(i64, HoldRow)> {
    let (id, accounts, nanos, tokens, expires_at, expired) = columns;
    let accounts = serde_json::from_str(&accounts)?;
    let expires_at = Timestamp::from_millisecond(expires_at).map_err(StoreError::new)?;
    Ok((id, HoldRow { accounts, amount: amount(nanos, tokens, 1), expires_at, expired }))
}

fn amount(nanos: u64, tokens: u64, calls: u64) -> Amount {
    Amount { usd: Usd::from_nanos(nanos), tokens, calls }
}

/// Counts saturate, so that absurd usage from a judge exhausts a budget and cannot wrap round.
fn column(count: u64) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

pub(super) async fn load_account(
    connection: &mut SqliteConnection,
    key: &AccountKey,
) -> Result<Account> {
    let row: Option<(u64, u64, u64, u64, u64, u64, u64)> = sqlx::query_as(
        "SELECT spent_nanos, spent_tokens, spent_calls, presumed_nanos,
                held_nanos, held_tokens, held_calls
         FROM accounts WHERE budget = $1 AND period = $2 AND window_start = $3",
    )
    .bind(&key.0)
    .bind(&key.1)
    .bind(key.2)
    .fetch_optional(connection)
    .await?;
    let row = row.unwrap_or_default();
    Ok(Account {
        spent: amount(row.0, row.1, row.2),
        presumed: Usd::from_nanos(row.3),
        held: amount(row.4, row.5, row.6),
    })
}

pub(super) async fn save_account(
    connection: &mut SqliteConnection,
    key: &AccountKey,
    Account { spent, presumed, held }: &Account,
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO accounts (budget, period, window_start, spent_nanos, spent_tokens, spent_calls,
                               presumed_nanos, held_nanos, held_tokens, held_calls)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
         ON CONFLICT (budget, period, window_start) DO UPDATE
         SET spent_nanos = $4, spent_tokens = $5, spent_calls = $6, presumed_nanos = $7,
             held_nanos = $8, held_tokens = $9, held_calls = $10",
    );
    let counts = [spent.usd.nanos(), spent.tokens, spent.calls, presumed.nanos()]
        .into_iter()
        .chain([held.usd.nanos(), held.tokens, held.calls]);
    let query = query.bind(&key.0).bind(&key.1).bind(key.2);
    counts.fold(query, |query, count| query.bind(column(count))).execute(connection).await?;
    Ok(())
}

pub(super) async fn insert_holds(
    connection: &mut SqliteConnection,
    holds: &[(&i64, &HoldRow)],
) -> Result<()> {
    for run in runs(holds) {
        let mut query = QueryBuilder::new(
            "INSERT INTO holds (id, accounts, nanos, tokens, expires_at, expired) ",
        );
        query.push_values(run, |mut row, (id, hold)| {
            let accounts = serde_json::to_string(&hold.accounts).expect("keys serialise");
            row.push_bind(**id).push_bind(accounts);
            row.push_bind(column(hold.amount.usd.nanos())).push_bind(column(hold.amount.tokens));
            row.push_bind(hold.expires_at.as_millisecond()).push_bind(hold.expired);
        });
        query.build().execute(&mut *connection).await?;
    }
    Ok(())
}

/// Deletes these holds, and returns the ones that were there.
pub(super) async fn take_holds(
    connection: &mut SqliteConnection,
    ids: &[i64],
) -> Result<HashMap<i64, HoldRow>> {
    let mut taken = Vec::new();
    for run in runs(ids) {
        let mut query = with_list("DELETE FROM holds WHERE id IN", run);
        query.push(" RETURNING id, accounts, nanos, tokens, expires_at, expired");
        taken.extend(query.build_query_as::<HoldColumns>().fetch_all(&mut *connection).await?);
    }
    taken.into_iter().map(read_hold).collect()
}

/// Marks overdue holds as expired, and returns them.
pub(super) async fn expire_holds(
    connection: &mut SqliteConnection,
    now: Timestamp,
) -> Result<Vec<HoldRow>> {
    let expired: Vec<HoldColumns> = sqlx::query_as(
        "UPDATE holds SET expired = TRUE WHERE NOT expired AND expires_at <= $1
         RETURNING id, accounts, nanos, tokens, expires_at, expired",
    )
    .bind(now.as_millisecond())
    .fetch_all(&mut *connection)
    .await?;
    if !expired.is_empty() {
        let forget = sqlx::query("DELETE FROM holds WHERE expired AND expires_at < $1");
        forget.bind((now - KEEP_EXPIRED).as_millisecond()).execute(connection).await?;
    }
    expired.into_iter().map(|columns| Ok(read_hold(columns)?.1)).collect()
}

pub(super) async fn halts(connection: &mut SqliteConnection) -> Result<HashMap<String, String>> {
    let query = sqlx::query_as::<_, (String, String)>("SELECT judge, reason FROM halted_judges");
    Ok(query.fetch_all(connection).await?.into_iter().collect())
}

pub(super) async fn insert_halt(
    connection: &mut SqliteConnection,
    judge: &str,
    reason: &str,
) -> Result<()> {
    let query = sqlx::query(
        "INSERT INTO halted_judges (judge, reason) VALUES ($1, $2) ON CONFLICT DO NOTHING",
    );
    query.bind(judge).bind(reason).execute(connection).await?;
    Ok(())
}
