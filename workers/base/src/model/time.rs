//! Parses times as people give them in flags and query parameters.

use jiff::{Span, SpanRelativeTo, Timestamp, civil, tz::Offset};

/// Parses a date or a time, which is in UTC unless it has an offset, or an age such as `36h`.
pub fn moment(text: &str) -> Result<Timestamp, String> {
    let civil = || Offset::UTC.to_timestamp(text.parse::<civil::DateTime>()?);
    let ago = || {
        let length = text.parse::<Span>()?.abs().to_duration(SpanRelativeTo::days_are_24_hours())?;
        Timestamp::now().checked_sub(length)
    };
    let parsed = text.parse().or_else(|_| civil()).or_else(|_| ago());
    parsed.map_err(|_| "write it like 2026-12-01, 2026-12-01T10:00:00Z, 36h or 7d".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_times_and_ages_are_read() {
        for text in ["2026-12-01", "2026-12-01 00:00", "2026-12-01T01:00:00+01:00"] {
            assert_eq!(moment(text).unwrap().to_string(), "2026-12-01T00:00:00Z");
        }
        let week_ago = moment("7d").unwrap();
        assert_eq!(Timestamp::now().duration_since(week_ago).as_hours(), 168);
        assert!(moment("01/02/2026").is_err());
    }
}
