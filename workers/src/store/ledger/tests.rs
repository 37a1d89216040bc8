use jiff::SignedDuration;
use juror_core::{Cap, Period, Scope, Usd, WhenExhausted};

use super::*;
use crate::store::{Store, tests::scratch};

const TIMEOUT: Duration = Duration::from_secs(60);

fn budget(name: &str, nanos: u64, per: Period) -> Budget {
    let cap = Cap { usd: Some(Usd::from_nanos(nanos)), ..Cap::default() };
    let (when_exhausted, scope) = (WhenExhausted::Skip, Scope::default());
    Budget { name: name.to_owned(), cap, per, when_exhausted, scope }
}

fn nanos(nanos: u64) -> Amount {
    Amount { usd: Usd::from_nanos(nanos), tokens: nanos, calls: 1 }
}

fn claim(budgets: &[Budget], worst_case: u64) -> Claim {
    let worst_case = nanos(worst_case);
    Claim { judge: "j".into(), budgets: budgets.into(), worst_case, timeout: TIMEOUT }
}

fn settle(id: i64, charge: u64) -> Entry {
    Entry::Settle { id, charge: Charge::Known(nanos(charge)), halt: None }
}

/// The real ledger, on a clock that the test moves.
struct Clocked {
    _folder: tempfile::TempDir,
    store: Store,
    now: Timestamp,
}

impl Clocked {
    async fn at(now: &str) -> Self {
        let (_folder, store) = scratch().await;
        Self { _folder, store, now: now.parse().unwrap() }
    }

    async fn apply(&self, entries: &[Entry]) -> Vec<Result<(), NoRoom>> {
        let mut transaction = self.store.database.write().await.unwrap();
        let answers = books::apply(&mut transaction, self.now, entries).await.unwrap();
        transaction.commit().await.unwrap();
        answers
    }

    async fn hold(&self, id: i64, budgets: &[Budget], worst_case: u64) -> Fit {
        match self.apply(&[Entry::Hold { id, claim: claim(budgets, worst_case) }]).await.remove(0) {
            Ok(()) => Fit::Now,
            Err(NoRoom::Budget { fit, .. }) => fit,
            Err(halted) => panic!("{halted:?}"),
        }
    }

    /// Spent, presumed and held nano-dollars.
    async fn standing(&self, budget: &Budget) -> [u64; 3] {
        let mut transaction = self.store.database.write().await.unwrap();
        let mut books = Books::open(&mut transaction, self.now).await.unwrap();
        let Account { spent, presumed, held } = books.current(budget).await.unwrap();
        [spent.usd, presumed, held.usd].map(Usd::nanos)
    }
}

#[tokio::test]
async fn a_hold_settles_once() {
    let (ledger, daily) =
        (Clocked::at("2026-12-01T10:00:00Z").await, [budget("d", 100, Period::Day)]);
    assert_eq!(ledger.hold(1, &daily, 60).await, Fit::Now);
    assert_eq!(ledger.hold(2, &daily, 60).await, Fit::AfterSettling);
    ledger.apply(&[settle(1, 45), settle(1, 45)]).await;
    ledger.apply(&[settle(1, 45)]).await;
    assert_eq!(ledger.standing(&daily[0]).await, [45, 0, 0]);
    assert_eq!(ledger.hold(3, &daily, 60).await, Fit::NextWindow);
    assert_eq!(ledger.hold(4, &daily, 101).await, Fit::Never);
    assert_eq!(ledger.hold(5, &[budget("d", 105, Period::Day)], 60).await, Fit::Now);
}

#[tokio::test]
async fn a_claim_is_held_in_every_budget_or_in_none() {
    let ledger = Clocked::at("2026-12-01T10:00:00Z").await;
    let both = [budget("wide", 100, Period::Day), budget("narrow", 10, Period::Total)];
    assert_eq!(ledger.hold(1, &both, 10).await, Fit::Now);
    assert_eq!(ledger.hold(2, &both, 10).await, Fit::AfterSettling);
    for budget in &both {
        assert_eq!(ledger.standing(budget).await, [0, 0, 10]);
    }
}

