//! The ledger's rules, tested on both stores.

mod model;
mod sharing;

use std::collections::BTreeMap;

use jiff::SignedDuration;
use juror_base::model::Priority;
use juror_core::{Cap, Period, Scope, Usd};

use super::*;
use crate::{
    Author, Store,
    tests::{Scratch, on_both_stores},
};

const TIMEOUT: Duration = Duration::from_secs(60);

on_both_stores!(
    a_hold_settles_once,
    a_lost_calls_hold_is_lowered_once_whether_or_not_it_has_expired,
    a_peek_presumes_overdue_holds_and_waits_for_no_lock,
    an_enquiry_holds_nothing_and_a_settlement_can_block_its_judge,
    a_claim_is_held_in_every_budget_or_in_none,
    an_expired_hold_is_presumed_spent_until_a_late_settlement_corrects_it,
    a_hold_is_charged_to_the_window_in_which_it_opened,
    a_hold_that_is_dropped_is_released_unless_its_call_began,
    processes_that_first_use_a_budget_at_once_share_its_cap,
    the_lowest_cap_binds_until_an_operator_overrides_it,
    a_members_budget_binds_a_process_that_lacks_it,
    a_429_stops_its_judge_for_the_longest_wait_and_once,
    whatever_happens_the_bill_stays_within_the_ledger_and_that_within_the_cap,
);

fn budget(name: &str, nanos: u64, per: Period) -> Budget {
    Budget::new(name, Cap { usd: Some(Usd::from_nanos(nanos)), ..Cap::default() }, per)
}

fn operator() -> Author {
    Author { actor: "operator".to_owned(), reason: None }
}

/// One call that takes this many nano-dollars, and as many tokens.
fn nanos(nanos: u64) -> Amount {
    Amount { usd: Usd::from_nanos(nanos), tokens: nanos, calls: 1 }
}

/// A live claim on the judge `j`. The version varies, so that holds land on several lines.
fn claim(budgets: &[Budget], worst_case: u64) -> Claim {
    let version = 1 + worst_case as u32 % 3;
    Claim {
        tags: Default::default(),
        priority: Priority::Normal,
        judge: "j".into(),
        lane: Lane::Live,
        line: CostKey { rubric: "r".to_owned(), version, model: "m".to_owned() }.into(),
        budgets: budgets.into(),
        worst_case: nanos(worst_case),
        timeout: TIMEOUT,
        is_batched: false,
        content_hash: None,
    }
}

fn granted<T>(answer: Answer<T>) -> Option<T> {
    answer.granted_or(drop).ok()
}

fn settle(id: i64, charge: u64) -> Entry {
    Entry::Settle { id, charge: Charge::Known(nanos(charge)), new_block: None }
}

/// The real ledger, on a clock that the test moves.
struct Clocked {
    store: Store,
    now: Timestamp,
    member: i64,
}

impl Clocked {
    async fn at(scratch: &Scratch, now: &str) -> Self {
        Self { store: scratch.open().await, now: now.parse().unwrap(), member: 0 }
    }

    async fn apply(&self, entries: &[Entry]) -> Vec<Answer<Granted>> {
        let mut transaction = self.store.database.locked().await.unwrap();
        let answers = books::apply(
            &mut transaction,
            Some(self.now),
            self.member,
            &Redactor::default(),
            entries,
        )
        .await
        .unwrap();
        transaction.commit().await.unwrap();
        answers
    }

    /// Claims a hold, and returns how it fitted. Only `Fit::Now` means that it was granted.
    async fn hold(&self, id: i64, budgets: &[Budget], worst_case: u64) -> Fit {
        match self.apply(&[Entry::Hold { id, claim: claim(budgets, worst_case) }]).await.remove(0) {
            Answer::Granted(_) => Fit::Now,
            Answer::Refused(NoRoom::Budget { fit, .. }) => fit,
            Answer::Refused(stopped) => panic!("{stopped:?}"),
        }
    }

