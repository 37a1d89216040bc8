//! Simulates seeded traffic through [`Repeats`] and [`FallDetector`], to measure false alarms and
//! delays. With `--nocapture`, the tests print the tables in `tests/stats/README.md`.

use fastrand::Rng;

use super::*;
use crate::stats::{Draw, simulated_runs};

/// The most false alarms that the method allows in 100,000 scores.
const BOUND: f64 = 3.0;

#[derive(Clone, Copy, Default)]
struct Sample {
    passes: bool,
    session: Option<u64>,
    user: Option<u64>,
    text: Option<u64>,
}

/// A generator of traffic. Given the share of samples that pass, it returns the next sample.
type Traffic = Box<dyn FnMut(&mut Rng, f64) -> Sample>;

struct Run {
    random: Rng,
    traffic: Traffic,
    repeats: Repeats,
    detector: FallDetector,
}

impl Run {
    fn new(seed: usize, traffic: Traffic) -> Self {
        Self {
            random: Rng::with_seed(seed as u64),
            traffic,
            repeats: Repeats::default(),
            detector: FallDetector::default(),
        }
    }

    fn add(&mut self, sample: Sample) -> Option<Change> {
        let draw = Draw { rate: 1.0, cluster: sample.session, user: sample.user };
        let weight = self.repeats.weigh(draw, sample.text);
        self.detector.add(f64::from(sample.passes), weight, 0)
    }

    fn step(&mut self, mean: f64) -> Option<Change> {
        let sample = (self.traffic)(&mut self.random, mean);
        self.add(sample)
    }

    fn false_alarms(&mut self, mean: f64, scores: usize) -> usize {
        (0..scores)
            .filter(|_| self.step(mean).and_then(|_| self.detector.fall.take()).is_some())
            .count()
    }

    fn scores_until(&mut self, change: Change, mean: f64, most: usize) -> Option<usize> {
        (1..=most).find(|_| self.step(mean) == Some(change))
    }
}

/// A stream whose mean is `before` for `steady` scores, and then falls to `after`.
#[derive(Clone, Copy)]
struct Scenario {
    before: f64,
    after: f64,
    steady: usize,
    runs: usize,
}

struct Figures {
    /// The false alarms in every 100,000 steady scores.
    false_alarms: f64,
    /// The median number of scores from the fall to its alarm.
    median_delay: usize,
}

impl Scenario {
    fn measure(self, name: &str, traffic: impl Fn() -> Traffic) -> Figures {
        let Self { before, after, steady, runs } = self;
        let mut alarms = 0;
        let mut delays = Vec::new();
        for seed in 0..runs {
            let mut run = Run::new(seed, traffic());
            alarms += run.false_alarms(before, steady);
            delays.push(run.scores_until(Change::Fell, after, 50_000).unwrap_or(usize::MAX));
        }
        delays.sort_unstable();
        let false_alarms = alarms as f64 * 100_000.0 / (runs * steady) as f64;
        let median_delay = delays[runs / 2];
        println!(
            "{name}, {before} to {after}, {runs} runs: {false_alarms:.2} false alarms in 100,000, \
             median delay {median_delay}, 90th centile {}",
            delays[runs * 9 / 10]
        );
        Figures { false_alarms, median_delay }
    }
}

fn independent() -> Traffic {
    Box::new(|random, mean| Sample { passes: random.f64() < mean, ..Sample::default() })
}

/// Generates independent scores that have users and texts. A text always gets the same score.
fn drawn_from(users: u64, texts: u64) -> Traffic {
    Box::new(move |random, mean| {
        let passes = random.f64() < mean;
        let text = random.u64(..texts) * 2 + u64::from(passes);
        Sample { passes, session: None, user: Some(random.u64(..users)), text: Some(text) }
    })
}

/// Generates independent scores whose texts follow Zipf's law: a few are very common, and most are
/// rare.
fn popular_texts() -> Traffic {
    Box::new(|random, mean| {
        let passes = random.f64() < mean;
        let rank = 100_000_f64.powf(random.f64()) as u64;
        Sample { passes, text: Some(rank * 2 + u64::from(passes)), ..Sample::default() }
    })
}

