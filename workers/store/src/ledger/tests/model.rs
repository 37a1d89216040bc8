//! Runs random histories of calls through the real ledger and through a model of it.
//!
//! The model keeps a list of calls and no sums, so it shares no bookkeeping with the ledger. The two
//! must agree on every answer and every balance. A call that is never settled stands for a process
//! that died.

use std::cell::Cell;

use proptest::{
    collection::vec,
    prelude::{BoxedStrategy, Just, Strategy, any, prop_oneof},
    test_runner::{Config, RngSeed, TestRunner},
};
use proptest_state_machine::ReferenceStateMachine;

use super::*;

const CASES: u32 = 6;
const STEPS: usize = 300;
const TOTAL_CAP: u64 = 3000;
const HOURLY_CAP: u64 = 300;
/// A history that spends more than this has brought the total budget to its cap.
const NEARLY_SPENT: u64 = 2800;
/// The ledger forgets an expired hold after a day, so no settlement comes later than this.
const LATEST_SETTLEMENT: Duration = Duration::from_secs(23 * 3600);

#[derive(Clone, Debug)]
enum Step {
    /// A call asks for a hold, and costs `cost` if it is granted. The total budget counts every
    /// call, and the hourly budget only those with `is_hourly`.
    Hold {
        worst_case: u64,
        cost: u64,
        is_hourly: bool,
    },
    /// Settlements reach the ledger in one transaction. They may be late, or repeated.
    Settle(Vec<Settlement>),
    Wait {
        seconds: u64,
    },
}

#[derive(Clone, Debug)]
struct Settlement {
    /// Which call is settled, counting back from the latest, so that any step can be shrunk away.
    calls_ago: usize,
    is_presumed: bool,
}

/// A call that was granted a hold.
#[derive(Clone, Debug)]
struct Call {
    began: Timestamp,
    worst_case: u64,
    cost: u64,
    is_hourly: bool,
    /// The first settlement, which is the only one that counts.
    settlement: Option<Settlement>,
}

#[derive(Clone, Debug)]
struct Model {
    now: Timestamp,
    calls: Vec<Call>,
}

impl Model {
    /// The calls that the budget with this period counts in its window at `time`.
    fn calls_in(&self, per: Period, time: Timestamp) -> impl Iterator<Item = &Call> {
        self.calls.iter().filter(move |call| {
            (call.is_hourly || per == Period::Total) && per.window(call.began) == per.window(time)
        })
    }

    /// The spent, presumed and held nano-dollars that the ledger should show for that window.
    fn balance(&self, per: Period, time: Timestamp) -> [u64; 3] {
        self.calls_in(per, time).fold([0; 3], |[spent, presumed, held], call| {
            let is_open = self.now < call.began + TIMEOUT + GRACE;
            match &call.settlement {
                None if is_open => [spent, presumed, held + call.worst_case],
                Some(settlement) if !settlement.is_presumed => [spent + call.cost, presumed, held],
                _ => [spent + call.worst_case, presumed + call.worst_case, held],
            }
        })
    }

    /// The answer that the ledger should give to a claim now.
    fn fit(&self, worst_case: u64, is_hourly: bool) -> Fit {
        let fit_in = |per, cap| match self.balance(per, self.now) {
            [spent, _, held] if spent + held + worst_case <= cap => Fit::Now,
            [spent, ..] if spent + worst_case <= cap => Fit::AfterSettling,
            _ => Fit::NextWindow,
        };
        let in_hourly = if is_hourly { fit_in(Period::Hour, HOURLY_CAP) } else { Fit::Now };
        fit_in(Period::Total, TOTAL_CAP).max(in_hourly)
    }

    /// The index of the call that a settlement is for, unless there is none or it is too old.
    fn index_of(&self, settlement: &Settlement) -> Option<usize> {
        let index = self.calls.len().checked_sub(settlement.calls_ago + 1)?;
        (self.now < self.calls[index].began + LATEST_SETTLEMENT).then_some(index)
    }
}

impl ReferenceStateMachine for Model {
    type State = Self;
    type Transition = Step;

    fn init_state() -> BoxedStrategy<Self> {
        Just(Self { now: "2026-12-01T10:00:00Z".parse().unwrap(), calls: Vec::new() }).boxed()
    }

    fn transitions(_: &Self) -> BoxedStrategy<Step> {
        let hold = (1..100_u64, 0..=100_u64, any::<bool>()).prop_map(
            |(worst_case, percent, is_hourly)| Step::Hold {
                worst_case,
                cost: worst_case * percent / 100,
                is_hourly,
            },
        );
        let calls_ago = prop_oneof![3 => 0..4_usize, 1 => 0..40_usize];
        let settlement = (calls_ago, proptest::bool::weighted(0.25))
            .prop_map(|(calls_ago, is_presumed)| Settlement { calls_ago, is_presumed });
        let seconds = prop_oneof![3 => 0..40_u64, 1 => 0..3000_u64];
        prop_oneof![
            3 => hold,
            1 => vec(settlement, 1..5).prop_map(Step::Settle),
            1 => seconds.prop_map(|seconds| Step::Wait { seconds }),
        ]
        .boxed()
    }