    /// The spent, presumed and held nano-dollars of the budget's current window.
    async fn status(&self, budget: &Budget) -> [u64; 3] {
        let mut transaction = self.store.database.locked().await.unwrap();
        let statuses = books::statuses(
            &mut transaction,
            self.now,
            self.now - Duration::from_secs(15),
            std::slice::from_ref(budget),
        );
        let Account { spent, presumed, held } = statuses.await.unwrap()[0].account;
        transaction.commit().await.unwrap();
        [spent.usd, presumed, held.usd].map(Usd::nanos)
    }
}

async fn a_hold_settles_once(scratch: Scratch) {
    let ledger = Clocked::at(&scratch, "2026-12-01T10:00:00Z").await;
    let daily = [budget("d", 100, Period::Day)];
    assert_eq!(ledger.hold(1, &daily, 60).await, Fit::Now);
    assert_eq!(ledger.hold(2, &daily, 60).await, Fit::AfterSettling);
    ledger.apply(&[settle(1, 45), settle(1, 45)]).await;
    ledger.apply(&[settle(1, 45)]).await;
    assert_eq!(ledger.status(&daily[0]).await, [45, 0, 0]);
    assert_eq!(ledger.hold(3, &daily, 60).await, Fit::NextWindow);
    assert_eq!(ledger.hold(4, &daily, 101).await, Fit::Never);
    assert_eq!(ledger.hold(5, &[budget("d", 105, Period::Day)], 60).await, Fit::Now);
}

async fn a_lost_calls_hold_is_lowered_once_whether_or_not_it_has_expired(scratch: Scratch) {
    let mut ledger = Clocked::at(&scratch, "2026-12-01T10:00:00Z").await;
    let all = [budget("a", 1000, Period::Total)];
    let [content_hash, other] = ["lost", "other"].map(|it| juror_core::Hasher::new(it).finish());
    let hold = |id, hash, worst_case| Entry::Hold {
        id,
        claim: Claim { content_hash: Some(hash), ..claim(&all, worst_case) },
    };
    ledger
        .apply(&[hold(1, content_hash, 100), hold(2, other, 100), hold(3, content_hash, 7)])
        .await;
    (ledger.member, ledger.now) = (1, ledger.now + TIMEOUT * 2);
    let answer = ledger.apply(&[hold(4, content_hash, 100)]).await.remove(0);
    assert!(granted(answer).unwrap().was_lost_before);
    ledger.member = 2;
    ledger.apply(&[hold(5, content_hash, 100)]).await;
    assert_eq!(ledger.status(&all[0]).await, [207, 207, 200]);

    let lower = [Entry::Lower { content_hash, from: nanos(100), to: nanos(30) }];
    for _ in 0..2 {
        ledger.apply(&lower).await;
        assert_eq!(ledger.status(&all[0]).await, [137, 137, 130]);
    }
    ledger.apply(&[settle(5, 20), settle(1, 20)]).await;
    ledger.now += TIMEOUT * 2;
    assert_eq!(ledger.status(&all[0]).await, [177, 137, 0]);
}

async fn a_claim_is_held_in_every_budget_or_in_none(scratch: Scratch) {
    let ledger = Clocked::at(&scratch, "2026-12-01T10:00:00Z").await;
    let both = [budget("wide", 100, Period::Day), budget("narrow", 10, Period::Total)];
    assert_eq!(ledger.hold(1, &both, 10).await, Fit::Now);
    assert_eq!(ledger.hold(2, &both, 10).await, Fit::AfterSettling);
    for budget in &both {
        assert_eq!(ledger.status(budget).await, [0, 0, 10]);
    }
}

async fn an_expired_hold_is_presumed_spent_until_a_late_settlement_corrects_it(scratch: Scratch) {
    let mut ledger = Clocked::at(&scratch, "2026-12-01T10:00:00Z").await;
    let daily = [budget("d", 100, Period::Day)];
    ledger.hold(1, &daily, 60).await;
    ledger.now += TIMEOUT;
    assert_eq!(ledger.status(&daily[0]).await, [0, 0, 60]);
    ledger.now += GRACE;
    assert_eq!(ledger.hold(2, &daily, 60).await, Fit::NextWindow);
    assert_eq!(ledger.status(&daily[0]).await, [60, 60, 0]);
    ledger.apply(&[settle(1, 7)]).await;
    assert_eq!(ledger.status(&daily[0]).await, [7, 0, 0]);
}

