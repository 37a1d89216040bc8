//! The recommendation, on worked cases and on simulated experiments.

use proptest::prelude::*;

use super::{Recommendation::*, *};
use crate::{
    Category,
    Role::*,
    Scale, Score,
    stats::{Draw, Observation, simulated_runs},
};

const FAILURE: Observation = Observation { score: None, ..Observation::scored(0.0) };
const NO_REPLY: Observation = Observation { is_no_reply: true, ..FAILURE };

fn empty(role: Role) -> Measure {
    Measure {
        name: "m".to_owned(),
        role,
        arms: [(); 2].map(|()| Traffic::new(Scale::BINARY)),
        is_partial: false,
        is_minor: false,
        by_labels: None,
        by_audits: None,
    }
}

/// Makes a binary measure. Each arm is given as its numbers of passes, of failures, and of copies
/// of `unscored`.
fn measure_with(unscored: Observation, role: Role, arms: [(usize, usize, usize); 2]) -> Measure {
    let arm = |(ones, zeros, missing)| {
        let [one, zero] = [1.0, 0.0].map(Observation::scored);
        let all = [vec![one; ones], vec![zero; zeros], vec![unscored; missing]];
        Traffic::of(Scale::BINARY, all.concat())
    };
    Measure { arms: arms.map(arm), ..empty(role) }
}

fn measure(role: Role, arms: [(usize, usize, usize); 2]) -> Measure {
    measure_with(FAILURE, role, arms)
}

fn recommendation(measures: &[Measure]) -> Recommendation {
    decide(measures, Options::default()).recommendation
}

const UP: [(usize, usize, usize); 2] = [(50, 50, 0), (80, 20, 0)];

#[test]
fn guardrails_outrank_goals_and_doubt_rules_shipping_out() {
    let down = [(80, 20, 0), (50, 50, 0)];
    let flat = [(50, 50, 0); 2];
    let steady = [(950, 50, 0); 2];
    let significant_at_one_look = [(50, 50, 0), (65, 35, 0)];
    let barely = [(50, 50, 0), (72, 28, 0)];
    for (measures, expected) in [
        (vec![(Goal, UP), (Guardrail, steady), (Info, down)], Ship),
        (vec![(Goal, UP), (Guardrail, flat)], Inconclusive),
        (vec![(Goal, UP), (Guardrail, [(20, 0, 0), (16, 4, 0)])], Inconclusive),
        (vec![(Goal, UP), (Guardrail, down)], Block),
        (vec![(Goal, UP), (Goal, down)], Inconclusive),
        (vec![(Goal, significant_at_one_look)], Inconclusive),
        (vec![(Goal, barely)], Ship),
        (vec![(Goal, barely), (Goal, flat)], Inconclusive),
        (vec![(Goal, UP), (Guardrail, [(50, 50, 0), (0, 0, 0)])], Inconclusive),
        (vec![(Goal, UP), (Guardrail, [(50, 50, 0), (50, 50, 30)])], Inconclusive),
        (vec![(Guardrail, UP), (Info, UP)], Inconclusive),
    ] {
        let measures: Vec<_> =
            measures.into_iter().map(|(role, arms)| measure(role, arms)).collect();
        let decision = decide(&measures, Options::default());
        assert_eq!(decision.recommendation, expected, "{:?}", decision.reasons);
    }
}

#[test]
fn unscored_samples_count_against_the_candidate() {
    let hidden_fall = [(400, 100, 0), (335, 30, 135)];
    assert_eq!(recommendation(&[measure(Goal, hidden_fall)]), Inconclusive);
    assert_eq!(recommendation(&[measure(Goal, UP), measure(Goal, hidden_fall)]), Inconclusive);

    let alike = [(8500, 0, 1500); 2];
    let decision = decide(&[measure(Goal, UP), measure(Guardrail, alike)], Options::default());
    assert_eq!((decision.recommendation, decision.more_samples), (Inconclusive, None));
    assert!(decision.reasons[0].contains("15.0% of the candidate's traffic has no score"));

    let a_few = [(1900, 80, 20); 2];
    assert_eq!(recommendation(&[measure(Goal, UP), measure(Guardrail, a_few)]), Ship);
}

#[test]
fn runs_with_no_reply_hide_nothing_and_a_rise_in_them_is_a_fall() {
    let with = |arms| recommendation(&[measure(Goal, UP), measure_with(NO_REPLY, Guardrail, arms)]);
    assert_eq!(with([(8500, 0, 1500); 2]), Ship);
    assert_eq!(with([(8500, 0, 1500), (10_000, 0, 0)]), Ship);
    assert_eq!(with([(6000, 1500, 2500), (8000, 2000, 0)]), Ship, "the candidate ends the crashes");
    assert_eq!(with([(7500, 0, 2500), (8000, 2000, 0)]), Block, "and its replies are worse");
    assert_eq!(with([(10_000, 0, 0), (8500, 0, 1500)]), Inconclusive);
}

#[test]
fn nothing_ships_against_the_labels() {
    for (by_labels, expected) in [
        ((-0.218, [-0.277, -0.154]), Inconclusive),
        ((-0.02, [-0.12, 0.08]), Inconclusive),
        ((0.1, [-0.1, 0.3]), Ship),
    ] {
        let goal = Measure { by_labels: Some(by_labels), ..measure(Goal, UP) };
        assert_eq!(recommendation(&[goal]), expected, "{by_labels:?}");
    }
}