#[tokio::test]
async fn an_expired_hold_is_presumed_spent_until_a_late_settlement_corrects_it() {
    let (mut ledger, daily) =
        (Clocked::at("2026-12-01T10:00:00Z").await, [budget("d", 100, Period::Day)]);
    ledger.hold(1, &daily, 60).await;
    ledger.now += TIMEOUT;
    assert_eq!(ledger.standing(&daily[0]).await, [0, 0, 60]);
    ledger.now += GRACE;
    assert_eq!(ledger.hold(2, &daily, 60).await, Fit::NextWindow);
    assert_eq!(ledger.standing(&daily[0]).await, [60, 60, 0]);
    ledger.apply(&[settle(1, 7)]).await;
    assert_eq!(ledger.standing(&daily[0]).await, [7, 0, 0]);
}

#[tokio::test]
async fn a_hold_is_charged_to_the_window_in_which_it_opened() {
    let (mut ledger, daily) =
        (Clocked::at("2026-12-01T23:59:59Z").await, [budget("d", 100, Period::Day)]);
    ledger.hold(1, &daily, 100).await;
    ledger.now += SignedDuration::from_secs(2);
    assert_eq!(ledger.hold(2, &daily, 100).await, Fit::Now);
    ledger.apply(&[settle(1, 90)]).await;
    assert_eq!(ledger.standing(&daily[0]).await, [0, 0, 100]);
    ledger.now -= SignedDuration::from_secs(2);
    assert_eq!(ledger.standing(&daily[0]).await, [90, 0, 0]);
}

#[tokio::test]
async fn a_hold_that_is_dropped_is_released_unless_its_call_began() {
    let (_folder, store) = scratch().await;
    let total = [budget("t", 100, Period::Total)];
    drop(store.ledger.hold(&claim(&total, 60)).await.unwrap().ok().unwrap());
    let mut begun = store.ledger.hold(&claim(&total, 70)).await.unwrap().ok().unwrap();
    begun.begin();
    drop(begun);
    store.ledger.flush().await;
    let account = store.ledger.standings(&total).await.unwrap()[0].account;
    assert_eq!((account.spent, account.held), (Amount::default(), nanos(70)));
}

#[tokio::test]
async fn whatever_happens_the_bill_stays_within_the_ledger_and_that_within_the_cap() {
    const CAP: u64 = 2000;
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut ledger = Clocked::at("2026-12-01T10:00:00Z").await;
        let total = [budget("t", CAP, Period::Total)];
        let (mut bill, mut in_flight) = (0, Vec::new());
        for id in 0..150 {
            let worst_case = random.u64(1..100);
            if ledger.hold(id, &total, worst_case).await == Fit::Now {
                let cost = random.u64(..=worst_case);
                bill += cost;
                in_flight.push((id, cost));
            }
            if !in_flight.is_empty() && random.bool() {
                let (id, cost) = in_flight.swap_remove(random.usize(..in_flight.len()));
                let entries = match random.u8(..4) {
                    0 => vec![], // The process died.
                    1 => vec![Entry::Settle { id, charge: Charge::Presumed, halt: None }],
                    _ => vec![settle(id, cost), settle(id, cost)],
                };
                ledger.apply(&entries).await;
            }
            ledger.now += SignedDuration::from_secs(random.i64(0..10));
            let [spent, _, held] = ledger.standing(&total[0]).await;
            assert!(bill <= spent + held && spent + held <= CAP, "seed {seed}, step {id}");
        }
        ledger.now += TIMEOUT + GRACE;
        let [spent, _, held] = ledger.standing(&total[0]).await;
        assert!(held == 0 && spent > CAP - 200, "seed {seed}: {spent} spent, {held} held");
    }
}
