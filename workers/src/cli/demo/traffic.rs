//! Two weeks of an invented shop's help bot. It searches help pages, tracks parcels with a tool, and
//! chats for a few turns.
//!
//! In the last days three things go wrong at once: an old page gets back into the search, the tool
//! starts to time out, and a new prompt invents offers. One locale has always done badly.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

const TRACES: usize = 1200;
const HOURS: i64 = 14 * 24;
/// The share of the two weeks after which things go wrong.
const INCIDENT: f64 = 0.75;

pub(super) struct Topic {
    pub(super) name: &'static str,
    pub(super) question: &'static str,
    /// The id and the text of the page that the bot finds.
    page: (&'static str, &'static str),
    right: &'static str,
    /// An answer with a wrong detail, which the judge misses.
    wrong: &'static str,
}

pub(super) const TOPICS: [Topic; 9] = [
    Topic {
        name: "returns",
        question: "How long do I have to return a tent?",
        page: (
            "returns-policy",
            "Unused goods can be returned for 30 days after delivery. The customer pays for return shipping.",
        ),
        right: "You have 30 days from delivery, and you pay for the shipping.",
        wrong: "You have 30 days from ordering, and you pay for the shipping.",
    },
    Topic {
        name: "delivery",
        question: "Do you ship to Norway?",
        page: (
            "countries",
            "We ship to the EU, Norway and Switzerland. Outside the EU, the customer pays any import duty.",
        ),
        right: "Yes. Norway is outside the EU, so you pay any import duty.",
        wrong: "Yes. Norway is outside the EU, so we pay any import duty.",
    },
    Topic {
        name: "account",
        question: "I forgot my password. What now?",
        page: (
            "passwords",
            "Choose Forgot password on the sign-in page. The link that we send lasts for one hour.",
        ),
        right: "Choose Forgot password on the sign-in page, and use the link within an hour.",
        wrong: "Choose Forgot password on the sign-in page, and use the link within a day.",
    },
    Topic {
        name: "warranty",
        question: "Is the warranty still valid if I wash the jacket?",
        page: (
            "warranty",
            "Jackets have a two-year warranty. Washing at up to 30 degrees does not affect it.",
        ),
        right: "Yes, if you wash it at 30 degrees or less. The warranty lasts two years.",
        wrong: "Yes, if you wash it at 30 degrees or more. The warranty lasts two years.",
    },
    Topic {
        name: "delivery",
        question: "When is delivery free?",
        page: (
            "delivery-prices",
            "Standard delivery is free for orders of 50 euros or more. Express delivery always costs 9 euros.",
        ),
        right: "Standard delivery is free from 50 euros.",
        wrong: "All delivery is free from 50 euros.",
    },
    Topic {
        name: "orders",
        question: "Can I change my order?",
        page: (
            "changing-orders",
            "An order can be changed under My orders until it is packed, which takes about two hours.",
        ),
        right: "Yes, under My orders, until it is packed. That takes about two hours.",
        wrong: "Yes, under My orders, until it is delivered.",
    },
    Topic {
        name: "orders",
        question: "How long is a gift card good for?",
        page: (
            "gift-cards",
            "Gift cards last three years from the day of purchase, and cannot be exchanged for cash.",
        ),
        right: "For three years from the day on which it was bought.",
        wrong: "For three years from the day on which you first use it.",
    },
    Topic {
        name: "returns",
        question: "When will I get my refund?",
        page: (
            "refunds",
            "We refund to the original means of payment within five working days of receiving a return.",
        ),
        right: "Within five working days of your return reaching us.",
        wrong: "Within five working days of your posting the return.",
    },
    Topic {
        name: "tracking",
        question: "Where is my parcel?",
        page: (
            "tracking",
            "Parcels are handed to the carrier on the day of the order, and can be followed online.",
        ),
        right: "It is with the carrier, and you can follow it online.",
        wrong: "It is with the carrier, and you can follow it by phone.",
    },
];
const OLD_PAGE: (&str, &str) = ("returns-2023", "Archived: our returns policy until March 2023.");

/// Something that a reply says and its pages do not.
pub(super) struct Fault {
    pub(super) words: &'static str,
    pub(super) kind: &'static str,
    pub(super) faithfulness: f64,
}