#[test]
fn a_guardrail_does_not_hold_against_its_labels_or_behind_a_newer_judges_errors() {
    let steady = measure(Guardrail, [(950, 50, 0); 2]);
    let with = |other: Measure| recommendation(&[measure(Goal, UP), steady.clone(), other]);
    assert_eq!(
        with(Measure { by_labels: Some((-0.12, [-0.254, 0.01])), ..steady.clone() }),
        Inconclusive
    );
    assert_eq!(with(Measure { by_labels: Some((-0.06, [-0.3, 0.2])), ..steady.clone() }), Ship);
    let minor = |arms| Measure { is_minor: true, ..measure(Guardrail, arms) };
    assert_eq!(with(minor([(380, 20, 0), (190, 10, 200)])), Inconclusive);
    assert_eq!(with(minor([(5, 0, 0), (4, 0, 1)])), Ship);
}

#[test]
fn ranks_that_rise_while_the_mean_falls_are_no_gain() {
    let scale = Scale { category: Category::Ordinal, max: Score(5.0), ..Scale::BINARY };
    let arms = [vec![4.0; 100], [vec![5.0; 65], vec![1.0; 35]].concat()];
    let arms = arms.map(|scores| Traffic::of(scale, scores.into_iter().map(Observation::scored)));
    let decision = decide(&[Measure { arms, ..empty(Goal) }], Options::default());
    assert!(decision.findings[0].difference.is_significant_rise());
    assert_eq!(decision.recommendation, Inconclusive);
}

/// Generates both arms of a measure, in the form that `measure` takes.
fn any_arms() -> impl Strategy<Value = [(usize, usize, usize); 2]> {
    prop::array::uniform2((0..120_usize, 0..120_usize, prop_oneof![Just(0), 0..20_usize]))
}

proptest! {
    #![proptest_config(crate::seeded_cases(64))]

    #[test]
    fn a_rubric_that_is_only_watched_changes_no_recommendation(
        goal in any_arms(),
        guardrail in any_arms(),
        watched in any_arms(),
    ) {
        let measures = [measure(Goal, goal), measure(Guardrail, guardrail), measure(Info, watched)];
        prop_assert_eq!(recommendation(&measures), recommendation(&measures[..2]));
    }

    #[test]
    fn identical_arms_neither_ship_nor_block([arm, _] in any_arms()) {
        let measures = [measure(Goal, [arm; 2]), measure(Guardrail, [arm; 2])];
        prop_assert_eq!(recommendation(&measures), Inconclusive);
    }
}

/// Adds `chats` conversations to each arm. The `turns` of a conversation all pass or all fail, and
/// `rates` has each arm's chance of a pass.
fn serve(
    measure: &mut Measure,
    rates: [f64; 2],
    chats: usize,
    turns: usize,
    random: &mut fastrand::Rng,
) {
    for (arm, rate) in measure.arms.iter_mut().zip(rates) {
        for _ in 0..chats {
            let draw = Draw { cluster: (turns > 1).then(|| random.u64(..)), ..Draw::CERTAIN };
            let turn = Observation { draw, ..Observation::scored(f64::from(random.f64() < rate)) };
            (0..turns).for_each(|_| arm.add(turn));
        }
    }
}

/// Returns the share of simulated experiments that are told to ship at any of their looks. `look`
/// adds the traffic that arrives before each look.
fn share_shipped(
    runs: usize,
    looks: usize,
    mut look: impl FnMut(&mut [Measure; 2], &mut fastrand::Rng),
) -> f64 {
    let mut random = fastrand::Rng::with_seed(16);
    let mut run = || {
        let mut measures = [empty(Goal), empty(Guardrail)];
        (0..looks).any(|_| {
            look(&mut measures, &mut random);
            let used = if measures[1].arms[0].scores().n() > 0 { 2 } else { 1 };
            recommendation(&measures[..used]) == Ship
        })
    };
    (0..runs).filter(|_| run()).count() as f64 / runs as f64
}

#[test]
fn simulated_equal_variants_are_seldom_told_to_ship_over_a_hundred_looks() {
    for (rate, chats, turns) in [(0.7, 20, 1), (0.95, 20, 1), (0.7, 3, 6), (0.5, 1, 20)] {
        let shipped = share_shipped(simulated_runs(100), 100, |[goal, _], random| {
            serve(goal, [rate; 2], chats, turns, random);
        });
        println!("equal at {rate}, {chats} chats of {turns} turns a look: {shipped:.3} ship");
        assert!(shipped <= 0.05);
    }
}

#[test]
fn simulated_a_plain_rise_ships_unless_its_guardrail_falls_past_the_margin() {
    let shipped = |guardrail_rates, looks, chats| {
        share_shipped(simulated_runs(200), looks, |[goal, guardrail], random| {
            serve(goal, [0.7, 0.8], chats, 1, random);
            serve(guardrail, guardrail_rates, chats, 1, random);
        })
    };
    let at_one_look = shipped([0.95; 2], 1, 1000);
    let at_ten_looks = shipped([0.95; 2], 10, 100);
    let past_the_margin = shipped([0.95, 0.899], 20, 100);
    println!(
        "0.70 to 0.80 ships by 1,000 samples: {at_one_look:.3} at one look, {at_ten_looks:.3} at ten; \
         with the guardrail past its margin, {past_the_margin:.3} by 2,000"
    );
    assert!(at_one_look >= 0.9 && at_ten_looks >= 0.9 && past_the_margin <= 0.05);
}

#[test]
fn simulated_the_samples_that_an_open_question_asks_for_settle_it() {
    let open = [measure(Goal, [(50, 50, 0), (60, 40, 0)])];
    let more = decide(&open, Options::default()).more_samples.unwrap();
    let shipped = share_shipped(simulated_runs(200), 1, |[goal, _], random| {
        serve(goal, [0.5, 0.6], 100 + more as usize, 1, random);
    });
    println!("0.50 to 0.60 asks for {more} more than 100, and then {shipped:.3} ship");
    assert!((0.7..0.9).contains(&shipped));
}
