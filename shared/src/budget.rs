//! Budgets, their windows, and the arithmetic that decides whether a call fits.

use std::{collections::BTreeMap, fmt, ops, sync::Arc, time::Duration};

use jiff::{Timestamp, ToSpan, tz::Offset};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::{Hasher, Lane, Usd};

/// Separates the two parts of `NAME=VALUE`. No name in a config may contain this character.
const VALUE_SEPARATOR: char = '=';
/// A tag value with more bytes than this is replaced by its hash in a budget's name.
const LONGEST_VALUE: usize = 128;

/// What a call takes from a budget, in each unit that a budget can cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub usd: Usd,
    pub tokens: u64,
    pub calls: u64,
}

impl Amount {
    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            usd: Usd::from_nanos(combine(self.usd.nanos(), other.usd.nanos())),
            tokens: combine(self.tokens, other.tokens),
            calls: combine(self.calls, other.calls),
        }
    }
}

impl ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl ops::Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

/// The most that one window of a budget may take. A unit that is `None` is not capped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cap {
    pub usd: Option<Usd>,
    pub tokens: Option<u64>,
    pub calls: Option<u64>,
}

impl Cap {
    /// The lower of two caps in each unit. A unit that only one of them limits keeps that limit.
    pub fn lowest(self, other: Self) -> Self {
        Self {
            usd: self.usd.into_iter().chain(other.usd).min(),
            tokens: self.tokens.into_iter().chain(other.tokens).min(),
            calls: self.calls.into_iter().chain(other.calls).min(),
        }
    }

    /// The fraction of the cap that `amount` uses, in whichever capped unit it uses most.
    pub fn share(&self, amount: Amount) -> f64 {
        let units = [
            (self.usd.map(Usd::nanos), amount.usd.nanos()),
            (self.tokens, amount.tokens),
            (self.calls, amount.calls),
        ];
        units
            .into_iter()
            .filter_map(|(cap, used)| Some(used as f64 / cap?.max(1) as f64))
            .fold(0.0, f64::max)
    }

    /// The cap scaled to `percent` of itself in each unit, rounded down.
    pub fn percent(self, percent: u64) -> Self {
        let part = |whole: u64| (u128::from(whole) * u128::from(percent) / 100) as u64;
        let usd = self.usd.map(|usd| Usd::from_nanos(part(usd.nanos())));
        Self { usd, tokens: self.tokens.map(part), calls: self.calls.map(part) }
    }

    fn covers(&self, amount: Amount) -> bool {
        self.usd.is_none_or(|cap| amount.usd <= cap)
            && self.tokens.is_none_or(|cap| amount.tokens <= cap)
            && self.calls.is_none_or(|cap| amount.calls <= cap)
    }
}

impl fmt::Display for Cap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [
            self.usd.map(|usd| format!("{usd:#}")),
            self.tokens.map(|tokens| format!("{tokens} tokens")),
            self.calls.map(|calls| format!("{calls} calls")),
        ];
        f.write_str(&units.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// How often a budget starts afresh. Windows are UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Period {
    Hour,
    Day,
    Month,
    Total,
}

/// One period of a budget, from `start` up to `end`. Spend starts at zero in each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: Timestamp,
    /// When the budget resets, or `None` if it never does.
    pub end: Option<Timestamp>,
}

impl Period {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The window that `now` falls in.
    pub fn window(self, now: Timestamp) -> Window {
        let now = Offset::UTC.to_datetime(now);
        let (start, length) = match self {
            Self::Hour => (now.date().at(now.hour(), 0, 0, 0), 1.hour()),
            Self::Day => (now.start_of_day(), 1.day()),
            Self::Month => (now.first_of_month().start_of_day(), 1.month()),
            Self::Total => return Window { start: Timestamp::UNIX_EPOCH, end: None },
        };
        Window {
            start: Offset::UTC.to_timestamp(start).unwrap_or(Timestamp::MIN),
            end: Offset::UTC.to_timestamp(start.saturating_add(length)).ok(),
        }
    }
}

/// What happens to a queued job that the budget has no room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenExhausted {
    #[default]
    Skip,
    Defer,
}

/// The calls that a budget counts. A field that is `None` matches all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Scope {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rubric: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judge: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lane: Option<Lane>,
}