async fn a_hold_is_charged_to_the_window_in_which_it_opened(scratch: Scratch) {
    let mut ledger = Clocked::at(&scratch, "2026-12-01T23:59:59Z").await;
    let daily = [budget("d", 100, Period::Day)];
    ledger.hold(1, &daily, 100).await;
    ledger.now += SignedDuration::from_secs(2);
    assert_eq!(ledger.hold(2, &daily, 100).await, Fit::Now);
    ledger.apply(&[settle(1, 90)]).await;
    assert_eq!(ledger.status(&daily[0]).await, [0, 0, 100]);
    ledger.now -= SignedDuration::from_secs(2);
    assert_eq!(ledger.status(&daily[0]).await, [90, 0, 0]);
}

async fn a_hold_that_is_dropped_is_released_unless_its_call_began(scratch: Scratch) {
    let store = scratch.open().await;
    let total = [budget("t", 100, Period::Total)];
    drop(granted(store.ledger.hold(&claim(&total, 60)).await.unwrap()).unwrap());
    let mut begun = granted(store.ledger.hold(&claim(&total, 70)).await.unwrap()).unwrap();
    begun.begin();
    drop(begun);
    store.ledger.flush().await;
    let account = store.ledger.statuses(&total).await.unwrap()[0].account;
    assert_eq!((account.spent, account.held), (Amount::default(), nanos(70)));
}

async fn processes_that_first_use_a_budget_at_once_share_its_cap(scratch: Scratch) {
    let total = [budget("t", 100, Period::Total)];
    let stores = futures_util::future::join_all((0..6).map(|_| scratch.open())).await;
    let claim = claim(&total, 7);
    let holds = stores.iter().cycle().take(60).map(|store| store.ledger.hold(&claim));
    let holds = futures_util::future::try_join_all(holds).await.unwrap();
    assert_eq!(holds.iter().filter(|answer| matches!(answer, Answer::Granted(_))).count(), 14);
}

async fn the_lowest_cap_binds_until_an_operator_overrides_it(scratch: Scratch) {
    let ledger = Clocked::at(&scratch, "2026-12-01T10:00:00Z").await;
    let other = scratch.open().await;
    let own = [budget("d", 100, Period::Day)];
    let controls = &ledger.store.controls;
    other.members.register(&[budget("d", 30, Period::Day)], &BTreeMap::new()).await.unwrap();
    assert_eq!(ledger.hold(1, &own, 30).await, Fit::Now);
    assert_eq!(ledger.hold(2, &own, 1).await, Fit::AfterSettling);
    assert_eq!(ledger.hold(3, &own, 31).await, Fit::NextWindow, "the other may leave");

    controls.set_budget("d", Usd::from_nanos(200), &operator()).await.unwrap();
    assert_eq!(ledger.hold(4, &own, 170).await, Fit::Now);
    ledger.apply(&[settle(4, 0)]).await;
    controls.set_budget("d", Usd::ZERO, &operator()).await.unwrap();
    assert_eq!(ledger.hold(5, &own, 1).await, Fit::NextWindow);

    assert!(controls.unset_budget("d", &operator()).await.unwrap());
    assert_eq!(ledger.hold(6, &own, 1).await, Fit::AfterSettling);
    other.close().await;
    assert_eq!(ledger.hold(7, &own, 70).await, Fit::Now);
}

async fn a_members_budget_binds_a_process_that_lacks_it(scratch: Scratch) {
    let ledger = Clocked::at(&scratch, "2026-12-01T10:00:00Z").await;
    let other = scratch.open().await;
    let scoped = |name, nanos, rubric: &str, judge: &str, lane| {
        let scope =
            Scope { rubric: Some(rubric.into()), judge: Some(judge.into()), lane: Some(lane) };
        Budget { scope, ..budget(name, nanos, Period::Hour) }
    };
    let theirs = [
        scoped("covers", 10, "r", "j", Lane::Live),
        scoped("rubric", 0, "other", "j", Lane::Live),
        scoped("judge", 0, "r", "other", Lane::Live),
        scoped("lane", 0, "r", "j", Lane::Offline),
    ];
    other.members.register(&theirs, &BTreeMap::new()).await.unwrap();
    let own = [budget("d", 100, Period::Day)];
    assert_eq!(ledger.hold(1, &own, 10).await, Fit::Now);
    assert_eq!(ledger.hold(2, &own, 1).await, Fit::AfterSettling);
    assert_eq!(ledger.status(&theirs[0]).await, [0, 0, 10]);
}

