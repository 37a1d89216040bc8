//! Budgets, their windows, and the arithmetic that decides whether a call fits.

use std::{fmt, ops, time::Duration};

use jiff::{Timestamp, ToSpan, tz::Offset};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::{Lane, Usd};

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
    /// The lower of two caps, in each unit.
    pub fn lowest(self, other: Self) -> Self {
        Self {
            usd: self.usd.into_iter().chain(other.usd).min(),
            tokens: self.tokens.into_iter().chain(other.tokens).min(),
            calls: self.calls.into_iter().chain(other.calls).min(),
        }
    }

    /// How much of it an amount is, in the unit in which that is most.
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

    /// This share of it, in each unit.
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
            self.usd.map(|usd| usd.to_string()),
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

/// One run of a budget, from `start` up to `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub start: Timestamp,
    /// `None` for a budget that never resets.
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
    pub fn covers(&self, rubric: &str, judge: &str, lane: Lane) -> bool {
        self.rubric.as_deref().is_none_or(|name| name == rubric)
            && self.judge.as_deref().is_none_or(|name| name == judge)
            && self.lane.is_none_or(|only| only == lane)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub name: String,
    pub cap: Cap,
    pub per: Period,
    pub when_exhausted: WhenExhausted,
    /// The age at which a deferred job is skipped.
    pub longest_deferral: Duration,
    pub scope: Scope,
    /// Whether live traffic is sampled so that it lasts its window.
    #[serde(default)]
    pub pace: bool,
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
        }
    }

    /// Spend is kept by name and period, whatever the cap and the scope.
    pub fn shares_account_with(&self, other: &Self) -> bool {
        self.name == other.name && self.per == other.per
    }
}

/// Whether a hold fits an account, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Now,
    /// Only open holds are in the way, and they may settle for less.
    AfterSettling,
    /// What is already spent is in the way.
    NextWindow,
    /// The hold is larger than the cap.
    Never,
}

/// One budget's books for one window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// Everything charged, presumed spend included.
    pub spent: Amount,
    /// The part of `spent` that was charged at its worst case for want of reported usage.
    pub presumed: Usd,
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

    pub fn hold(&mut self, hold: Amount) {
        self.held = self.held + hold;
    }

    /// Closes an open hold at what the call really took.
    pub fn settle(&mut self, hold: Amount, charge: Amount) {
        self.held = self.held - hold;
        self.spent = self.spent + charge;
    }

    /// Closes an open hold at its worst case.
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

    fn each(nanos: u64, tokens: u64, calls: u64) -> Amount {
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
        assert_eq!([cap.share(each(100, 10, 9)), cap.share(each(500, 10, 9))], [0.2, 0.5]);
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
        let (hold, charge) = (each(100, 10, 1), each(30, 3, 1));
        let mut account =
            Account { spent: each(7, 7, 7), presumed: Usd::from_nanos(2), held: each(5, 5, 5) };
        account.hold(hold);
        let mut timely = account;
        account.presume(hold);
        let doubled = Account {
            spent: each(214, 34, 16),
            presumed: Usd::from_nanos(204),
            held: each(10, 10, 10),
        };
        assert_eq!(account + account, doubled);
        account.reopen(hold);
        assert_eq!(account, timely);
        timely.settle(hold, charge);
        assert_eq!((timely.spent, timely.held), (each(37, 10, 8), each(5, 5, 5)));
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
