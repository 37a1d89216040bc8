//! Why scores fell: slices, `juror why`, followers, `juror failures` and `juror discover`.

mod causes;
mod discovering;
mod following;
mod pages;
mod slices;

use jiff::{SignedDuration, Timestamp};
use juror_tests::{Call, Reply};
use serde_json::{Value, json};

/// It needs no judge, so many scores come quickly.
pub const EXACT: &str = "name: exact\nrole: goal\nno_reply: 0\nevaluators: [exact-match]\n";
pub const FOLLOWER: &str = "\
name: exact_failures
category: categorical
follows: {rubric: exact}
labels: {stale: Quotes an old rule, guessed: Makes a date up, other: Anything else}
prompt: 'Sort {{ score }} | {{ reason }} | {{ output }}'
";
const TOPICS: &str = "\
name: topics
category: categorical
labels: {returns: Sending goods back, parcels: Where a parcel is, other: Anything else}
prompt: 'Topic | {{ input }}'
";

fn hours_ago(hours: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(hours)
}

/// Gives the label that the prompt ends with, or else `other`.
pub fn sorting(call: &Call) -> Reply {
    let last = call.prompt().rsplit(' ').next().unwrap();
    let label = if call.system().contains(&format!("- {last}: ")) { last } else { "other" };
    call.says(&json!({"label": label, "reason": "As scripted."}).to_string())
}

/// A support bot's traffic. One locale always fails. With `is_incident`, an old document is found
/// for a tenth of the requests, and a tool that rarely failed often does.
fn traffic(name: &str, count: usize, at: Timestamp, is_incident: bool) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(count as u64 + u64::from(is_incident));
    let job = |n: usize| {
        let is_about_returns = random.bool();
        let is_stale = is_incident && is_about_returns && random.f64() < 0.2;
        let has_failed = !is_about_returns && random.f64() < if is_incident { 0.3 } else { 0.02 };
        let locale = if random.f64() < 0.05 { "tr" } else { "en" };
        let output = match () {
            () if is_stale => "stale",
            () if has_failed => "guessed",
            () if locale == "tr" || random.f64() < 0.02 => "wrong",
            () => "right",
        };
        let mut context = vec![json!("Returns are free.")];
        context.extend(
            is_stale.then(|| json!({"id": "policy-2023", "text": "Returns take 14 days."})),
        );
        let tool = if is_about_returns { "search" } else { "track_parcel" };
        json!({
            "id": format!("{name}-{n}"), "rubric": "exact", "expected": "right", "output": output,
            "input": format!("Request {n} about {}", if is_about_returns { "returns" } else { "parcels" }),
            "context": context, "steps": [{"kind": "tool", "name": tool, "error": has_failed.then_some("timeout")}],
            "tags": {"locale": locale, "tenant": format!("t{}", random.u8(..20)), "request": n},
            "timestamp": at + SignedDuration::from_secs(n as i64), "variant": "v1",
        })
    };
    (0..count).map(job).collect()
}

/// 900 samples from three days ago, and 500 of an incident that began two hours ago.
fn incident() -> Vec<Value> {
    [traffic("before", 900, hours_ago(72), false), traffic("after", 500, hours_ago(2), true)]
        .concat()
}

fn slices(found: &Value) -> Vec<&str> {
    found.as_array().unwrap().iter().map(|it| it["slice"].as_str().unwrap()).collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}