impl Scope {
    /// Whether a call for this rubric, to this judge and in this lane is in the scope.
    pub fn covers(&self, rubric: &str, judge: &str, lane: Lane) -> bool {
        self.rubric.as_deref().is_none_or(|name| name == rubric)
            && self.judge.as_deref().is_none_or(|name| name == judge)
            && self.lane.is_none_or(|only| only == lane)
    }

    /// Whether this scope covers every call that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        (self.rubric.is_none() || self.rubric == other.rubric)
            && (self.judge.is_none() || self.judge == other.judge)
            && (self.lane.is_none() || self.lane == other.lane)
    }
}

/// A cap on what the calls in a scope may take in each window.
///
/// A *whole* budget has one account for all of those calls. A *split* budget has `each`, and is a
/// template: [`Budget::for_value`] makes a budget named `NAME=VALUE` for each value of the tag, and
/// only those have accounts.
///
/// The JSON form is stored. It leaves out `each` and `overrides`, which the store writes beside it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub name: String,
    pub cap: Cap,
    pub per: Period,
    pub when_exhausted: WhenExhausted,
    /// The age at which a deferred job is skipped.
    pub longest_deferral: Duration,
    pub scope: Scope,
    /// Whether live traffic is sampled so that the budget lasts its window.
    #[serde(default)]
    pub pace: bool,
    /// The tag that splits the budget, so that each of the tag's values gets a cap of its own.
    #[serde(skip)]
    pub each: Option<String>,
    /// Dollar caps that replace `cap.usd` for single values of the tag. There may be thousands, so
    /// clones share them.
    #[serde(skip)]
    pub overrides: Arc<BTreeMap<String, Usd>>,
}

impl Budget {
    /// A budget that counts every call, and skips what it has no room for.
    pub fn new(name: impl Into<String>, cap: Cap, per: Period) -> Self {
        Self {
            name: name.into(),
            cap,
            per,
            when_exhausted: WhenExhausted::Skip,
            longest_deferral: Duration::from_secs(48 * 3600),
            scope: Scope::default(),
            pace: false,
            each: None,
            overrides: Arc::default(),
        }
    }

    /// Whether the budget gives each value of a tag a cap of its own.
    pub fn is_split(&self) -> bool {
        self.each.is_some()
    }

    /// The budget that pays for a job with these tags. A whole budget pays itself. In a split
    /// budget, the jobs that lack the tag share the empty value.
    pub fn for_tags(&self, tags: &BTreeMap<String, String>) -> Self {
        match &self.each {
            Some(tag) => self.for_value(tags.get(tag).map_or("", String::as_str)),
            None => self.clone(),
        }
    }

    /// The budget of one value of a split budget's tag, which is named `NAME=VALUE`.
    pub fn for_value(&self, value: &str) -> Self {
        let usd = self.overrides.get(value).copied().or(self.cap.usd);
        Self {
            name: format!("{}{VALUE_SEPARATOR}{}", self.name, Self::value_in_name(value)),
            cap: Cap { usd, ..self.cap },
            scope: self.scope.clone(),
            each: None,
            overrides: Arc::default(),
            ..*self
        }
    }

    /// The half of this budget that may go to jobs which are judged only for a rule's `always`. They
    /// count against both, so a flood of them leaves the other half to the random sample.
    pub fn share_for_always(&self) -> Self {
        Self::new(format!("{} (its half for `always`)", self.name), self.cap.percent(50), self.per)
    }

    /// Whether the budget is split by `tag`, and its `overrides` name one of `values`.
    pub fn overrides_any(&self, tag: &str, values: &[String]) -> bool {
        self.each.as_deref() == Some(tag)
            && values.iter().any(|value| self.overrides.contains_key(value))
    }

    /// How a tag's value is spelt in a budget's name: as it is, or as a hash if it is too long or
    /// has control characters.
    pub fn value_in_name(value: &str) -> String {
        match value.len() > LONGEST_VALUE || value.contains(char::is_control) {
            true => format!("#{}", Hasher::new("value").part(value).finish().short()),
            false => value.to_owned(),
        }
    }

    /// The name that the config gives a budget: the `NAME` of `NAME=VALUE`, or else all of `name`.
    pub fn base_name(name: &str) -> &str {
        name.split_once(VALUE_SEPARATOR).map_or(name, |(base, _)| base)
    }

    /// The `VALUE` of a budget named `NAME=VALUE`. A name from a config has none.
    pub fn value_of(name: &str) -> Option<&str> {
        name.split_once(VALUE_SEPARATOR).map(|(_, value)| value)
    }

