//! Erases a tag's value, such as a customer's name, from the ledger. The value's spend stays, under
//! a name from `pseudonyms.rs`, so that being forgotten does not reset a cap.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;
use juror_core::{Account, Budget, Redactor, Usd};

use super::{
    Ledger,
    caps::Caps,
    pseudonyms::{self, FORGOTTEN},
    rows::{self, AccountKey, PERIODS},
};
use crate::{Result, members::gone_after, session::Session, sql::Sql};

/// A value that is shorter than this is too easily another word of an operator's reason.
const SHORTEST_IN_A_REASON: usize = 3;

/// What forgetting a value did. Each set holds names of split budgets.
#[derive(Default)]
pub struct ForgottenValue {
    /// The budgets that had an account or a cap in the value's name.
    pub budgets: BTreeSet<String>,
    /// The budgets in which `juror budget set` had given the value a cap of its own.
    pub dropped_caps: BTreeSet<String>,
    /// The budgets whose `overrides` name the value in a running worker's config, of which the
    /// store has a copy.
    in_running_configs: BTreeSet<String>,
}

impl ForgottenValue {
    /// A sentence for each copy of the value that the store still has.
    pub fn unreached(&self) -> Vec<String> {
        let sentence = |budget| {
            format!(
                "A running worker keeps this value in the store, since the `overrides` of its budget \
                 `{budget}` name it. Juror cannot erase that; remove it from the workers' config."
            )
        };
        self.in_running_configs.iter().map(sentence).collect()
    }
}

/// One value of one tag.
struct Value<'a> {
    tag: &'a str,
    /// The value as it was typed, and as redaction leaves it.
    spellings: &'a [String],
    /// The split budgets of this process and of the members.
    known: Vec<&'a Budget>,
}

impl Value<'_> {
    /// The spelling of the value in a budget's `name`, if that is this value's budget. The ledger
    /// does not know the tag of a budget that no config has, so such a budget is taken to have this
    /// tag.
    fn spelling_in(&self, name: &str) -> Option<&String> {
        let budget = Budget::base_name(name);
        let value = Budget::value_of(name);
        let is_known = self.known.iter().any(|split| split.name == budget);
        let is_the_value = |spelling: &&String| Some(&*Budget::value_in_name(spelling)) == value;
        self.spellings
            .iter()
            .find(is_the_value)
            .filter(|_| !is_known || self.splits(budget).next().is_some())
    }

    /// Each config's version of the budget with this name, if it is split by this tag.
    fn splits(&self, budget: &str) -> impl Iterator<Item = &&Budget> {
        self.known
            .iter()
            .filter(move |split| split.name == budget && split.each.as_deref() == Some(self.tag))
    }
}

impl Ledger {
    /// Erases the value of `tag` that has these `spellings`. `own` are this process's budgets.
    pub async fn forget_value(
        &self,
        tag: &str,
        spellings: &[String],
        own: &[Budget],
    ) -> Result<ForgottenValue> {
        // This reads whole tables, so it comes before the lock that every call waits for.
        let mut names =
            names_ending_in(&mut self.database.reader().await?.without_timeout(), spellings)
                .await?;

        // Evict the members that are gone, since a killed worker's config may name the value.
        let mut locked = self.database.locked().await?.without_timeout();
        let now = locked.now().await?;
        let evict = Sql::new("DELETE FROM members WHERE seen_at < $1");
        locked.run(evict.bind(now - gone_after(&self.database))).await?;
        let running = Caps::load(&mut locked, Timestamp::MIN, &[]).await?.split;
        let known = own.iter().chain(&running).filter(|budget| budget.is_split()).collect();
        let value = Value { tag, spellings, known };

        // A first call may have opened an account since the names were read.
        for split in value.known.iter().filter(|split| split.each.as_deref() == Some(tag)) {
            names.extend(spellings.iter().map(|spelling| split.for_value(spelling).name));
        }
        names.retain(|name| value.spelling_in(name).is_some());
        let mut forgotten = ForgottenValue::default();
        for name in &names {
            erase(&mut locked, now, name, &value, &self.redactor(), &mut forgotten).await?;
        }
        locked.commit().await?;

        erase_from_the_audit_trail(&mut self.database.writer().await?.without_timeout(), &value)
            .await?;
        let overriding = running.iter().filter(|split| split.overrides_any(tag, spellings));
        forgotten.in_running_configs.extend(overriding.map(|split| split.name.clone()));
        Ok(forgotten)
    }

