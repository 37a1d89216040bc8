//! How batches, customers and processes share a budget, tested on both stores.

use std::collections::BTreeMap;

use juror_core::{Hasher, Period, WhenExhausted};

use super::*;

on_both_stores!(
    batches_leave_a_fifth_of_a_shared_budget_to_ordinary_calls,
    holds_are_released_in_order_until_the_rest_fit_the_caps_in_force,
    a_verdict_that_another_process_is_asking_for_gets_no_second_hold,
    of_two_exhausted_budgets_the_one_that_skips_decides,
    a_split_budget_lists_its_values_with_the_caps_in_force,
    only_a_values_lasting_refusal_of_a_live_call_is_noted,
    a_status_shows_another_members_lower_cap,
    a_forgotten_value_keeps_its_spend_and_its_lower_cap,
    blocking_one_judge_leaves_anothers_block_in_force_for_the_same_group_of_entries,
);

/// A cap of 100 nano-dollars for each value of the tag `tenant`.
fn for_each_tenant() -> Budget {
    Budget { each: Some("tenant".to_owned()), ..budget("c", 100, Period::Total) }
}

impl Clocked {
    /// Starts at the present, for a test that also calls methods which read the store's own clock.
    async fn now(scratch: &Scratch) -> Self {
        Self::at(scratch, &Timestamp::now().to_string()).await
    }

    /// Makes a claim, and returns the budget that refused it with the reason, if one did.
    async fn refusal(&self, id: i64, claim: Claim) -> Option<(String, Fit)> {
        match self.apply(&[Entry::Hold { id, claim }]).await.remove(0) {
            Answer::Granted(_) => None,
            Answer::Refused(NoRoom::Budget { budget, fit, .. }) => Some((budget.name.clone(), fit)),
            Answer::Refused(stopped) => panic!("{stopped:?}"),
        }
    }

    async fn hold_in_batch(&self, id: i64, budgets: &[Budget], worst_case: u64) -> Fit {
        let claim = Claim { is_batched: true, ..claim(budgets, worst_case) };
        self.refusal(id, claim).await.map_or(Fit::Now, |(_, fit)| fit)
    }
}

async fn batches_leave_a_fifth_of_a_shared_budget_to_ordinary_calls(scratch: Scratch) {
    let ledger = Clocked::now(&scratch).await;
    let shared = [budget("shared", 100, Period::Total)];
    assert_eq!(ledger.hold_in_batch(1, &shared, 100).await, Fit::Now, "a lone hold may take all");
    ledger.apply(&[settle(1, 0)]).await;

    assert_eq!(ledger.hold_in_batch(2, &shared, 40).await, Fit::Now);
    assert_eq!(ledger.hold_in_batch(3, &shared, 41).await, Fit::AfterSettling);
    assert_eq!(ledger.hold_in_batch(4, &shared, 40).await, Fit::Now);
    assert_eq!(ledger.hold(5, &shared, 20).await, Fit::Now);

    let mut for_files = [budget("files", 100, Period::Total)];
    for_files[0].scope.lane = Some(Lane::Offline);
    for id in [6, 7] {
        assert_eq!(ledger.hold_in_batch(id, &for_files, 50).await, Fit::Now);
    }
}

async fn holds_are_released_in_order_until_the_rest_fit_the_caps_in_force(scratch: Scratch) {
    let ledger = Clocked::now(&scratch).await;
    let capped_at = |nanos| budget("all", nanos, Period::Total);
    for id in [11, 12, 13] {
        assert_eq!(ledger.hold(id, &[capped_at(100)], 30).await, Fit::Now);
    }
    let released_under = async |budgets: &[Budget]| {
        let claims = [13, 12, 11].map(|id| (id, claim(budgets, 30)));
        let mut locked = ledger.store.database.locked().await.unwrap();
        let released = ledger.store.ledger.past_their_caps_in(&mut locked, &claims).await;
        locked.commit().await.unwrap();
        released.unwrap()
    };
    assert_eq!(released_under(&[capped_at(90)]).await, [0; 0]);
    assert_eq!(released_under(&[capped_at(89)]).await, [13]);
    assert_eq!(released_under(&[capped_at(59)]).await, [13, 12]);

    // A budget that the holds are not in binds them only once a member of the fleet has it.
    let with_a_new_one = [capped_at(100), budget("new", 1000, Period::Total)];
    assert_eq!(released_under(&with_a_new_one).await, [0; 0]);
    let member = scratch.open().await;
    member.members.register(&with_a_new_one, &BTreeMap::new()).await.unwrap();
    assert_eq!(released_under(&with_a_new_one).await, [13, 12, 11]);
}

async fn a_verdict_that_another_process_is_asking_for_gets_no_second_hold(scratch: Scratch) {
    let all = [budget("all", 100, Period::Total)];
    let asking = Claim { content_hash: Some(Hasher::new("verdict").finish()), ..claim(&all, 10) };
    let first = scratch.open().await;
    first.members.register(&all, &BTreeMap::new()).await.unwrap();
    let _hold = granted(first.ledger.hold(&asking).await.unwrap()).unwrap();

    let second = scratch.open().await;
    let answer = second.ledger.hold(&asking).await.unwrap();
    assert!(matches!(answer, Answer::Refused(NoRoom::AskedElsewhere)));
}