    /// The value that `name` is the budget of, if it is one of this split budget's values.
    pub fn own_value<'a>(&self, name: &'a str) -> Option<&'a str> {
        Self::value_of(name).filter(|_| Self::base_name(name) == self.name)
    }

    /// Whether both budgets book into one account. The ledger keeps spend by name and period, so
    /// editing a cap or a scope does not reset it.
    pub fn shares_account_with(&self, other: &Self) -> bool {
        self.name == other.name && self.per == other.per
    }
}

/// Whether a hold fits an account, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// The cap has room for the hold beside all spend and all open holds.
    Now,
    /// Only open holds are in the way, and they may settle for less.
    AfterSettling,
    /// What is already spent is in the way, so the hold must wait for the budget to reset.
    NextWindow,
    /// The hold is larger than the cap.
    Never,
}

/// The balances of one budget in one window. The ledger grants a hold only if `spent`, `held` and
/// that hold together are within the cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// Everything charged, presumed spend included.
    pub spent: Amount,
    /// The part of `spent` that was charged at its worst case, because the call's real cost is
    /// unknown.
    pub presumed: Usd,
    /// The worst cases of the calls that are not settled yet.
    pub held: Amount,
}

impl ops::Add for Account {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        self.presumed += other.presumed;
        Self { spent: self.spent + other.spent, held: self.held + other.held, ..self }
    }
}

impl Account {
    /// Whether `cap` has room for a further `hold`, and if not, what is in the way.
    pub fn fit(&self, hold: Amount, cap: &Cap) -> Fit {
        if cap.covers(self.spent + self.held + hold) {
            Fit::Now
        } else if cap.covers(self.spent + hold) {
            Fit::AfterSettling
        } else if cap.covers(hold) {
            Fit::NextWindow
        } else {
            Fit::Never
        }
    }

    /// Opens a hold, which sets aside a call's worst case.
    pub fn hold(&mut self, hold: Amount) {
        self.held = self.held + hold;
    }

    /// Closes an open hold, and books what the call really took as spend.
    pub fn settle(&mut self, hold: Amount, charge: Amount) {
        self.held = self.held - hold;
        self.spent = self.spent + charge;
    }

    /// Closes an open hold, and books all of it as presumed spend.
    pub fn presume(&mut self, hold: Amount) {
        self.settle(hold, hold);
        self.presumed += hold.usd;
    }

