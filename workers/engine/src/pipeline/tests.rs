//! The call path in one process: a real store and admission, and a scripted judge.

use juror_base::model::{Origin, Priority};
use juror_core::{JobIds, Lane, Usd};
use juror_store::Store;
use juror_tests::{Call, Project, Reply, ScriptedJudge, budget, jobs};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{step_error::Failure, *};
use crate::judge;

const FILE: Origin = Origin::File { priority: Priority::Normal, afresh: None };

/// A pipeline with one judge, a budget of $1, and a store of its own.
pub(crate) struct Rig {
    judge: ScriptedJudge,
    pub(crate) pipeline: Pipeline,
    store: Store,
    config: Config,
    stop: CancellationToken,
    _project: Project,
}

impl Rig {
    /// `limits` is TOML that is added to the budget's table, and `script` gives the judge's
    /// replies.
    pub(crate) async fn new(origin: Origin, limits: &str, script: fn(&Call) -> Reply) -> Self {
        let judge = ScriptedJudge::start(script).await;
        let project = Project::with_config(&format!("{}{}{limits}", judge.config(), budget(1.0)));
        let config = Config::load(Some(&project.path().join("juror.toml"))).unwrap();
        let store = Store::open(&config.store).await.unwrap();
        let metrics = Metrics::new(&config);
        let judges = judge::all(&config).unwrap();
        let stop = CancellationToken::new();
        let admission = Admission::new(&config, judges, &store, metrics.clone(), stop.clone());
        let catalog = Catalog::of_files(&config.rubrics, None).unwrap().0.with_store(Some(&store));
        let pipeline =
            Pipeline::new(&config, origin, catalog, admission, store.records.clone(), metrics);
        Self { judge, pipeline, store, config, stop, _project: project }
    }

    async fn score_as(&self, number: usize, state: &mut JobState) -> Outcome {
        let job = jobs(number..number + 1).remove(0);
        let job = Job::decode(job.as_bytes(), &mut JobIds::default()).unwrap();
        self.pipeline.score(&job, "", state).await
    }

    async fn score(&self, number: usize) -> Outcome {
        self.score_as(number, &mut JobState::start()).await
    }

    /// The nano-dollars that the budget counts as spent, as presumed spent, and as held.
    async fn ledger(&self) -> [u64; 3] {
        let account = self.store.ledger.statuses(&self.config.budgets).await.unwrap()[0].account;
        [account.spent.usd, account.presumed, account.held.usd].map(Usd::nanos)
    }
}