    /// An operator's `reason`, with each whole word that is one of `spellings` replaced.
    pub fn reason_without(reason: &str, spellings: &[String]) -> String {
        let mut reason = reason.to_owned();
        for spelling in spellings.iter().filter(|it| it.len() >= SHORTEST_IN_A_REASON) {
            let lower_case = reason.to_ascii_lowercase();
            let wanted = spelling.to_ascii_lowercase();
            for (start, found) in lower_case.rmatch_indices(&*wanted) {
                let end = start + found.len();
                if !lower_case[..start].ends_with(char::is_alphanumeric)
                    && !lower_case[end..].starts_with(char::is_alphanumeric)
                {
                    reason.replace_range(start..end, FORGOTTEN);
                }
            }
        }
        reason
    }
}

/// The stored budget names that contain `=VALUE` for one of `spellings`. The caller checks that the
/// value is the whole ending.
async fn names_ending_in(session: &mut Session, spellings: &[String]) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for spelling in spellings {
        let ending = format!("={}", Budget::value_in_name(spelling));
        let sql = Sql::new(
            "SELECT budget FROM (SELECT budget FROM account_lines UNION ALL SELECT budget FROM refusals
                 UNION ALL SELECT budget FROM budget_overrides) AS all_names
             WHERE replace(budget, $1, '') <> budget GROUP BY budget",
        );
        names.extend(
            session.rows::<(String,)>(sql.bind(ending)).await?.into_iter().map(|row| row.0),
        );
    }
    Ok(names)
}

/// Moves the accounts, cap and holds of the value's budget `name` to accounts that do not name it.
async fn erase(
    locked: &mut Session,
    now: Timestamp,
    name: &str,
    value: &Value<'_>,
    redactor: &Redactor,
    forgotten: &mut ForgottenValue,
) -> Result<()> {
    let budget = Budget::base_name(name);
    let nameless = format!("{budget}={FORGOTTEN}");
    let of_name = |text| Sql::new(text).bind(name);
    // Find every window in which the value has an account.
    let windows =
        of_name("SELECT DISTINCT period, window_start FROM account_lines WHERE budget = $1");
    let windows = locked.rows::<(String, i64)>(windows).await?.into_iter();
    let mut keys: HashSet<_> = windows
        .map(|(period, window_start)| AccountKey { budget: name.to_owned(), period, window_start })
        .collect();

    // A cap that an operator has lowered goes on binding in this window, even where nothing is spent.
    let set_cap = of_name("DELETE FROM budget_overrides WHERE budget = $1 RETURNING nanos");
    let set_cap =
        locked.row::<(i64,)>(set_cap).await?.map(|(nanos,)| Usd::from_nanos(nanos as u64));
    let configured = value
        .splits(budget)
        .filter_map(|split| split.for_value(value.spelling_in(name)?).cap.usd)
        .min();
    let lowered_cap = set_cap.filter(|cap| configured.is_none_or(|configured| *cap < configured));
    if lowered_cap.is_some() {
        let mut periods = Vec::from_iter(value.splits(budget).map(|split| split.per));
        if periods.is_empty() {
            periods = PERIODS.into();
        }
        keys.extend(periods.into_iter().map(|per| AccountKey::of_window(name, per, now)));
    }
    if set_cap.is_some() {
        forgotten.dropped_caps.insert(budget.to_owned());
    }
    if set_cap.is_some() || !keys.is_empty() {
        forgotten.budgets.insert(budget.to_owned());
    }

    // Ended windows are pooled under one nameless account. A current window moves to a pseudonym,
    // by which the value's later calls find their spend.
    for key in keys {
        if !key.is_current(now) {
            add_lines(locked, &key, &key.named(&nameless)).await?;
            continue;
        }
        let new_key = key.named(&pseudonyms::add(locked, &key, redactor).await?);
        add_lines(locked, &key, &new_key).await?;
        if let Some(cap) = lowered_cap {
            lower_cap(locked, &new_key.budget, cap).await?;
        }
        // A hold settles into the accounts that it names, so the calls in flight follow the spend.
        let old = serde_json::to_string(&key)?;
        let new = serde_json::to_string(&new_key)?;
        locked.run(Sql::new(IN_HOLDS).bind(old).bind(new)).await?;
    }
    locked.run(of_name("DELETE FROM account_lines WHERE budget = $1")).await?;
    locked.run(of_name("DELETE FROM refusals WHERE budget = $1")).await?;

    // Whatever still has the name belongs to windows that have ended.
    let old = serde_json::to_string(name)?;
    let new = serde_json::to_string(&nameless)?;
    for replace in [IN_HOLDS, IN_VITALS, IN_WATCHES] {
        locked.run(Sql::new(replace).bind(&old).bind(&new)).await?;
    }
    Ok(())
}