    /// Takes back [`Account::presume`], for a settlement that arrives after its hold expired.
    pub fn reopen(&mut self, hold: Amount) {
        self.spent = self.spent - hold;
        self.presumed = Usd::from_nanos(self.presumed.nanos().saturating_sub(hold.usd.nanos()));
        self.hold(hold);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nanos(nanos: u64) -> Amount {
        Amount { usd: Usd::from_nanos(nanos), tokens: 10, calls: 1 }
    }

    fn amount(nanos: u64, tokens: u64, calls: u64) -> Amount {
        Amount { usd: Usd::from_nanos(nanos), tokens, calls }
    }

    #[test]
    fn caps_combine_in_each_unit() {
        let cap = Cap { usd: Some(Usd::from_nanos(1000)), tokens: Some(50), calls: None };
        let other = Cap { usd: None, tokens: Some(70), calls: Some(3) };
        assert_eq!(cap.lowest(other), Cap { calls: Some(3), ..cap });
        assert_eq!(
            cap.percent(80),
            Cap { usd: Some(Usd::from_nanos(800)), tokens: Some(40), calls: None }
        );
        assert_eq!([cap.share(amount(100, 10, 9)), cap.share(amount(500, 10, 9))], [0.2, 0.5]);
        assert_eq!(other.to_string(), "70 tokens, 3 calls");
    }

    #[test]
    fn a_scope_covers_a_call_only_if_all_its_fields_do() {
        let scope =
            Scope { rubric: Some("r".into()), judge: Some("j".into()), lane: Some(Lane::Live) };
        let calls = [
            ("r", "j", Lane::Live),
            ("x", "j", Lane::Live),
            ("r", "x", Lane::Live),
            ("r", "j", Lane::Shadow),
        ];
        assert_eq!(
            calls.map(|(rubric, judge, lane)| scope.covers(rubric, judge, lane)),
            [true, false, false, false]
        );
        assert!(Scope::default().covers("x", "x", Lane::Offline));
    }

    #[test]
    fn a_split_budget_gives_each_value_its_own_name_and_cap() {
        let cap = Cap { usd: Some(Usd::from_nanos(5)), ..Cap::default() };
        let whole = Budget::new("b", cap, Period::Day);
        let overrides = BTreeMap::from([("a=b".to_owned(), Usd::from_nanos(9))]).into();
        let split = Budget { each: Some("tenant".to_owned()), overrides, ..whole.clone() };
        let tags = BTreeMap::from([("tenant".to_owned(), "a=b".to_owned())]);
        let raised = Cap { usd: Some(Usd::from_nanos(9)), ..cap };
        assert_eq!(split.for_tags(&tags), Budget::new("b=a=b", raised, Period::Day));
        assert_eq!(split.for_tags(&BTreeMap::new()), Budget::new("b=", cap, Period::Day));
        assert_eq!(whole.for_tags(&tags), whole);
        assert_eq!(
            ["b=a=b", "bb=a", "b"].map(|name| split.own_value(name)),
            [Some("a=b"), None, None]
        );
    }

    #[test]
    fn an_account_is_known_by_its_name_and_its_period() {
        let budget = |name, per| Budget::new(name, Cap::default(), per);
        let others =
            [budget("a", Period::Day), budget("b", Period::Day), budget("a", Period::Hour)];
        assert_eq!(
            others.each_ref().map(|it| it.shares_account_with(&others[0])),
            [true, false, false]
        );
        let periods = [Period::Hour, Period::Day, Period::Month, Period::Total];
        assert_eq!(
            periods.map(Period::as_str),
            ["hour", "day", "month", "total"],
            "they are stored"
        );
    }

    #[test]
    fn a_late_settlement_leaves_an_account_as_a_timely_one_would() {
        let hold = amount(100, 10, 1);
        let charge = amount(30, 3, 1);
        let mut account =
            Account { spent: amount(7, 7, 7), presumed: Usd::from_nanos(2), held: amount(5, 5, 5) };
        account.hold(hold);
        let mut timely = account;
        account.presume(hold);
        let doubled = Account {
            spent: amount(214, 34, 16),
            presumed: Usd::from_nanos(204),
            held: amount(10, 10, 10),
        };
        assert_eq!(account + account, doubled);
        account.reopen(hold);
        assert_eq!(account, timely);
        timely.settle(hold, charge);
        assert_eq!((timely.spent, timely.held), (amount(37, 10, 8), amount(5, 5, 5)));
    }

    #[test]
    fn a_hold_fits_up_to_the_cap_and_not_past_it() {
        let cap = Cap { usd: Some(Usd::from_nanos(100)), ..Cap::default() };
        let account = Account { spent: nanos(50), held: nanos(30), ..Account::default() };
        for (hold, fit) in [
            (20, Fit::Now),
            (21, Fit::AfterSettling),
            (50, Fit::AfterSettling),
            (51, Fit::NextWindow),
            (100, Fit::NextWindow),
            (101, Fit::Never),
            (u64::MAX, Fit::Never),
        ] {
            assert_eq!(account.fit(nanos(hold), &cap), fit, "{hold}");
        }
    }

    #[test]
    fn calls_and_tokens_cap_a_free_model() {
        let account = Account { spent: nanos(0), ..Account::default() };
        let fit = |cap| account.fit(nanos(0), &cap);
        assert_eq!(fit(Cap { calls: Some(1), ..Cap::default() }), Fit::NextWindow);
        assert_eq!(fit(Cap { tokens: Some(19), ..Cap::default() }), Fit::NextWindow);
        assert_eq!(fit(Cap { tokens: Some(20), calls: Some(2), usd: Some(Usd::ZERO) }), Fit::Now);
    }

    #[test]
    fn windows_follow_the_utc_calendar() {
        let now = "2028-02-29T23:59:59.9Z".parse().unwrap();
        for (period, start) in [
            (Period::Hour, "2028-02-29T23:00:00Z"),
            (Period::Day, "2028-02-29T00:00:00Z"),
            (Period::Month, "2028-02-01T00:00:00Z"),
        ] {
            let window = period.window(now);
            assert_eq!(window.start.to_string(), start);
            assert_eq!(window.end.unwrap().to_string(), "2028-03-01T00:00:00Z");
            assert_eq!(period.window(window.end.unwrap()).start, window.end.unwrap());
        }
        assert_eq!(Period::Total.window(now).end, None);
    }
}
