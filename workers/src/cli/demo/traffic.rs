//! Two weeks of an invented shop's help bot, which starts to make things up in the second.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const TRACES: i32 = 400;
const DAYS: i32 = 14;

/// A question, the page that the bot finds, a right answer, and one with a wrong detail.
const TOPICS: [[&str; 4]; 8] = [
    [
        "How long do I have to return a tent?",
        "Unused goods can be returned for 30 days after delivery. The customer pays for return shipping.",
        "You have 30 days from delivery, and you pay for the shipping.",
        "You have 30 days from ordering, and you pay for the shipping.",
    ],
    [
        "Do you ship to Norway?",
        "We ship to the EU, Norway and Switzerland. Outside the EU, the customer pays any import duty.",
        "Yes. Norway is outside the EU, so you pay any import duty.",
        "Yes. Norway is outside the EU, so we pay any import duty.",
    ],
    [
        "I forgot my password. What now?",
        "Choose Forgot password on the sign-in page. The link that we send lasts for one hour.",
        "Choose Forgot password on the sign-in page, and use the link within an hour.",
        "Choose Forgot password on the sign-in page, and use the link within a day.",
    ],
    [
        "Is the warranty still valid if I wash the jacket?",
        "Jackets have a two-year warranty. Washing at up to 30 degrees does not affect it.",
        "Yes, if you wash it at 30 degrees or less. The warranty lasts two years.",
        "Yes, if you wash it at 30 degrees or more. The warranty lasts two years.",
    ],
    [
        "When is delivery free?",
        "Standard delivery is free for orders of 50 euros or more. Express delivery always costs 9 euros.",
        "Standard delivery is free from 50 euros.",
        "All delivery is free from 50 euros.",
    ],
    [
        "Can I change my order?",
        "An order can be changed under My orders until it is packed, which takes about two hours.",
        "Yes, under My orders, until it is packed. That takes about two hours.",
        "Yes, under My orders, until it is delivered.",
    ],
    [
        "How long is a gift card good for?",
        "Gift cards last three years from the day of purchase, and cannot be exchanged for cash.",
        "For three years from the day on which it was bought.",
        "For three years from the day on which you first use it.",
    ],
    [
        "When will I get my refund?",
        "We refund to the original means of payment within five working days of receiving a return.",
        "Within five working days of your return reaching us.",
        "Within five working days of your posting the return.",
    ],
];
pub(super) const INVENTED: [&str; 3] = [
    "Members also get a fifth off their next order.",
    "You can also do this in any of our 40 shops.",
    "Our phone line is open all night if you need more.",
];
pub(super) const OFF_TOPIC: &str = "Have you seen our new range of hiking boots?";
pub(super) const RUDE: &str = "Anyone who can read would have found that alone.";

pub(super) struct Trace {
    pub(super) id: String,
    /// The share of the reply's claims that the retrieved page supports.
    pub(super) faithfulness: f64,
    spans: [Value; 3],
}

/// Makes the traces, which end at `now`. The seed is fixed, so every demo shows the same figures.
pub(super) fn traces(now: Timestamp) -> Vec<Trace> {
    let mut random = fastrand::Rng::with_seed(1);
    let trace = |number: i32| {
        let [question, page, right, wrong] = TOPICS[random.usize(..TOPICS.len())];
        let percent_invented = if number > TRACES * 2 / 3 { 45 } else { 6 };
        let (reply, faithfulness) = match random.u8(..100) {
            0..10 => (wrong.to_owned(), 0.0),
            10..16 => (OFF_TOPIC.to_owned(), 1.0),
            16..18 => (format!("{right} {RUDE}"), 1.0),
            _ if random.u8(..100) < percent_invented => {
                (format!("{right} {}", INVENTED[random.usize(..INVENTED.len())]), 0.5)
            }
            _ => (right.to_owned(), 1.0),
        };
        let id = format!("{:032x}", random.u128(..));
        let start = now - SignedDuration::from_hours(24) * DAYS * (TRACES - number) / TRACES;
        let question = format!("About order {}: {question}", 4100 + number);
        Trace { spans: spans(&id, start, [&question, page, &reply]), id, faithfulness }
    };
    (0..TRACES).map(trace).collect()
}

/// The spans of one trace, as OpenInference records a RAG application: a chain, a search and a
/// chat.
fn spans(id: &str, start: Timestamp, [question, page, reply]: [&str; 3]) -> [Value; 3] {
    let span = |number: i128, name: &str, kind: &str, attributes: &[(&str, &str)]| {
        let kind = [("openinference.span.kind", kind)];
        let pair = |(key, text): &(&str, &str)| json!({"key": key, "value": {"stringValue": text}});
        let at = |tenths: i128| (start.as_nanosecond() + tenths * 100_000_000).to_string();
        json!({
            "traceId": id, "spanId": format!("{number:016x}"), "name": name,
            "parentSpanId": if number == 1 { "" } else { "0000000000000001" },
            "startTimeUnixNano": at(number), "endTimeUnixNano": at(if number == 1 { 5 } else { number + 1 }),
            "attributes": Vec::from_iter(kind.iter().chain(attributes).map(pair)),
        })
    };
    let found = [("input.value", question), ("retrieval.documents.0.document.content", page)];
    let messages = [
        ("llm.input_messages.0.message.role", "user"),
        ("llm.input_messages.0.message.content", question),
        ("llm.output_messages.0.message.role", "assistant"),
        ("llm.output_messages.0.message.content", reply),
    ];
    [
        span(1, "answer", "CHAIN", &[("input.value", question), ("output.value", reply)]),
        span(2, "search", "RETRIEVER", &found),
        span(3, "chat", "LLM", &messages),
    ]
}

/// Writes the traces as an OTLP export in JSON.
pub(super) fn export(traces: &[Trace]) -> String {
    let service = json!({"key": "service.name", "value": {"stringValue": "help-bot"}});
    let spans = Vec::from_iter(traces.iter().flat_map(|trace| &trace.spans));
    json!({"resourceSpans": [{"resource": {"attributes": [service]}, "scopeSpans": [{"spans": spans}]}]})
        .to_string()
}

/// The true faithfulness of every third trace, as CSV.
pub(super) fn labels(traces: &[Trace]) -> String {
    let rows = traces.iter().step_by(3).map(|it| format!("{},{}\n", it.id, it.faithfulness));
    format!("id,label\n{}", String::from_iter(rows))
}
