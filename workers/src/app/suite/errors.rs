//! The value of `--max-errors`: how many of a suite's cases may end as errors.

use std::str::FromStr;

#[derive(Clone, Copy)]
pub enum MaxErrors {
    Cases(usize),
    Percent(f64),
}

impl MaxErrors {
    /// How many of `cases` may end as errors.
    pub(super) fn among(self, cases: usize) -> usize {
        match self {
            Self::Cases(most) => most,
            // The small term keeps a product such as 2.9999999 from being rounded down to 2.
            Self::Percent(percent) => (percent * cases as f64 / 100.0 + 1e-9) as usize,
        }
    }
}

impl FromStr for MaxErrors {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = match text.strip_suffix('%') {
            Some(percent) => {
                percent.parse().ok().filter(|it| (0.0..=100.0).contains(it)).map(Self::Percent)
            }
            None => text.parse().ok().map(Self::Cases),
        };
        parsed.ok_or("use a number of cases, such as 0, or a share of them, such as 10%")
    }
}
