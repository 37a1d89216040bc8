//! Reads from the books how much of each budget is spent and held.

use std::collections::BTreeMap;

use jiff::Timestamp;
use juror_core::Budget;

use super::{Books, Line};
use crate::{
    Result,
    ledger::{
        BudgetStatus, SplitStatus, adjustment,
        caps::Caps,
        rows::{self, AccountKey},
    },
    session::Session,
};

/// The status of each whole budget of `own`, and of the members seen since `seen_since`. Overdue
/// holds are first booked as presumed spend.
pub(in crate::ledger) async fn statuses(
    session: &mut Session,
    now: Timestamp,
    seen_since: Timestamp,
    own: &[Budget],
) -> Result<Vec<BudgetStatus>> {
    let caps = Caps::load(session, seen_since, own).await?;
    let mut books = Books::open(session, now).await?;
    let statuses = read_statuses(&mut books, &caps, own).await?;
    books.close().await.map(|()| statuses)
}

/// Answers as [`statuses`] does, but writes nothing: overdue holds are presumed spent only in what
/// it returns.
pub(in crate::ledger) async fn peek(
    session: &mut Session,
    now: Timestamp,
    seen_since: Timestamp,
    own: &[Budget],
) -> Result<Vec<BudgetStatus>> {
    let caps = Caps::load(session, seen_since, own).await?;
    let overdue = rows::overdue_holds(session, now).await?;
    read_statuses(&mut Books::presuming(session, now, overdue).await?, &caps, own).await
}

/// The status of each split budget of `own` and of the members. Each lists the values that have an
/// account in this window or a cap of their own.
pub(in crate::ledger) async fn split_statuses(
    session: &mut Session,
    now: Timestamp,
    seen_since: Timestamp,
    own: &[Budget],
) -> Result<Vec<SplitStatus>> {
    let mut caps = Caps::load(session, seen_since, &[]).await?;
    caps.read_all_overrides(session).await?;
    let overdue = rows::overdue_holds(session, now).await?;
    let mut books = Books::presuming(session, now, overdue).await?;
    let mut statuses = Vec::<SplitStatus>::new();
    for split in own.iter().chain(&caps.split) {
        let Some(tag) = &split.each else { continue };
        if statuses.iter().any(|known| known.each.budget.shares_account_with(split)) {
            continue;
        }
        let mut values = rows::values_of(books.session, split, now).await?;
        let set = caps.overrides.keys().filter_map(|name| split.own_value(name));
        values.extend(set.map(str::to_owned).chain(split.overrides.keys().cloned()));
        let budgets = values.iter().map(|value| caps.for_value(split, value));
        let budgets = BTreeMap::from_iter(budgets.map(|budget| (budget.name.clone(), budget)));
        books.load(budgets.values().map(|budget| AccountKey::at(budget, now)).collect()).await?;
        let mut values = Vec::new();
        for budget in budgets.into_values() {
            values.push(books.status(budget, &caps).await?);
        }
        let each = caps.binding(std::slice::from_ref(split), |_| false).swap_remove(0);
        let each = BudgetStatus {
            overridden: caps.override_of(&each).is_some(),
            ..BudgetStatus::unused(each, now)
        };
        statuses.push(SplitStatus { tag: tag.clone(), each, values });
    }
    Ok(statuses)
}

async fn read_statuses(
    books: &mut Books<'_>,
    caps: &Caps,
    own: &[Budget],
) -> Result<Vec<BudgetStatus>> {
    let now = books.now;
    let whole = Vec::from_iter(own.iter().filter(|budget| !budget.is_split()).cloned());
    let mut statuses = Vec::new();
    for budget in caps.binding(&whole, |_| true) {
        let mut status = books.status(budget, caps).await?;
        status.adjusted = adjustment::so_far(books.session, &status.budget, now).await?;
        statuses.push(status);
    }
    Ok(statuses)
}

impl Books<'_> {
    async fn status(&mut self, budget: Budget, caps: &Caps) -> Result<BudgetStatus> {
        let mut status = BudgetStatus::unused(budget, self.now);
        status.overridden = caps.override_of(&status.budget).is_some();
        for (line, Line { balance: account, .. }) in
            self.lines(&AccountKey::at(&status.budget, self.now)).await?
        {
            status.account = status.account + *account;
            status.lines.push((serde_json::from_str(line)?, *account));
        }
        Ok(status)
    }
}
