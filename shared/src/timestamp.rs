//! A job's time, however an export spells it.

use jiff::{
    Timestamp, civil,
    fmt::{rfc2822, strtime},
    tz::Offset,
};
use serde_json::Value;

use crate::limits::clip;

/// None of these can be read in two ways, as 01/02/2026 can.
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
const TIMES: [&str; 5] = ["", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"];

/// A time without an offset is UTC.
pub(crate) fn read(value: &Value) -> Result<Timestamp, String> {
    let text = crate::job::as_text(value);
    let text = text.trim().trim_end_matches(" UTC");
    let spelled = || {
        let mut formats = DATES.iter().flat_map(|date| TIMES.map(|time| format!("{date}{time}")));
        formats
            .find_map(|format| strtime::parse(format, text).ok()?.to_datetime().ok())
            .filter(|time| time.year() >= 1970)
    };
    let civil =
        || Offset::UTC.to_timestamp(text.parse::<civil::DateTime>().ok().or_else(spelled)?).ok();
    let time = text.parse().ok().or_else(|| unix(text.parse().ok()?)).or_else(civil);
    time.or_else(|| rfc2822::DateTimeParser::new().parse_timestamp(text).ok()).ok_or_else(|| {
        let value = clip(&value.to_string(), 60);
        format!("`timestamp` is {value}, which is unknown or ambiguous; write it like 2026-12-01T10:00:00Z, or as Unix time")
    })
}

/// In seconds or any finer unit. Each unit covers 1973 to 5138, and a smaller number is something
/// else, such as a spreadsheet's count of days.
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