/// A kind of traffic, with its name.
type Kind = (&'static str, fn() -> Traffic);

/// A chat, or a burst of requests, that is in progress.
#[derive(Clone, Copy, Default)]
struct Group {
    key: u64,
    /// The number of the current turn, counting from 1.
    turn: usize,
    length: usize,
    /// A random number that all the group's turns share, so that they pass or fail together.
    luck: f64,
}

/// Generates traffic in which the samples of `at_once` groups are interleaved at random.
fn in_groups(
    at_once: usize,
    length: fn(&mut Rng) -> usize,
    sample: fn(Group, &mut Rng, f64) -> Sample,
) -> Traffic {
    let mut groups = vec![Group::default(); at_once];
    Box::new(move |random, mean| {
        let group = &mut groups[random.usize(..at_once)];
        if group.turn == group.length {
            *group =
                Group { key: random.u64(..), turn: 0, length: length(random), luck: random.f64() };
        }
        group.turn += 1;
        sample(*group, random, mean)
    })
}

fn five(_: &mut Rng) -> usize {
    5
}

/// Draws a length from the geometric distribution with a mean of 4.
fn of_any_length(random: &mut Rng) -> usize {
    1 + (0..).take_while(|_| random.f64() < 0.75).count()
}

fn alike_turn(chat: Group, _: &mut Rng, mean: f64) -> Sample {
    Sample { passes: chat.luck < mean, session: Some(chat.key), ..Sample::default() }
}

fn same_text(burst: Group, _: &mut Rng, mean: f64) -> Sample {
    Sample { passes: burst.luck < mean, text: Some(burst.key), ..Sample::default() }
}

fn same_user(burst: Group, _: &mut Rng, mean: f64) -> Sample {
    Sample { passes: burst.luck < mean, user: Some(burst.key), ..Sample::default() }
}

#[test]
fn simulated_independent_scores_keep_the_false_alarm_rate_and_the_delays() {
    for (before, after, longest) in [(0.99, 0.9, 150), (0.9, 0.8, 450), (0.7, 0.65, 6000)] {
        let scenario = Scenario { before, after, steady: 100_000, runs: simulated_runs(20) };
        let figures = scenario.measure("independent scores", independent);
        assert!(figures.false_alarms < 1.0 && figures.median_delay < longest);
    }
}

#[test]
fn simulated_falls_are_seldom_resolved_while_they_last() {
    for (before, after) in [(0.99, 0.9), (0.9, 0.8), (0.7, 0.65)] {
        let runs = simulated_runs(20);
        let ends_early = |seed: &usize| {
            let mut run = Run::new(*seed, independent());
            run.false_alarms(before, 3000);
            run.scores_until(Change::Fell, after, 50_000);
            run.scores_until(Change::Recovered, after, 5000).is_some()
        };
        let early = (0..runs).filter(ends_early).count();
        println!("{before} to {after}: {early} of {runs} are resolved within 5,000 scores");
        assert!(early * 4 < runs);
    }
}

#[test]
fn simulated_alike_turns_and_repeats_stay_within_the_bound_and_their_falls_are_seen() {
    let kinds: [Kind; 5] = [
        ("chats of 5 alike turns", || in_groups(1, five, alike_turn)),
        ("200 such chats at once", || in_groups(200, five, alike_turn)),
        ("chats of any length", || in_groups(20, of_any_length, alike_turn)),
        ("each text 5 times", || in_groups(10, five, same_text)),
        ("alike requests of each user", || in_groups(10, of_any_length, same_user)),
    ];
    for (name, traffic) in kinds {
        for (before, after, longest) in [(0.99, 0.9, 1500), (0.9, 0.8, 4000)] {
            let scenario = Scenario { before, after, steady: 20_000, runs: simulated_runs(8) };
            let figures = scenario.measure(name, traffic);
            assert!(figures.false_alarms <= BOUND && figures.median_delay < longest, "{name}");
        }
    }
}

#[test]
fn simulated_few_users_and_few_texts_do_not_blind_the_alarm() {
    let kinds: [Kind; 6] = [
        ("1 user and 2 texts", || drawn_from(1, 1)),
        ("3 users", || drawn_from(3, 1 << 60)),
        ("50 users", || drawn_from(50, 1 << 60)),
        ("20 texts", || drawn_from(1 << 60, 10)),
        ("20 users and 200 texts", || drawn_from(20, 100)),
        ("popular texts", popular_texts),
    ];
    for (name, traffic) in kinds {
        for (before, after, longest) in [(0.99, 0.9, 300), (0.9, 0.8, 900)] {
            let scenario = Scenario { before, after, steady: 10_000, runs: simulated_runs(8) };
            let figures = scenario.measure(name, traffic);
            assert!(figures.false_alarms <= BOUND && figures.median_delay < longest, "{name}");
        }
    }
}

#[test]
fn simulated_fall_in_later_turns_alone_is_seen() {
    fn turn(chat: Group, random: &mut Rng, later_mean: f64) -> Sample {
        let mean = if chat.turn == 1 { 0.983 } else { later_mean };
        Sample { passes: random.f64() < mean, session: Some(chat.key), ..Sample::default() }
    }
    // Later turns that have always been worse than first turns must not look like a fall.
    for (before, after, longest) in [(0.983, 0.523, 200), (0.8, 0.5, 1000)] {
        let scenario = Scenario { before, after, steady: 10_000, runs: simulated_runs(20) };
        let figures = scenario.measure("later turns alone", || in_groups(20, five, turn));
        assert!(figures.false_alarms <= BOUND && figures.median_delay < longest);
    }
}

#[test]
fn simulated_floods_of_one_session_user_or_text_raise_no_alarm() {
    const FLOODER: Option<u64> = Some(7);
    let floods = [
        ("session", Sample { session: FLOODER, ..Sample::default() }),
        ("user", Sample { user: FLOODER, ..Sample::default() }),
        ("text", Sample { text: Some(14), ..Sample::default() }),
    ];
    for (name, failure) in floods {
        for others_between in [0, 4, 9] {
            let runs = simulated_runs(10);
            let raises_an_alarm = |seed: &usize| {
                let mut run = Run::new(*seed, drawn_from(200, 1 << 60));
                run.false_alarms(0.99, 2000);
                (0..150).any(|_| {
                    run.add(failure).is_some() || run.false_alarms(0.99, others_between) > 0
                })
            };
            let alarms = (0..runs).filter(raises_an_alarm).count();
            println!("150 failures of one {name}, {others_between} between: {alarms} of {runs}");
            assert!(alarms * 10 <= runs);
        }
    }
}
