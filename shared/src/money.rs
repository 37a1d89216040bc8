//! Integer money, token usage, and the price that turns one into the other.

use std::{borrow::Cow, fmt, ops, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const NANOS_PER_DOLLAR: u64 = 1_000_000_000;
const MAX_DOLLARS: f64 = 1e9;
const MAX_NANOS: u64 = MAX_DOLLARS as u64 * NANOS_PER_DOLLAR;

/// US dollars, counted in whole nano-dollars. JSON and TOML spell it in dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Usd(u64);

impl Usd {
    pub const ZERO: Self = Self(0);

    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub const fn nanos(self) -> u64 {
        self.0
    }
}

impl TryFrom<f64> for Usd {
    type Error = String;

    fn try_from(dollars: f64) -> Result<Self, String> {
        if !(0.0..=MAX_DOLLARS).contains(&dollars) {
            return Err(format!("{dollars} is not an amount from 0 to {MAX_DOLLARS} dollars"));
        }
        Ok(Self((dollars * NANOS_PER_DOLLAR as f64).round() as u64))
    }
}

impl From<Usd> for f64 {
    fn from(usd: Usd) -> f64 {
        usd.0 as f64 / NANOS_PER_DOLLAR as f64
    }
}

impl FromStr for Usd {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let dollars = text.trim_start_matches('$').parse::<f64>();
        dollars.map_err(|_| "write dollars as a number, such as 2.50".to_owned())?.try_into()
    }
}

impl fmt::Display for Usd {
    /// Rounds to cents, or to two significant digits if that is finer: `$25.00`, `$0.00041`. The
    /// alternate form, `{:#}`, is exact.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits_dropped = self.0.checked_ilog10().unwrap_or(0).saturating_sub(1).min(7);
        let step = if f.alternate() { 1 } else { 10_u64.pow(digits_dropped) };
        let nanos = self.0.saturating_add(step / 2) / step * step;
        let fraction = format!("{:09}", nanos % NANOS_PER_DOLLAR);
        write!(f, "${}.{:0<2}", nanos / NANOS_PER_DOLLAR, fraction.trim_end_matches('0'))
    }
}

impl ops::AddAssign for Usd {
    /// Saturates at the largest amount that deserialisation accepts, so any sum can be read back.
    fn add_assign(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0).min(MAX_NANOS);
    }
}

impl JsonSchema for Usd {
    fn schema_name() -> Cow<'static, str> {
        "Usd".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "US dollars.", "type": "number", "minimum": 0})
    }
}

/// Tokens as the judge reported them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// All input, cache reads and writes included.
    pub input_tokens: u64,
    /// All output, reasoning included.
    pub output_tokens: u64,
    /// The part of the input that was read from the provider's prompt cache.
    pub cache_read_tokens: u64,
    /// The part of the input that was written to the provider's prompt cache.
    pub cache_write_tokens: u64,
}

impl Usage {
    pub fn total_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
    }
}

/// US dollars per million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rates {
    pub input: Usd,
    pub output: Usd,
    /// For input read from the provider's prompt cache. Defaults to `input`.
    pub cache_read: Option<Usd>,
    /// For input written to the provider's prompt cache. Defaults to `input`.
    pub cache_write: Option<Usd>,
}

impl Rates {
    /// The price of `usage`, rounded up to a nano-dollar.
    pub fn cost(&self, usage: &Usage) -> Usd {
        let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
        let lines = [
            (usage.input_tokens.saturating_sub(cached), self.input),
            (usage.cache_read_tokens, self.cache_read.unwrap_or(self.input)),
            (usage.cache_write_tokens, self.cache_write.unwrap_or(self.input)),
            (usage.output_tokens, self.output),
        ];
        let millionths: u128 =
            lines.iter().map(|(tokens, rate)| u128::from(*tokens) * u128::from(rate.0)).sum();
        Usd(u64::try_from(millionths.div_ceil(1_000_000)).unwrap_or(u64::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usd(text: &str) -> Usd {
        text.parse().unwrap()
    }

    #[test]
    fn dollars_convert_exactly_and_print_exactly() {
        for (text, nanos, shown) in [
            ("25", 25_000_000_000, "$25.00"),
            ("0.1", 100_000_000, "$0.10"),
            ("$0.000412", 412_000, "$0.000412"),
            ("0.000000001", 1, "$0.000000001"),
        ] {
            assert_eq!((usd(text).nanos(), format!("{:#}", usd(text)).as_str()), (nanos, shown));
        }
    }

    #[test]
    fn dollars_are_shown_to_a_cent_or_to_two_digits() {
        let shown = ["12.3456", "0.0349", "0.000412", "0.999", "0"].map(|it| usd(it).to_string());
        assert_eq!(shown, ["$12.35", "$0.035", "$0.00041", "$1.00", "$0.00"]);
    }

    #[test]
    fn amounts_that_are_not_money_are_refused() {
        for text in ["-1", "NaN", "inf", "1e30", "1,50", ""] {
            assert!(text.parse::<Usd>().is_err(), "{text}");
        }
    }

    #[test]
    fn any_sum_can_be_read_back() {
        let mut sum = Usd::ZERO;
        sum += Usd(u64::MAX);
        assert_eq!(serde_json::from_value::<Usd>(serde_json::json!(sum)).unwrap(), sum);
    }

    #[test]
    fn each_kind_of_token_has_its_own_rate() {
        let rates = Rates {
            input: usd("1"),
            output: usd("5"),
            cache_read: Some(usd("0.075")),
            cache_write: Some(usd("1.25")),
        };
        let usage = Usage {
            input_tokens: 1000,
            output_tokens: 10,
            cache_read_tokens: 600,
            cache_write_tokens: 100,
        };
        assert_eq!(rates.cost(&usage).nanos(), 300_000 + 45_000 + 125_000 + 50_000);
    }

    #[test]
    fn a_fraction_of_a_nano_dollar_rounds_up() {
        let rates =
            Rates { input: usd("0.0001"), output: Usd::ZERO, cache_read: None, cache_write: None };
        assert_eq!(rates.cost(&Usage { input_tokens: 1, ..Usage::default() }).nanos(), 1);
    }
}