async fn of_two_exhausted_budgets_the_one_that_skips_decides(scratch: Scratch) {
    let ledger = Clocked::now(&scratch).await;
    let skips = budget("skips", 10, Period::Total);
    let defers =
        Budget { when_exhausted: WhenExhausted::Defer, ..budget("defers", 10, Period::Total) };
    ledger.hold(1, &[skips.clone(), defers.clone()], 10).await;
    ledger.apply(&[settle(1, 10)]).await;
    for budgets in [[skips.clone(), defers.clone()], [defers, skips]] {
        let refusal = ledger.refusal(2, claim(&budgets, 1)).await;
        assert_eq!(refusal, Some(("skips".to_owned(), Fit::NextWindow)));
    }
}

async fn a_split_budget_lists_its_values_with_the_caps_in_force(scratch: Scratch) {
    let ledger = Clocked::now(&scratch).await;
    let split = [for_each_tenant()];
    for (name, nanos) in [("c", 80), ("c=bob", 5)] {
        ledger.store.controls.set_budget(name, Usd::from_nanos(nanos), &operator()).await.unwrap();
    }
    let [ann, bob] = ["ann", "bob"].map(|value| [split[0].for_value(value)]);
    assert_eq!(ledger.hold(1, &ann, 30).await, Fit::Now);
    assert_eq!(ledger.hold(2, &bob, 6).await, Fit::NextWindow);

    let statuses = ledger.store.ledger.peek_split(&split).await.unwrap();
    let [SplitStatus { each, values, .. }] = &statuses[..] else { panic!("there is one budget") };
    assert!(each.overridden);
    let cap_and_held = |status: &BudgetStatus| {
        (status.budget.cap.usd.unwrap().nanos(), status.account.held.usd.nanos())
    };
    assert_eq!(Vec::from_iter(values.iter().map(cap_and_held)), [(80, 30), (5, 0)]);
}

async fn a_status_shows_another_members_lower_cap(scratch: Scratch) {
    let member = scratch.open().await;
    member.members.register(&[budget("all", 30, Period::Total)], &BTreeMap::new()).await.unwrap();
    let statuses = scratch.open().await.ledger.peek(&[budget("all", 100, Period::Total)]).await;
    assert_eq!(statuses.unwrap()[0].budget.cap.usd, Some(Usd::from_nanos(30)));
}

async fn only_a_values_lasting_refusal_of_a_live_call_is_noted(scratch: Scratch) {
    let ledger = Clocked::now(&scratch).await;
    let of = |value| [for_each_tenant().for_value(value)];
    ledger.hold(1, &of("waits"), 100).await;
    for refused in [
        claim(&of("waits"), 1),
        claim(&of("exhausted"), 101),
        claim(&[budget("whole", 100, Period::Total)], 101),
        Claim { lane: Lane::Offline, ..claim(&of("file"), 101) },
        Claim { priority: Priority::Low, ..claim(&of("low"), 101) },
    ] {
        assert!(ledger.refusal(2, refused).await.is_some());
    }
    let noted = ledger.store.ledger.refused_values(10).await.unwrap();
    assert_eq!(noted, [("c=exhausted".to_owned(), nanos(101))]);
}

async fn a_forgotten_value_keeps_its_spend_and_its_lower_cap(scratch: Scratch) {
    let ledger = Clocked::now(&scratch).await;
    let Store { controls, .. } = &ledger.store;
    let split = [for_each_tenant()];
    let ann = [split[0].for_value("ann")];
    ledger.hold(1, &ann, 60).await;
    ledger.apply(&[settle(1, 60)]).await;
    controls.set_budget("c=ann", Usd::from_nanos(70), &operator()).await.unwrap();
    ledger.store.ledger.forget_value("tenant", &["ann".to_owned()], &split).await.unwrap();

    let (refusing, fit) = ledger.refusal(2, claim(&ann, 11)).await.unwrap();
    assert!(refusing.starts_with("c=(forgotten "), "{refusing}");
    assert_eq!(fit, Fit::NextWindow);
    assert_eq!(ledger.hold(3, &ann, 10).await, Fit::Now);

    // A cap that an operator sets afterwards takes the place of the old one.
    controls.set_budget("c=ann", Usd::from_nanos(90), &operator()).await.unwrap();
    assert_eq!(ledger.hold(4, &ann, 20).await, Fit::Now);
    assert_eq!(ledger.hold(5, &ann, 1).await, Fit::AfterSettling);
}

async fn blocking_one_judge_leaves_anothers_block_in_force_for_the_same_group_of_entries(
    scratch: Scratch,
) {
    let ledger = Clocked::now(&scratch).await;
    let all = [budget("all", 100, Period::Total)];
    let throttle = |id, judge: &str| Entry::Settle {
        id,
        charge: Charge::Known(Amount::default()),
        new_block: Some((judge.into(), NewBlock::Throttle(TIMEOUT))),
    };
    for id in [1, 2] {
        ledger.hold(id, &all, 1).await;
    }
    let entries = [throttle(1, "j"), throttle(2, "other"), Entry::Enquire(claim(&all, 1))];
    assert_eq!(ledger.apply(&entries).await[2], Answer::Refused(NoRoom::Throttled(TIMEOUT)));
}