/// These three statements replace `$1` by `$2` in stored JSON. Only an earlier release wrote
/// values' names into vitals and watches, but its rows may remain.
const IN_HOLDS: &str = "UPDATE holds SET accounts = replace(accounts, $1, $2) WHERE replace(accounts, $1, $2) <> accounts";
const IN_VITALS: &str =
    "UPDATE members SET vitals = replace(vitals, $1, $2) WHERE replace(vitals, $1, $2) <> vitals";
const IN_WATCHES: &str =
    "UPDATE watches SET state = replace(state, $1, $2), revision = revision + 1
    WHERE replace(state, $1, $2) <> state";

/// Caps a pseudonym's account. Two values may share an account, which then has the lower cap.
async fn lower_cap(locked: &mut Session, account: &str, cap: Usd) -> Result<()> {
    let sql = Sql::new(
        "INSERT INTO budget_overrides (budget, nanos) VALUES ($1, $2) ON CONFLICT (budget)
         DO UPDATE SET nanos = excluded.nanos WHERE excluded.nanos < budget_overrides.nanos",
    );
    locked.run(sql.bind(account).bind(cap.nanos())).await
}

/// Adds the balances of the account `from` to those of `to`, line by line.
async fn add_lines(locked: &mut Session, from: &AccountKey, to: &AccountKey) -> Result<()> {
    let mut sums = BTreeMap::<String, Account>::new();
    for (_, line, account) in rows::load_accounts(locked, &[from.clone(), to.clone()]).await? {
        let sum = sums.entry(line).or_default();
        *sum = *sum + account;
    }
    let lines = Vec::from_iter(sums.iter().map(|(line, account)| (to, line, *account)));
    rows::save_lines(locked, &lines).await
}

/// Removes the value from the audit trail, and keeps the entries. An entry that changed this
/// value's cap also loses its reason, which is about the value.
async fn erase_from_the_audit_trail(session: &mut Session, value: &Value<'_>) -> Result<()> {
    let sql = Sql::new(
        "SELECT seq, change, reason FROM audit WHERE reason IS NOT NULL OR change LIKE 'budget %'",
    );
    for (seq, change, reason) in session.rows::<(i64, String, Option<String>)>(sql).await? {
        let set =
            change.strip_prefix("budget set ").and_then(|rest| Some(rest.rsplit_once(' ')?.0));
        let name = set
            .or(change.strip_prefix("budget unset "))
            .filter(|name| value.spelling_in(name).is_some());
        let (new_change, new_reason) = match name {
            Some(name) => {
                let nameless = format!("{}={FORGOTTEN}", Budget::base_name(name));
                (change.replacen(name, &nameless, 1), None)
            }
            None => (
                change.clone(),
                reason.as_ref().map(|it| Ledger::reason_without(it, value.spellings)),
            ),
        };
        if new_change != change || new_reason != reason {
            let sql = Sql::new("UPDATE audit SET change = $1, reason = $2 WHERE seq = $3");
            session.run(sql.bind(new_change).bind(new_reason.as_deref()).bind(seq)).await?;
        }
    }
    Ok(())
}