/// Describes an outcome as, for example, `scored after 1 repeat`, where 1 is its attempts.
fn short(outcome: &Outcome) -> String {
    let Outcome::Ended { result, dead, is_repeat, .. } = outcome else {
        return "snooze".to_owned();
    };
    let end = result.cause.as_ref().map_or("scored", |cause| cause.kind.as_str());
    let marks =
        [(*dead, " dead"), (*is_repeat, " repeat")].map(|(is, mark)| if is { mark } else { "" });
    format!("{end} after {}{}", result.attempts, marks.concat())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redelivery_is_free_and_a_test_stores_no_result() {
    for (origin, again, is_stored) in [
        (Origin::Queue, "scored after 1 repeat", true),
        (FILE, "scored after 0 repeat", true),
        (Origin::Test { afresh: None }, "scored after 0", false),
    ] {
        let rig = Rig::new(origin, "", |call| call.verdict(1)).await;
        let Outcome::Ended { result, .. } = rig.score(0).await else { panic!("{origin:?}") };
        assert_eq!(short(&rig.score(0).await), again);
        assert_eq!(rig.store.records.result((&*result).into()).await.unwrap().is_some(), is_stored);
        assert_eq!((rig.judge.calls(), rig.ledger().await), (1, [rig.judge.bill_nanos(), 0, 0]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_bad_reply_is_charged_to_its_job_and_only_a_live_one_becomes_a_dead_letter() {
    for (origin, end) in
        [(Origin::Queue, "invalid_verdict after 3 dead"), (FILE, "invalid_verdict after 3")]
    {
        let rig = Rig::new(origin, "", |call| call.says("Maybe.")).await;
        let mut state = JobState::start();
        assert_eq!(short(&rig.score_as(0, &mut state).await), end);
        assert_eq!([state.cost_usd.nanos(), rig.ledger().await[0]], [rig.judge.bill_nanos(); 2]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn attempts_outlast_deliveries_and_a_server_error_is_presumed_spent() {
    let rig = Rig::new(Origin::Queue, "", |_| Reply::raw(500, "")).await;
    let (mut state, mut ends) = (JobState::start(), Vec::new());
    for _ in 0..5 {
        ends.push(short(&rig.score_as(0, &mut state).await));
    }
    assert_eq!(ends, ["snooze", "snooze", "snooze", "snooze", "judge_unavailable after 5 dead"]);
    let cost = state.cost_usd.nanos();
    assert!(cost > 0 && rig.ledger().await == [cost, cost, 0]);
}

#[test]
fn a_job_that_only_waited_on_anothers_last_attempt_comes_again() {
    let exhausted = Failure::new(CauseKind::JudgeUnavailable.because(""), true);
    let [own, shared] = [StepError::RetriesExhausted, StepError::Final]
        .map(|end| end(exhausted.clone()).second_hand());
    assert!(matches!((own, shared), (StepError::Snooze { .. }, StepError::Final(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn work_of_low_priority_leaves_the_last_fifth_of_a_budget() {
    let low = Origin::File { priority: Priority::Low, afresh: None };
    for (origin, in_shadow, calls) in
        [(Origin::Queue, false, 5), (Origin::Queue, true, 4), (FILE, false, 5), (low, false, 4)]
    {
        let (rig, mut last) = (Rig::new(origin, "calls = 5", |call| call.verdict(1)).await, None);
        for number in 0..6 {
            last =
                Some(rig.score_as(number, &mut JobState { in_shadow, ..JobState::start() }).await);
        }
        assert_eq!(
            (rig.judge.calls(), &*short(&last.unwrap())),
            (calls, "budget_exhausted after 0")
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_key_pauses_the_judge_for_the_lane_that_met_it() {
    let script =
        |call: &Call| if call.job() == 0 { Reply::error(401, json!({})) } else { call.verdict(1) };
    let rig = Rig::new(Origin::Queue, "", script).await;
    let mut shadow = JobState { in_shadow: true, ..JobState::start() };
    assert_eq!(
        (short(&rig.score_as(0, &mut shadow).await), shadow.attempts),
        ("snooze".to_owned(), 0)
    );
    assert_eq!(short(&rig.score(1).await), "scored after 1");
    assert_eq!((short(&rig.score(0).await), rig.judge.calls()), ("snooze".to_owned(), 3));
    assert_eq!(rig.ledger().await, [rig.judge.bill_nanos(), 0, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rejection_ends_its_job_only_if_the_probe_is_accepted() {
    let picky = |call: &Call| {
        if call.is_probe() { call.verdict(1) } else { Reply::error(400, json!({"message": "No."})) }
    };
    let (rig, mut state) = (Rig::new(Origin::Queue, "", picky).await, JobState::start());
    assert_eq!(short(&rig.score_as(0, &mut state).await), "judge_rejected after 1");
    assert_eq!((rig.judge.calls(), state.cost_usd.nanos()), (2, rig.judge.bill_nanos()));
    assert_eq!(state.usage.output_tokens, 20);

    let rig = Rig::new(Origin::Queue, "", |_| Reply::error(400, json!({"message": "No."}))).await;
    assert_eq!((short(&rig.score(0).await), rig.judge.calls()), ("snooze".to_owned(), 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_429_or_a_call_past_its_hold_keeps_the_next_job_from_the_judge() {
    let scripts: [fn(&Call) -> Reply; 2] = [
        |_| Reply::raw(429, "").header("retry-after", "600"),
        |call| call.says_using(r#"{"score": 1, "reason": ""}"#, 100, 100_000),
    ];
    for script in scripts {
        let rig = Rig::new(Origin::Queue, "", script).await;
        rig.score(0).await;
        assert_eq!((short(&rig.score(1).await), rig.judge.calls()), ("snooze".to_owned(), 1));
        assert_eq!(rig.ledger().await, [rig.judge.bill_nanos(), 0, 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_gate_starts_no_call() {
    let rig = Rig::new(FILE, "", |call| call.verdict(1)).await;
    rig.stop.cancel();
    assert_eq!((short(&rig.score(0).await), rig.judge.calls()), ("snooze".to_owned(), 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retried_job_keeps_the_lane_of_the_result_that_it_replaces() {
    let rig = Rig::new(FILE, "lane = 'offline'", |call| call.verdict(1)).await;
    let mut state = JobState { replaces_in: Some(Lane::Live), ..JobState::start() };
    let Outcome::Ended { result, .. } = rig.score_as(0, &mut state).await else { panic!() };
    assert_eq!((result.lane, rig.ledger().await[0]), (Lane::Live, rig.judge.bill_nanos()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stated_cost_without_usage_is_charged_if_it_is_more_than_the_hold() {
    let stating = |call: &Call| {
        let cost = if call.job() == 0 { 1e-9 } else { 0.5 };
        call.verdict(1).edit(|body| body["usage"] = json!({"cost": cost}))
    };
    let rig = Rig::new(FILE, "", stating).await;
    rig.score(0).await;
    let [hold, presumed, _] = rig.ledger().await;
    assert!(hold > 1 && presumed == hold);
    rig.score(1).await;
    assert_eq!(rig.ledger().await, [hold + 500_000_000, hold, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dearer_tier_halts_the_judge_and_names_the_setting() {
    let dear = |call: &Call| call.verdict(1).edit(|body| body["service_tier"] = "priority".into());
    let rig = Rig::new(FILE, "", dear).await;
    rig.score(0).await;
    assert!(rig.store.controls.blocks().await.unwrap()[0].reason.contains("`service_tier`"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_that_blames_its_sample_needs_no_probe_once_the_judge_has_taken_another() {
    let script = |call: &Call| match call.number {
        1 => Reply::error(400, json!({"code": "context_length_exceeded"})),
        _ => call.verdict(1),
    };
    let rig = Rig::new(Origin::Queue, "", script).await;
    rig.score(0).await;
    assert_eq!((&*short(&rig.score(1).await), rig.judge.calls()), ("judge_rejected after 1", 2));
}