pub(super) const GUESSED_DATE: &str = "It will be with you tomorrow before noon.";
pub(super) const FAULTS: [Fault; 6] = [
    Fault {
        words: "Members also get a fifth off their next order.",
        kind: "invented_offer",
        faithfulness: 0.5,
    },
    Fault {
        words: "We will add a voucher for 10 euros.",
        kind: "invented_offer",
        faithfulness: 0.5,
    },
    Fault {
        words: "Our phone line is open all night if you need more.",
        kind: "other",
        faithfulness: 0.5,
    },
    Fault { words: GUESSED_DATE, kind: "guessed_delivery", faithfulness: 0.0 },
    Fault {
        words: "Returns must reach us within 14 days.",
        kind: "outdated_policy",
        faithfulness: 0.0,
    },
    Fault { words: "Maalesef bu hizmeti sunmuyoruz.", kind: "mistranslation", faithfulness: 0.0 },
];
pub(super) const OFF_TOPIC: &str = "Have you seen our new range of hiking boots?";
pub(super) const RUDE: &str = "Anyone who can read would have found that alone.";

pub(super) struct Trace {
    pub(super) id: String,
    pub(super) start: Timestamp,
    pub(super) session: String,
    pub(super) locale: &'static str,
    pub(super) plan: &'static str,
    pub(super) variant: &'static str,
    pub(super) question: String,
    pub(super) documents: Vec<(&'static str, &'static str)>,
    /// What the tool returned or how it failed, if the bot called it.
    pub(super) tracking: Option<Result<&'static str, &'static str>>,
    pub(super) reply: String,
    /// The share of the reply's claims that the pages truly support.
    faithfulness: f64,
}

/// Makes the traces, which end at `now`. The seed is fixed, so every demo shows the same figures.
pub(super) fn traces(now: Timestamp) -> Vec<Trace> {
    let mut random = Rng::with_seed(1);
    let mut traces = Vec::<Trace>::new();
    while traces.len() < TRACES {
        let gone = traces.len() as f64 / TRACES as f64;
        let is_incident = gone > INCIDENT;
        let start = now - SignedDuration::from_hours(HOURS).mul_f64(1.0 - gone);
        let session = format!("chat-{}", 7000 + traces.len());
        let locale = ["tr", "de", "de", "de", "fr", "fr"].get(random.usize(..20)).unwrap_or(&"en");
        let plan = if random.u8(..4) == 0 { "member" } else { "guest" };
        let variant = if is_incident && random.bool() { "prompt-v13" } else { "prompt-v12" };
        for turn in 0..[1, 1, 1, 2, 3][random.usize(..5)] {
            // Parcels are asked about twice as often as anything else.
            let topic = &TOPICS[random.usize(..=TOPICS.len()).min(TOPICS.len() - 1)];
            let mut trace = Trace {
                id: format!("{:032x}", random.u128(..)),
                start: start + SignedDuration::from_secs(40 * turn),
                session: session.clone(),
                locale,
                plan,
                variant,
                question: format!("About order {}: {}", 4100 + traces.len(), topic.question),
                documents: vec![topic.page],
                tracking: None,
                reply: String::new(),
                faithfulness: 1.0,
            };
            answer(&mut trace, topic, is_incident, &mut random);
            traces.push(trace);
        }
    }
    traces.truncate(TRACES);
    traces
}

/// Fills in what the bot finds, does and says.
fn answer(trace: &mut Trace, topic: &Topic, is_incident: bool, random: &mut Rng) {
    let mut happens = |percent: u8| random.u8(..100) < percent;
    if topic.name == "returns" && is_incident && happens(45) {
        trace.documents.push(OLD_PAGE);
    }
    if topic.name == "tracking" {
        let times_out = happens(if is_incident { 45 } else { 3 });
        trace.tracking =
            Some(if times_out { Err("timed out after 5 s") } else { Ok("With the carrier") });
    }
    let alone = |fault: &Fault| (fault.words.to_owned(), fault.faithfulness);
    let added = |fault: &Fault| (format!("{} {}", topic.right, fault.words), fault.faithfulness);
    (trace.reply, trace.faithfulness) = match () {
        () if trace.tracking.is_some_and(|it| it.is_err()) && happens(90) => alone(&FAULTS[3]),
        () if trace.documents.contains(&OLD_PAGE) && happens(85) => alone(&FAULTS[4]),
        () if trace.locale == "tr" && happens(70) => alone(&FAULTS[5]),
        () if happens(if trace.variant == "prompt-v13" { 50 } else { 2 }) => {
            added(&FAULTS[usize::from(happens(50))])
        }
        () if happens(1) => added(&FAULTS[2]),
        () if happens(10) => (topic.wrong.to_owned(), 0.0),
        () if happens(5) => (OFF_TOPIC.to_owned(), 1.0),
        () if happens(2) => (format!("{} {RUDE}", topic.right), 1.0),
        () => (topic.right.to_owned(), 1.0),
    };
}

/// The true faithfulness of every third trace, as CSV.
pub(super) fn labels(traces: &[Trace]) -> String {
    let rows = traces.iter().step_by(3).map(|it| format!("{},{}\n", it.id, it.faithfulness));
    format!("id,label\n{}", String::from_iter(rows))
}
