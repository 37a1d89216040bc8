//! An operator's correction of what a budget has spent.
//!
//! The ledger keeps sums and not calls, so it must infer which other budgets counted the same
//! spend, from their scopes, their windows and their sums. When in doubt it leaves a budget alone.

use std::fmt;

use jiff::Timestamp;
use juror_core::{Account, Amount, Budget, Scope, Usd};

use super::{
    BudgetStatus, CostKey, Ledger, books,
    rows::{self, AccountKey},
};
use crate::{Author, Result, audit, members::gone_after, session::Session};

/// Balances are unsigned, so a window's net adjustment is kept on two lines, raised and lowered,
/// under [`AccountKey::of_adjustments`].
const RAISED: &str = "\"raised\"";
const LOWERED: &str = "\"lowered\"";
/// The largest amount that can be read back, in any unit.
const MOST: u64 = 1_000_000_000_000_000_000;

/// A signed change in spend: nano-dollars, tokens and calls. A `unit` in this file is an index into
/// these three.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Adjusted(pub [i64; 3]);

/// What `juror budget adjust` asks for.
pub struct Adjustment {
    pub budget: String,
    pub by: Adjusted,
    /// The rubric whose spend is changed. Without one, spend is taken from the largest lines first,
    /// or added to the line that has no key.
    pub rubric: Option<String>,
    /// Whether to leave the other budgets alone.
    pub only: bool,
}

impl Adjusted {
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    /// The change from `before` to `after`.
    fn between(before: Amount, after: Amount) -> Self {
        Self([0, 1, 2].map(|unit| units(after)[unit] as i64 - units(before)[unit] as i64))
    }

    /// The increases if `sign` is 1, and the decreases if it is -1.
    fn part(self, sign: i64) -> Amount {
        amount(self.0.map(|change| (change * sign).max(0) as u64))
    }
}