async fn a_429_stops_its_judge_for_the_longest_wait_and_once(scratch: Scratch) {
    let mut ledger = Clocked::at(&scratch, "2026-12-01T10:00:00Z").await;
    let daily = [budget("d", 100, Period::Day)];
    let throttle = |id, seconds| {
        let new_block = Some(("j".into(), NewBlock::Throttle(Duration::from_secs(seconds))));
        Entry::Settle { id, charge: Charge::Known(Amount::default()), new_block }
    };
    for id in [1, 2] {
        ledger.hold(id, &daily, 1).await;
    }
    let asks = ["j", "other"]
        .map(|judge| Entry::Enquire(Claim { judge: judge.into(), ..claim(&daily, 1) }));
    ledger.apply(&[throttle(1, 30), throttle(2, 5)]).await;
    ledger.now += SignedDuration::from_secs(10);
    let throttled = Answer::Refused(NoRoom::Throttled(Duration::from_secs(20)));
    assert_eq!(ledger.apply(&asks).await, [throttled, Answer::Granted(Granted::default())]);
    ledger.now += SignedDuration::from_secs(20);
    ledger.apply(&[throttle(1, 30)]).await;
    assert_eq!(ledger.hold(3, &daily, 1).await, Fit::Now);
}

/// Calls of two kinds draw on an hourly budget and a total one, while hours pass, processes die,
/// and settlements come late or twice.
async fn whatever_happens_the_bill_stays_within_the_ledger_and_that_within_the_cap(
    scratch: Scratch,
) {
    model::check(scratch.open().await).await;
}

async fn a_peek_presumes_overdue_holds_and_waits_for_no_lock(scratch: Scratch) {
    let ledger = Clocked::at(&scratch, "2020-01-01T00:00:00Z").await;
    let total = [budget("t", 100, Period::Total)];
    assert_eq!(ledger.hold(1, &total, 60).await, Fit::Now);
    let reader = scratch.open().await;
    let locked = ledger.store.database.locked().await.unwrap();
    let account = reader.ledger.peek(&total).await.unwrap()[0].account;
    assert_eq!(
        [account.spent.usd, account.presumed, account.held.usd].map(Usd::nanos),
        [60, 60, 0]
    );
    locked.commit().await.unwrap();
    assert_eq!(ledger.status(&total[0]).await, [0, 0, 60], "it wrote nothing");
}

async fn an_enquiry_holds_nothing_and_a_settlement_can_block_its_judge(scratch: Scratch) {
    let store = scratch.open().await;
    let mut total = budget("t", 100, Period::Total);
    total.cap.tokens = Some(100);
    let ledger = &store.ledger;
    let total = [total];
    assert!(granted(ledger.would_hold(&claim(&total, 101)).await.unwrap()).is_none());
    assert!(granted(ledger.would_hold(&claim(&total, 100)).await.unwrap()).is_some());
    let mut holds = Vec::new();
    for judge in ["j", "j", "other"] {
        let claim = Claim { judge: judge.into(), ..claim(&total, 30) };
        holds.push(granted(ledger.hold(&claim).await.unwrap()).unwrap());
    }
    let halt = || NewBlock::Halt("too dear".to_owned());
    for (hold, block) in holds.into_iter().zip([NewBlock::Throttle(TIMEOUT), halt(), halt()]) {
        assert!(hold.caps_tokens());
        hold.settle(Charge::Known(nanos(5)), Some(block)).await.unwrap();
    }
    let mut blocks: Vec<_> =
        store.controls.blocks().await.unwrap().into_iter().map(|it| (it.judge, it.kind)).collect();
    blocks.sort();
    let wanted = [("j", BlockKind::Halt), ("j", BlockKind::Throttle), ("other", BlockKind::Halt)];
    assert_eq!(blocks, wanted.map(|(judge, kind)| (judge.to_owned(), kind)));
    assert_eq!(ledger.peek(&total).await.unwrap()[0].account.spent.usd.nanos(), 15);
}