    fn apply(mut model: Self, step: &Step) -> Self {
        match *step {
            Step::Hold { worst_case, cost, is_hourly } => {
                if model.fit(worst_case, is_hourly) == Fit::Now {
                    let began = model.now;
                    model.calls.push(Call { began, worst_case, cost, is_hourly, settlement: None });
                }
            }
            Step::Settle(ref settlements) => {
                for settlement in settlements {
                    if let Some(index) = model.index_of(settlement) {
                        model.calls[index].settlement.get_or_insert(settlement.clone());
                    }
                }
            }
            Step::Wait { seconds } => model.now += Duration::from_secs(seconds),
        }
        model
    }
}

/// One history in the real ledger. Histories share a store, so each has its own budgets and ids.
struct History {
    ledger: Clocked,
    /// The total budget, and then the hourly one.
    budgets: [Budget; 2],
    first_id: i64,
    model: Model,
}

impl History {
    fn new(store: &Store, number: i64, model: Model) -> Self {
        Self {
            ledger: Clocked { store: store.clone(), now: model.now, member: 0 },
            budgets: [
                budget(&format!("total-{number}"), TOTAL_CAP, Period::Total),
                budget(&format!("hourly-{number}"), HOURLY_CAP, Period::Hour),
            ],
            first_id: number * 1000,
            model,
        }
    }

    /// Takes a step in both the ledger and the model, and compares them.
    async fn take(&mut self, step: &Step) {
        match *step {
            Step::Hold { worst_case, is_hourly, .. } => {
                let id = self.first_id + self.model.calls.len() as i64;
                let budgets = &self.budgets[..=usize::from(is_hourly)];
                let fit = self.ledger.hold(id, budgets, worst_case).await;
                assert_eq!(fit, self.model.fit(worst_case, is_hourly), "{step:?}");
            }
            Step::Settle(ref settlements) => {
                let entries = Vec::from_iter(settlements.iter().filter_map(|it| self.entry(it)));
                self.ledger.apply(&entries).await;
            }
            Step::Wait { .. } => {}
        }
        self.model = Model::apply(self.model.clone(), step);
        self.audit(self.model.now).await;
    }

    fn entry(&self, settlement: &Settlement) -> Option<Entry> {
        let index = self.model.index_of(settlement)?;
        let charge = match settlement.is_presumed {
            true => Charge::Presumed,
            false => Charge::Known(nanos(self.model.calls[index].cost)),
        };
        Some(Entry::Settle { id: self.first_id + index as i64, charge, new_block: None })
    }

    /// Checks each budget's window at `time`: the ledger covers the bill, and the cap the ledger.
    async fn audit(&mut self, time: Timestamp) {
        self.ledger.now = time;
        let mut transaction = self.ledger.store.database.locked().await.unwrap();
        let statuses = books::statuses(&mut transaction, time, time, &self.budgets).await.unwrap();
        transaction.commit().await.unwrap();
        assert_eq!(statuses.len(), self.budgets.len());
        for BudgetStatus { budget, account, .. } in statuses {
            let balance = [account.spent.usd, account.presumed, account.held.usd].map(Usd::nanos);
            assert_eq!(balance, self.model.balance(budget.per, time), "{} at {time}", budget.name);
            let bill: u64 = self.model.calls_in(budget.per, time).map(|call| call.cost).sum();
            let booked = (account.spent + account.held).usd.nanos();
            assert!(bill <= booked && booked <= budget.cap.usd.unwrap().nanos(), "{}", budget.name);
        }
    }

    /// Lets every open hold expire, audits every window, and returns the total spend.
    async fn close(mut self) -> u64 {
        self.take(&Step::Wait { seconds: (TIMEOUT + GRACE).as_secs() }).await;
        let end = self.model.now;
        let mut hours = Vec::from_iter(
            self.model.calls.iter().map(|call| Period::Hour.window(call.began).start),
        );
        hours.dedup();
        for hour in hours {
            self.audit(hour).await;
        }
        // Whatever has happened, the rest of the cap can be used to the last nano-dollar.
        self.ledger.now = end;
        let [spent, _, held] = self.ledger.status(&self.budgets[0]).await;
        assert_eq!(held, 0);
        for worst_case in [TOTAL_CAP - spent, 1] {
            self.take(&Step::Hold { worst_case, cost: 0, is_hourly: false }).await;
        }
        assert_eq!(self.ledger.status(&self.budgets[0]).await[2], TOTAL_CAP - spent);
        spent
    }
}

/// Checks a fixed set of random histories against `store`, and shrinks the first that fails.
pub(super) async fn check(store: Store) {
    let runtime = tokio::runtime::Handle::current();
    let run_all = move || {
        let mut runner = TestRunner::new(Config {
            cases: CASES,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            max_shrink_iters: 300,
            ..Config::default()
        });
        let histories = Cell::new(0);
        let exhausted = Cell::new(0);
        let outcome = runner.run(&Model::sequential_strategy(STEPS), |(model, steps, taken)| {
            histories.set(histories.get() + 1);
            let mut history = History::new(&store, histories.get(), model);
            for step in &steps {
                // Shrinking starts by dropping the steps that were never taken.
                if let Some(taken) = &taken {
                    taken.fetch_add(1, Ordering::SeqCst);
                }
                runtime.block_on(history.take(step));
            }
            let spent = runtime.block_on(history.close());
            exhausted.set(exhausted.get() + u32::from(spent > NEARLY_SPENT));
            Ok(())
        });
        outcome.unwrap();
        assert_eq!(exhausted.get(), CASES, "every history must reach the total budget's cap");
    };
    // proptest is synchronous, so it runs on a thread of its own while this one drives the store.
    tokio::task::spawn_blocking(run_all).await.unwrap();
}