impl fmt::Display for Adjusted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [nanos, tokens, calls] = self.0;
        let usd = Usd::from_nanos(nanos.unsigned_abs());
        let parts = [
            (nanos != 0).then(|| format!("{}{usd:#}", if nanos < 0 { '-' } else { '+' })),
            (tokens != 0).then(|| format!("{tokens:+} tokens")),
            (calls != 0).then(|| format!("{calls:+} calls")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

impl Ledger {
    /// Adjusts a whole budget of `own` or of the members. Returns each budget that changed, with
    /// its change, which is less than was asked if spend would have gone below zero.
    pub async fn adjust(
        &self,
        adjustment: &Adjustment,
        own: &[Budget],
        by: &Author,
    ) -> Result<Vec<(String, Adjusted)>> {
        let mut transaction = self.database.locked().await?;
        let now = transaction.now().await?;
        let seen_since = now - gone_after(&self.database);
        let mut statuses = books::statuses(&mut transaction, now, seen_since, own).await?;
        // Only the lines change here, so each total still shows the spend from before.
        adjustment.apply(&mut statuses);
        let mut changed = Vec::new();
        for status in &statuses {
            let spent = status.lines.iter().fold(Amount::default(), |sum, (_, it)| sum + it.spent);
            let made = Adjusted::between(status.account.spent, spent);
            if !made.is_zero() {
                save(&mut transaction, status, made).await?;
                changed.push((status.budget.name.clone(), made));
            }
        }
        if changed.is_empty() {
            return transaction.commit().await.map(|()| changed);
        }
        let each: Vec<_> = changed.iter().map(|(name, made)| format!("{name} {made}")).collect();
        let rubric = adjustment.rubric.as_ref().map(|name| format!(" --rubric {name}"));
        let change = format!("budget adjust{} {}", rubric.unwrap_or_default(), each.join("; "));
        audit::commit(transaction, change, by).await.map(|()| changed)
    }
}

/// The net adjustment of a budget's current window.
pub(super) async fn so_far(
    session: &mut Session,
    budget: &Budget,
    now: Timestamp,
) -> Result<Adjusted> {
    let lines = rows::load_lines(session, &AccountKey::of_adjustments(budget, now)).await?;
    let sum = |wanted| lines.iter().find(|(line, _)| line == wanted).map(|(_, it)| it.spent);
    Ok(Adjusted::between(sum(LOWERED).unwrap_or_default(), sum(RAISED).unwrap_or_default()))
}

/// Writes a budget's adjusted lines, and adds `made` to its net adjustment.
async fn save(session: &mut Session, status: &BudgetStatus, made: Adjusted) -> Result<()> {
    let BudgetStatus { budget, now, lines, adjusted, .. } = status;
    let spend_key = AccountKey::at(budget, *now);
    let adjustments_key = AccountKey::of_adjustments(budget, *now);
    let mut named = Vec::new();
    for (line, account) in lines {
        named.push((&spend_key, serde_json::to_string(line)?, *account));
    }
    let net = Adjusted([0, 1, 2].map(|unit| adjusted.0[unit].saturating_add(made.0[unit])));
    for (line, sign) in [(RAISED, 1), (LOWERED, -1)] {
        named.push((
            &adjustments_key,
            line.to_owned(),
            Account { spent: net.part(sign), ..Account::default() },
        ));
    }
    let rows: Vec<_> = named.iter().map(|(key, line, account)| (*key, line, *account)).collect();
    rows::save_lines(session, &rows).await
}

impl Adjustment {
    /// Changes the lines of `statuses`, and leaves their totals as they were.
    fn apply(&self, statuses: &mut [BudgetStatus]) {
        let Some(named) = statuses.iter().position(|it| it.budget.name == self.budget) else {
            return;
        };
        let is_wanted = |line: &Option<CostKey>| {
            self.rubric
                .as_ref()
                .is_none_or(|name| line.as_ref().is_some_and(|it| it.rubric == *name))
        };
        for (unit, change) in self.by.0.into_iter().enumerate() {
            let lines = statuses[named].lines.iter().map(|(line, _)| line.clone());
            let mut lines: Vec<_> = lines.filter(is_wanted).collect();
            lines.sort_by_key(|line| std::cmp::Reverse(spent(&statuses[named], line, unit)));
            // An increase goes on one line: the rubric's largest, or else the line with no key.
            if change > 0 {
                let line = self.rubric.as_ref().map_or(Some(None), |_| lines.into_iter().next());
                line.into_iter()
                    .for_each(|line| self.raise(statuses, named, &line, unit, change as u64));
                continue;
            }
            // A decrease empties the largest lines first.
            let mut left = change.unsigned_abs();
            for line in lines {
                let taken = left.min(spent(&statuses[named], &line, unit));
                if taken > 0 {
                    self.lower(statuses, named, &line, unit, taken);
                }
                left -= taken;
            }
        }
    }

    /// Adds spend as if it happened now: to the budget at index `named`, and to every other that
    /// covers all of that budget's calls on this line.
    fn raise(
        &self,
        statuses: &mut [BudgetStatus],
        named: usize,
        line: &Option<CostKey>,
        unit: usize,
        by: u64,
    ) {
        let scope = scope_on(&statuses[named], line);
        for (index, status) in statuses.iter_mut().enumerate() {
            if index == named || (!self.only && status.budget.scope.includes(&scope)) {
                let room = MOST.saturating_sub(units(status.account.spent)[unit]);
                set_spent(status, line, unit, spent(status, line, unit) + by.min(room));
            }
        }
    }

    /// Takes spend off the budget at index `named`, and off every other that must have counted it.
    fn lower(
        &self,
        statuses: &mut [BudgetStatus],
        named: usize,
        line: &Option<CostKey>,
        unit: usize,
        by: u64,
    ) {
        let contains = |outer: &BudgetStatus, inner: &BudgetStatus| {
            outer.window.start <= inner.window.start
                && outer.budget.scope.includes(&scope_on(inner, line))
        };
        let counted_too = |known: &BudgetStatus, other: &BudgetStatus| {
            let in_known = spent(known, line, unit);
            let in_other = spent(other, line, unit);
            // A wider budget counted the spend, unless it has too little, as when it was added
            // later. A narrower budget counted it if what the wider one spent outside it is less
            // than the amount.
            (contains(other, known) && in_other >= by)
                || (contains(known, other)
                    && in_other > 0
                    && in_known.saturating_sub(in_other) < by)
        };
        // Each budget that is found may be evidence for another, so search until none is added.
        let mut counted = vec![named];
        while !self.only
            && let Some(next) = (0..statuses.len()).find(|other| {
                !counted.contains(other)
                    && counted.iter().any(|known| counted_too(&statuses[*known], &statuses[*other]))
            })
        {
            counted.push(next);
        }
        for index in counted {
            let status = &mut statuses[index];
            set_spent(status, line, unit, spent(status, line, unit).saturating_sub(by));
        }
    }
}

/// The calls that a budget counts on one line.
fn scope_on(status: &BudgetStatus, line: &Option<CostKey>) -> Scope {
    let scope = status.budget.scope.clone();
    Scope { rubric: line.as_ref().map(|line| line.rubric.clone()).or(scope.rubric), ..scope }
}

fn spent(status: &BudgetStatus, line: &Option<CostKey>, unit: usize) -> u64 {
    let found = status.lines.iter().find(|(known, _)| known == line);
    found.map_or(0, |(_, account)| units(account.spent)[unit])
}

/// Sets one unit of a line's spend, and opens the line if the account lacks it.
fn set_spent(status: &mut BudgetStatus, line: &Option<CostKey>, unit: usize, to: u64) {
    let lines = &mut status.lines;
    let index = lines.iter().position(|(known, _)| known == line).unwrap_or_else(|| {
        lines.push((line.clone(), Account::default()));
        lines.len() - 1
    });
    let account = &mut lines[index].1;
    let mut spent = units(account.spent);
    spent[unit] = to;
    account.spent = amount(spent);
    account.presumed = account.presumed.min(account.spent.usd);
}

fn units(Amount { usd, tokens, calls }: Amount) -> [u64; 3] {
    [usd.nanos(), tokens, calls]
}

fn amount([nanos, tokens, calls]: [u64; 3]) -> Amount {
    Amount { usd: Usd::from_nanos(nanos), tokens, calls }
}

#[cfg(test)]
mod tests {
    use juror_core::{Cap, Lane, Period};

    use super::*;

    /// Each budget's spend on `a` and on `b`, after `daily` has had one call of 1,000 on `a`.
    fn statuses() -> Vec<BudgetStatus> {
        let lane = |lane| Scope { lane: Some(lane), ..Scope::default() };
        let rubric = |name: &str| Scope { rubric: Some(name.to_owned()), ..Scope::default() };
        let status = |(name, per, scope, spent): (&str, _, _, [u64; 2])| {
            let budget = Budget { scope, ..Budget::new(name, Cap::default(), per) };
            let mut status = BudgetStatus::unused(budget, "2026-03-04T05:06:07Z".parse().unwrap());
            for (rubric, nanos) in ["a", "b"].into_iter().zip(spent).filter(|(_, nanos)| *nanos > 0)
            {
                let line = CostKey { rubric: rubric.to_owned(), version: 1, model: "m".to_owned() };
                set_spent(&mut status, &Some(line), 0, nanos);
            }
            status
        };
        let all = Scope::default;
        [
            ("daily", Period::Day, all(), [1020, 7]),
            ("live", Period::Month, lane(Lane::Live), [1030, 0]),
            ("total", Period::Total, all(), [1050, 9]),
            ("later-hour", Period::Hour, all(), [3, 0]),
            ("files", Period::Day, lane(Lane::Offline), [5, 7]),
            ("a", Period::Day, rubric("a"), [1020, 0]),
            ("b", Period::Total, rubric("b"), [0, 9]),
            ("newer", Period::Month, all(), [4, 0]),
        ]
        .map(status)
        .into()
    }

    fn after(budget: &str, nanos: i64, rubric: Option<&str>, only: bool) -> Vec<u64> {
        let budget = budget.to_owned();
        let rubric = rubric.map(str::to_owned);
        let mut statuses = statuses();
        Adjustment { budget, by: Adjusted([nanos, 0, 0]), rubric, only }.apply(&mut statuses);
        let total = |it: &BudgetStatus| it.lines.iter().map(|(_, it)| it.spent.usd.nanos()).sum();
        statuses.iter().map(total).collect()
    }

    #[test]
    fn spend_leaves_the_budgets_that_counted_it_and_no_other() {
        for named in ["daily", "live", "total", "a"] {
            assert_eq!(after(named, -1000, None, false), [27, 30, 59, 3, 12, 20, 9, 4], "{named}");
        }
        assert_eq!(after("daily", -1000, None, true), [27, 1030, 1059, 3, 12, 1020, 9, 4]);
        assert_eq!(after("daily", -50, Some("b"), false), [1020, 1030, 1052, 3, 5, 1020, 2, 4]);
        assert_eq!(after("daily", -5000, None, false), [0, 10, 32, 0, 0, 0, 2, 4]);
    }

    #[test]
    fn added_spend_counts_in_every_budget_that_covers_it() {
        assert_eq!(after("live", 100, None, false), [1127, 1130, 1159, 103, 12, 1020, 9, 104]);
        assert_eq!(
            after("daily", 100, Some("b"), false),
            [1127, 1030, 1159, 103, 12, 1020, 109, 104]
        );
        assert_eq!(after("b", 100, None, true), [1027, 1030, 1059, 3, 12, 1020, 109, 4]);
    }
}
