//! Deletes the ledger's rows for windows that have ended. No cap counts them, and nothing shows
//! them.

use std::time::Duration;

use jiff::Timestamp;
use juror_core::Period;

use super::Ledger;
use crate::{Result, sql::Sql};

const DAY: u64 = 86_400;
/// How long a window stays after its end, for a late settlement or a clock that is set back.
const KEPT_FOR: Duration = Duration::from_secs(35 * DAY);
/// The accounts of single values go sooner, since they are many and their names are customers'
/// data.
const VALUES_KEPT_FOR: Duration = Duration::from_secs(7 * DAY);

/// A run's `--max-usd` budget is named by this prefix, the second at which the run began, and a
/// random number.
const RUN_PREFIX: &str = "max-usd-";
const RUN_TIME_DIGITS: usize = 10;
const RUN_RANDOM_DIGITS: usize = 12;

impl Ledger {
    /// A new name for a run's own budget. That budget's window never ends, so the name carries the
    /// time that decides when to prune it.
    pub fn name_for_a_run() -> String {
        let began = Timestamp::now().as_second();
        let random = fastrand::u64(..1 << (4 * RUN_RANDOM_DIGITS));
        format!("{RUN_PREFIX}{began:0RUN_TIME_DIGITS$x}{random:0RUN_RANDOM_DIGITS$x}")
    }

    /// Deletes old windows. The ended windows of single values stay no longer than `retention`.
    pub async fn prune(&self, retention: Option<Duration>) -> Result<()> {
        let now = self.database.reader().await?.now().await?;
        let values_kept_for = retention.map_or(VALUES_KEPT_FOR, |age| age.min(VALUES_KEPT_FOR));
        for period in [Period::Hour, Period::Day, Period::Month] {
            // Selects the windows that ended at least `age` ago.
            let ended = |from: &'static str, age: Duration| {
                Sql::new(from)
                    .with(" WHERE period IN (", period.as_str())
                    .with(", ", format!("{} adjustments", period.as_str()))
                    .with(") AND window_start < ", period.window(now - age).start)
            };
            let lines = |start: &'static str| {
                ended(start, values_kept_for)
                    .then(" AND held_calls = 0")
                    .with(
                        " AND (budget LIKE '%=%' OR window_start < ",
                        period.window(now - KEPT_FOR).start,
                    )
                    .then(")")
            };
            // A deletion that finds nothing would still keep SQLite's writers out while it looks.
            let any = lines("SELECT window_start FROM account_lines").then(" LIMIT 1");
            let any = self.database.reader().await?.without_timeout().row::<(i64,)>(any).await?;
            let mut writer = self.database.writer().await?.without_timeout();
            if any.is_some() {
                writer.run(lines("DELETE FROM account_lines")).await?;
            }
            // A pseudonym's cap goes with the last window that uses the pseudonym.
            let caps_of_the_forgotten = "DELETE FROM budget_overrides WHERE budget IN (SELECT account FROM forgotten_values";
            for sql in [
                ended("DELETE FROM savings", KEPT_FOR),
                ended("DELETE FROM refusals", Duration::ZERO),
                ended("DELETE FROM forgotten_salts", Duration::ZERO),
                ended(caps_of_the_forgotten, Duration::ZERO)
                    .then(" AND account NOT IN (SELECT account FROM forgotten_values")
                    .with(" WHERE period <> ", period.as_str())
                    .with(" OR window_start >= ", period.window(now).start)
                    .then("))"),
                ended("DELETE FROM forgotten_values", Duration::ZERO),
            ] {
                writer.run(sql).await?;
            }
        }
        // A budget prunes its own history, but only while some config has it.
        let history =
            Sql::new("DELETE FROM spend_history").with(" WHERE seen_at < ", now - KEPT_FOR);
        self.database.writer().await?.run(history).await?;
        self.prune_runs(now - KEPT_FOR).await
    }

    /// Deletes the budgets of the runs that began before `cutoff`, unless a run may still be going.
    async fn prune_runs(&self, cutoff: Timestamp) -> Result<()> {
        // A member with no budgets and no vitals is a command, which may be one of these runs.
        let sql = Sql::new(
            "SELECT budget FROM (SELECT budget, period FROM account_lines
                 UNION ALL SELECT budget, period FROM savings) AS all_names WHERE period = 'total'",
        )
        .with(" AND budget LIKE ", format!("{RUN_PREFIX}%"))
        .with(" AND NOT EXISTS (SELECT 1 FROM members WHERE budgets = '[]' AND vitals IS NULL AND id <> ", self.member)
        .then(") GROUP BY budget");
        let names: Vec<(String,)> =
            self.database.reader().await?.without_timeout().rows(sql).await?;
        let is_old =
            |name: &&String| began_at(name).is_some_and(|began| began < cutoff.as_second());
        for name in names.iter().map(|(name,)| name).filter(is_old) {
            let mut writer = self.database.writer().await?;
            for delete in [
                "DELETE FROM account_lines WHERE budget = $1 AND held_calls = 0",
                "DELETE FROM savings WHERE budget = $1",
            ] {
                writer.run(Sql::new(delete).bind(name)).await?;
            }
        }
        Ok(())
    }
}

/// The second at which a run began, if this is the name of a run's own budget.
fn began_at(name: &str) -> Option<i64> {
    let digits = name.strip_prefix(RUN_PREFIX)?;
    let is_of_a_run = digits.len() == RUN_TIME_DIGITS + RUN_RANDOM_DIGITS
        && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    i64::from_str_radix(digits.get(..RUN_TIME_DIGITS).filter(|_| is_of_a_run)?, 16).ok()
}
