use std::collections::BTreeMap;

use jiff::SignedDuration;
use juror_core::{Cap, Period, Scope, Usd};

use super::*;
use crate::{
    model::Priority,
    store::{
        Author, Store,
        tests::{Scratch, on_both_stores},
    },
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

fn nanos(nanos: u64) -> Amount {
    Amount { usd: Usd::from_nanos(nanos), tokens: nanos, calls: 1 }
}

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

    async fn apply(&self, entries: &[Entry]) -> Vec<Answer> {
        let mut transaction = self.store.database.locked().await.unwrap();
        let answers =
            books::apply(&mut transaction, Some(self.now), self.member, entries).await.unwrap();
        transaction.commit().await.unwrap();
        answers
    }

    async fn hold(&self, id: i64, budgets: &[Budget], worst_case: u64) -> Fit {
        match self.apply(&[Entry::Hold { id, claim: claim(budgets, worst_case) }]).await.remove(0) {
            Ok(_) => Fit::Now,
            Err(NoRoom::Budget { fit, .. }) => fit,
            Err(stopped) => panic!("{stopped:?}"),
        }
    }

    /// Spent, presumed and held nano-dollars.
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
    let (ledger, daily) =
        (Clocked::at(&scratch, "2026-12-01T10:00:00Z").await, [budget("d", 100, Period::Day)]);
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
    let (mut ledger, all) =
        (Clocked::at(&scratch, "2026-12-01T10:00:00Z").await, [budget("a", 1000, Period::Total)]);
    let [content_hash, other] = ["lost", "other"].map(|it| juror_core::Hasher::new(it).finish());
    let hold = |id, hash, worst_case| Entry::Hold {
        id,
        claim: Claim { content_hash: Some(hash), ..claim(&all, worst_case) },
    };
    ledger
        .apply(&[hold(1, content_hash, 100), hold(2, other, 100), hold(3, content_hash, 7)])
        .await;
    (ledger.member, ledger.now) = (1, ledger.now + TIMEOUT * 2);
    assert!(ledger.apply(&[hold(4, content_hash, 100)]).await[0].as_ref().unwrap().was_lost_before);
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
    let (mut ledger, daily) =
        (Clocked::at(&scratch, "2026-12-01T10:00:00Z").await, [budget("d", 100, Period::Day)]);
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
    let (mut ledger, daily) =
        (Clocked::at(&scratch, "2026-12-01T23:59:59Z").await, [budget("d", 100, Period::Day)]);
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
    drop(store.ledger.hold(&claim(&total, 60)).await.unwrap().ok().unwrap());
    let mut begun = store.ledger.hold(&claim(&total, 70)).await.unwrap().ok().unwrap();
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
    assert_eq!(holds.iter().flatten().count(), 14);
}

async fn the_lowest_cap_binds_until_an_operator_overrides_it(scratch: Scratch) {
    let (ledger, other) =
        (Clocked::at(&scratch, "2026-12-01T10:00:00Z").await, scratch.open().await);
    let (own, controls) = ([budget("d", 100, Period::Day)], &ledger.store.controls);
    other.members.join(&[budget("d", 30, Period::Day)], &[], &BTreeMap::new()).await.unwrap();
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
    let (ledger, other) =
        (Clocked::at(&scratch, "2026-12-01T10:00:00Z").await, scratch.open().await);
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
    other.members.join(&theirs, &[], &BTreeMap::new()).await.unwrap();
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
    let throttled = Err(NoRoom::Throttled(Duration::from_secs(20)));
    assert_eq!(ledger.apply(&asks).await, [throttled, Ok(Granted::default())]);
    ledger.now += SignedDuration::from_secs(20);
    ledger.apply(&[throttle(1, 30)]).await;
    assert_eq!(ledger.hold(3, &daily, 1).await, Fit::Now);
}

/// Calls of two kinds draw on an hourly budget and a total one, while hours turn, processes die,
/// and settlements come late or twice.
async fn whatever_happens_the_bill_stays_within_the_ledger_and_that_within_the_cap(
    scratch: Scratch,
) {
    let mut ledger = Clocked::at(&scratch, "2026-12-01T10:00:00Z").await;
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let budgets = [
            budget(&format!("total-{seed}"), 3000, Period::Total),
            budget(&format!("hourly-{seed}"), 300, Period::Hour),
        ];
        let (mut bills, mut in_flight) = (BTreeMap::new(), Vec::new());
        for id in (0..120).map(|step| seed as i64 * 1000 + step) {
            let (binding, worst_case) = (&budgets[..random.usize(1..=2)], random.u64(1..100));
            if ledger.hold(id, binding, worst_case).await == Fit::Now {
                let cost = random.u64(..=worst_case);
                for (index, budget) in binding.iter().enumerate() {
                    *bills.entry((index, budget.per.window(ledger.now).start)).or_insert(0) += cost;
                }
                in_flight.push((id, cost));
            }
            let mut entries = Vec::new();
            while !in_flight.is_empty() && random.u8(..3) == 0 {
                let (id, cost) = in_flight.swap_remove(random.usize(..in_flight.len()));
                match random.u8(..4) {
                    0 => {} // The process died.
                    1 => entries.push(Entry::Settle {
                        id,
                        charge: Charge::Presumed,
                        new_block: None,
                    }),
                    2 => entries.extend([settle(id, cost), settle(id, cost)]),
                    _ => {
                        entries.push(settle(id, cost));
                        in_flight.push((id, cost));
                    }
                }
            }
            ledger.apply(&entries).await;
            let longest = if random.u8(..12) == 0 { 3000 } else { 10 };
            ledger.now += SignedDuration::from_secs(random.i64(0..longest));
            for (index, budget) in budgets.iter().enumerate() {
                let [spent, _, held] = ledger.status(budget).await;
                let bill = bills.get(&(index, budget.per.window(ledger.now).start)).unwrap_or(&0);
                let cap = budget.cap.usd.unwrap().nanos();
                assert!(*bill <= spent + held && spent + held <= cap, "seed {seed}, hold {id}");
            }
        }

        let end = ledger.now + TIMEOUT + GRACE;
        ledger.now = end;
        let [spent, _, held] = ledger.status(&budgets[0]).await;
        assert!(held == 0 && spent > 2800, "seed {seed}: {spent} spent, {held} held");
        for ((index, start), bill) in bills {
            ledger.now = start;
            let [spent, _, held] = ledger.status(&budgets[index]).await;
            let cap = budgets[index].cap.usd.unwrap().nanos();
            assert!(held == 0 && (bill..=cap).contains(&spent), "seed {seed}, from {start}");
        }
        ledger.now = end;
    }
}

async fn a_peek_presumes_overdue_holds_and_waits_for_no_lock(scratch: Scratch) {
    let (ledger, total) =
        (Clocked::at(&scratch, "2020-01-01T00:00:00Z").await, [budget("t", 100, Period::Total)]);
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
    let (store, mut total) = (scratch.open().await, budget("t", 100, Period::Total));
    total.cap.tokens = Some(100);
    let (ledger, total) = (&store.ledger, [total]);
    assert!(ledger.would_hold(&claim(&total, 101)).await.unwrap().is_err());
    assert!(ledger.would_hold(&claim(&total, 100)).await.unwrap().is_ok());
    let mut holds = Vec::new();
    for judge in ["j", "j", "other"] {
        let claim = Claim { judge: judge.into(), ..claim(&total, 30) };
        holds.push(ledger.hold(&claim).await.unwrap().unwrap());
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
