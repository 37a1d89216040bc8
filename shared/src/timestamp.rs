//! Reads a job's timestamp in any of the formats that exports use.

use jiff::{
    Timestamp, ToSpan, civil,
    fmt::{rfc2822, strtime},
    tz::Offset,
};
use serde_json::Value;

use crate::limits::clip;

/// The date formats that are accepted. Ambiguous formats, such as 01/02/2026, are left out.
const DATES: [&str; 8] = [
    "%Y/%m/%d",
    "%Y-%m-%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
];
/// The time formats that may follow a date.
const TIMES: [&str; 5] = ["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"];

/// Reads a timestamp from text or from a number. A time without an offset is taken as UTC.
pub fn read(value: &Value) -> Result<Timestamp, String> {
    let text = crate::job::as_text(value);
    let text = text.trim().trim_end_matches(" UTC");
    let with_offset = text.parse::<Timestamp>().ok();
    let time = with_offset
        .or_else(|| unix(text.parse().ok()?))
        .or_else(|| Offset::UTC.to_timestamp(without_offset(text)?).ok())
        .or_else(|| rfc2822::DateTimeParser::new().parse_timestamp(text).ok());
    time.ok_or_else(|| {
        let value = clip(&value.to_string(), 60);
        match spreadsheet_date(text) {
            Some(date) => format!("`timestamp` is {value}, which looks like a spreadsheet's date, perhaps {date}; format the column as a date like that"),
            None => format!("`timestamp` is {value}, which is unknown or ambiguous; write it like 2026-12-01T10:00:00Z, or as Unix time"),
        }
    })
}

/// Reads a date and time in ISO 8601, or in any of `DATES` followed by any of `TIMES`.
fn without_offset(text: &str) -> Option<civil::DateTime> {
    text.parse().ok().or_else(|| {
        let mut formats = DATES.iter().flat_map(|date| TIMES.map(|time| format!("{date}{time}")));
        formats
            .find_map(|format| strtime::parse(format, text).ok()?.to_datetime().ok())
            // A year of two digits would be read as one in the first century.
            .filter(|time| time.year() >= 1970)
    })
}

/// Reads a number as a spreadsheet's count of days, for dates from 1982 to 2091. The date is only a
/// hint for an error message: some spreadsheets count from 1904, and the number could equally be
/// seconds into a recording.
fn spreadsheet_date(text: &str) -> Option<civil::Date> {
    let days: f64 = text.replace(',', ".").parse().ok()?;
    let days = Some(days as i64).filter(|days| (30_000..70_000).contains(days))?;
    civil::date(1899, 12, 30).checked_add(days.days()).ok()
}

/// Reads Unix time in seconds, milliseconds, microseconds or nanoseconds. The unit is the one that
/// gives a year from 1973 to 5138. A smaller number is something else, such as a spreadsheet's
/// count of days.
fn unix(number: f64) -> Option<Timestamp> {
    let unit =
        [1.0, 1e3, 1e6, 1e9].into_iter().find(|unit| (1e8..1e11).contains(&(number / unit)))?;
    Timestamp::from_millisecond((number / unit * 1e3).round() as i64).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn spellings_of_one_time_agree_and_ambiguous_ones_are_refused() {
        let spellings = json!([
            "2026-12-01T11:00:00+01:00",
            "2026-12-01 10:00:00.000000",
            "2026-12-01 10:00 UTC",
            "2026/12/1 10:00",
            "01.12.2026 10:00:00",
            "Dec 1, 2026 10:00 AM",
            "1 December 2026 10:00",
            "Tue, 01 Dec 2026 10:00:00 GMT",
            1796119200,
            "1796119200000",
            "1796119200000000000",
        ]);
        for spelling in spellings.as_array().unwrap() {
            assert_eq!(
                super::read(spelling).unwrap().to_string(),
                "2026-12-01T10:00:00Z",
                "{spelling}"
            );
        }
        for unclear in
            [json!("01/12/2026"), json!("01/12/26"), json!("01.12.26"), json!(46357.4), json!(true)]
        {
            assert!(super::read(&unclear).is_err(), "{unclear}");
        }
    }
}
