//! The ledger's rules. A transaction reads the balances that it needs into [`Books`], posts its
//! entries there in order, and writes back what has changed.

mod entries;
mod statuses;

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use juror_core::{Account, Amount, Budget, Cap, Fit, Lane, Redactor, Usd, WhenExhausted};

pub(super) use self::{
    entries::{Entry, apply, past_their_caps},
    statuses::{peek, split_statuses, statuses},
};
use super::{
    Answer, Charge, Claim, GRACE, Granted, NewBlock, NoRoom,
    blocks::{BlockKind, JudgeBlock},
    caps::Caps,
    pseudonyms::{self, Match, Salt},
    refusals,
    rows::{self, AccountKey, Asker, HoldRow},
};
use crate::{Result, session::Session};

/// Whether the open holds, with `hold`, take at most four fifths of what is not spent, so that
/// batches leave room for ordinary calls. A lone hold may take it all, so that batches alone can
/// use a budget to its end.
fn leaves_room(account: &Account, hold: Amount, cap: &Cap) -> bool {
    let Amount { usd, tokens, calls } = account.held + hold;
    // A quarter of the holds is a fifth of the holds and this reserve together.
    let reserve = Amount {
        usd: Usd::from_nanos(usd.nanos().div_ceil(4)),
        tokens: tokens.div_ceil(4),
        calls: calls.div_ceil(4),
    };
    account.held.calls == 0 || account.fit(hold + reserve, cap) == Fit::Now
}

/// The lines of one account, by their [`crate::CostKey`] as JSON.
type Lines = BTreeMap<String, Line>;

/// One line of an account. It is written back only if its balance has changed.
#[derive(Default)]
struct Line {
    opening: Account,
    balance: Account,
}

/// The accounts and holds that one transaction works on. Each is read once and written once.
struct Books<'a> {
    session: &'a mut Session,
    now: Timestamp,
    accounts: HashMap<AccountKey, Lines>,
    /// The holds that are not in the table: new ones, and those taken out to be settled or lowered.
    /// Whatever is left here is inserted when the books close.
    holds: HashMap<i64, HoldRow>,
    blocks: Vec<JudgeBlock>,
    /// For each forgotten value's account, the name of the account that has its spend now.
    pseudonyms: HashMap<AccountKey, String>,
    /// For each value's account that refused a live call, what the latest such call needed.
    refusals: HashMap<AccountKey, Amount>,
}

impl<'a> Books<'a> {
    /// Opens the books by turning overdue holds into presumed spend, whichever process made them.
    async fn open(session: &'a mut Session, now: Timestamp) -> Result<Self> {
        let expired = rows::expire_holds(session, now).await?;
        Self::presuming(session, now, expired).await
    }

    /// Opens the books with `expired` posted as presumed spend. The holds' rows are not changed.
    async fn presuming(
        session: &'a mut Session,
        now: Timestamp,
        expired: Vec<HoldRow>,
    ) -> Result<Self> {
        let mut books = Self {
            session,
            now,
            accounts: HashMap::new(),
            holds: HashMap::new(),
            blocks: Vec::new(),
            pseudonyms: HashMap::new(),
            refusals: HashMap::new(),
        };
        for hold in expired {
            books.post(&hold, |account| account.presume(hold.amount)).await?;
        }
        Ok(books)
    }

    /// Finds the accounts of the values among `budgets` that have been forgotten in this window,
    /// and gives those values the lower caps that they had.
    async fn recognise_forgotten(
        &mut self,
        budgets: &mut [Vec<Budget>],
        caps: &Caps,
        salts: &[Salt],
        redactor: &Redactor,
    ) -> Result<()> {
        if salts.is_empty() {
            return Ok(());
        }
        let keys =
            budgets.iter().flatten().map(|budget| AccountKey::at(budget, self.now)).collect();
        let matches = pseudonyms::matches(self.session, keys, salts, redactor).await?;
        for budget in budgets.iter_mut().flatten() {
            let key = AccountKey::at(budget, self.now);
            let Some(Match { account, cap, is_certain }) = matches.get(&key) else { continue };
            // A forgotten value has no account in its own name. A value that has one only shares
            // the short hash by chance.
            if !is_certain && !self.lines(&key).await?.is_empty() {
                continue;
            }
            if !caps.overrides.contains_key(&budget.name) {
                budget.cap = budget.cap.lowest(Cap { usd: *cap, ..Cap::default() });
            }
            self.pseudonyms.insert(key, account.clone());
        }
        Ok(())
    }

    /// The account that a new hold in this budget goes to.
    fn account_of(&self, budget: &Budget) -> AccountKey {
        let key = AccountKey::at(budget, self.now);
        self.pseudonyms.get(&key).map(|name| key.named(name)).unwrap_or(key)
    }

    /// Writes the lines that have changed, the refusals, and the holds that are still open.
    async fn close(self) -> Result<()> {
        let mut changed = Vec::new();
        for (key, lines) in &self.accounts {
            let lines = lines.iter().filter(|(_, line)| line.opening != line.balance);
            changed.extend(lines.map(|(name, line)| (key, name, line.balance)));
        }
        rows::save_lines(self.session, &changed).await?;
        refusals::save(self.session, self.now, &self.refusals).await?;
        rows::insert_holds(self.session, &self.holds.iter().collect::<Vec<_>>()).await
    }

    /// Decides whether a claim can be granted in `budgets`. No balance changes, but a refusal by
    /// one value's budget is noted for the alarm.
    async fn room_for(
        &mut self,
        claim: &Claim,
        budgets: &[Budget],
        caps: &Caps,
    ) -> Result<Answer<Granted>> {
        // A blocked judge takes no call, whatever the budgets have left.
        let until = |time: Timestamp| time.duration_since(self.now).unsigned_abs();
        let blocks = self.blocks.iter().filter(|block| block.covers(&claim.judge));
        if let Some(block) = blocks.min_by_key(|block| block.kind) {
            return Ok(Answer::Refused(match block.ends_at {
                Some(end) => NoRoom::Throttled(until(end)),
                None => NoRoom::Blocked(block.clone()),
            }));
        }
        // Fit the worst case into each budget.
        let mut fits = Vec::with_capacity(budgets.len());
        for budget in budgets {
            let account = self.total(&self.account_of(budget)).await?;
            let cap = budget.cap.percent(claim.usable_percent(budget));
            let fit = match account.fit(claim.worst_case, &cap) {
                // The call is larger than the cap in force, but not than some config's. That cap
                // may well be raised again, so the call is not refused for good.
                Fit::Never
                    if claim.budgets.iter().chain(&*caps.configured(claim)).any(|version| {
                        version.shares_account_with(budget)
                            && account.fit(claim.worst_case, &version.cap) != Fit::Never
                    }) =>
                {
                    Fit::NextWindow
                }
                Fit::Now
                    if claim.is_batched
                        && budget.scope.lane != Some(Lane::Offline)
                        && !leaves_room(&account, claim.worst_case, &cap) =>
                {
                    Fit::AfterSettling
                }
                fit => fit,
            };
            fits.push((fit, budget));
        }
        // Of two exhausted budgets, one that skips decides: waiting out the other would not help.
        let worst = fits
            .into_iter()
            .max_by_key(|&(fit, budget)| (fit, budget.when_exhausted == WhenExhausted::Skip));
        Ok(match worst {
            Some((fit, budget)) if fit != Fit::Now => {
                let end = budget.per.window(self.now).end;
                let resets_in = end.map(|end| end.duration_since(self.now).unsigned_abs());
                let account = self.account_of(budget);
                let refusing = Budget { name: account.budget.clone(), ..budget.clone() };
                let is_live = claim.lane == Lane::Live && claim.usable_percent(budget) == 100;
                if is_live && fit != Fit::AfterSettling && Budget::value_of(&budget.name).is_some()
                {
                    self.refusals.insert(account, claim.worst_case);
                }
                Answer::Refused(NoRoom::Budget { budget: refusing.into(), fit, resets_in })
            }
            _ => {
                let caps_tokens = budgets.iter().any(|budget| budget.cap.tokens.is_some());
                Answer::Granted(Granted { caps_tokens, was_lost_before: false })
            }
        })
    }

    /// Books the claim's worst case as held in every one of `budgets`, if all have room and the
    /// judge is not blocked.
    async fn hold(
        &mut self,
        id: i64,
        member: i64,
        claim: &Claim,
        budgets: &[Budget],
        caps: &Caps,
    ) -> Result<Answer<Granted>> {
        let answer = self.room_for(claim, budgets, caps).await?;
        if let Answer::Granted(_) = answer {
            let hold = HoldRow {
                accounts: budgets.iter().map(|budget| self.account_of(budget)).collect(),
                line: serde_json::to_string(&*claim.line)?,
                amount: claim.worst_case,
                expires_at: self.now + claim.timeout + GRACE,
                expired: false,
                asker: claim.content_hash.map(|content_hash| Asker { content_hash, member }),
            };
            self.post(&hold, |account| account.hold(hold.amount)).await?;
            self.holds.insert(id, hold);
        }
        Ok(answer)
    }

    /// Closes a hold, and charges the windows in which it was opened. Returns false, and changes
    /// nothing, if the hold is already settled.
    async fn settle(&mut self, id: i64, charge: Charge) -> Result<bool> {
        let Some(hold) = self.holds.remove(&id) else { return Ok(false) };
        let settle = |account: &mut Account| {
            // An expired hold was booked as presumed spend, which is reversed first.
            if hold.expired {
                account.reopen(hold.amount);
            }
            match charge {
                Charge::Known(amount) => account.settle(hold.amount, amount),
                Charge::Presumed => account.presume(hold.amount),
            }
        };
        self.post(&hold, settle).await.map(|()| true)
    }

    /// Replaces a hold of `from` with one of `to`. A hold of any other amount stays as it is, so a
    /// repeat changes nothing.
    async fn lower(&mut self, id: i64, from: Amount, to: Amount) -> Result<()> {
        let Some(mut hold) = self.holds.remove(&id) else { return Ok(()) };
        if hold.amount == from {
            let lower = |account: &mut Account| {
                if hold.expired {
                    account.reopen(from);
                }
                account.settle(from, Amount::default());
                account.hold(to);
                if hold.expired {
                    account.presume(to);
                }
            };
            self.post(&hold, lower).await?;
            hold.amount = to;
        }
        self.holds.insert(id, hold);
        Ok(())
    }

    /// Blocks a judge, unless it already has a block of the same kind that lasts as long.
    async fn block_judge(&mut self, judge: &str, new_block: &NewBlock) -> Result<()> {
        let (kind, reason, ends_at) = match new_block {
            NewBlock::Halt(reason) => (BlockKind::Halt, reason.clone(), None),
            NewBlock::Throttle(wait) => {
                (BlockKind::Throttle, String::new(), Some(self.now + *wait))
            }
        };
        let is_alike = |block: &JudgeBlock| block.judge == judge && block.kind == kind;
        if self.blocks.iter().any(|block| is_alike(block) && block.ends_at >= ends_at) {
            return Ok(());
        }
        if kind == BlockKind::Halt {
            tracing::error!(
                judge,
                "halting the judge: {reason}; then run `juror judge resume {judge}`"
            );
        }
        let block = JudgeBlock { judge: judge.to_owned(), kind, reason, ends_at };
        block.save(self.session).await?;
        self.blocks.retain(|block| !is_alike(block));
        self.blocks.push(block);
        Ok(())
    }

    /// Applies `change` to the hold's line in each of its accounts.
    async fn post(&mut self, hold: &HoldRow, change: impl Fn(&mut Account)) -> Result<()> {
        for key in &hold.accounts {
            change(&mut self.lines(key).await?.entry(hold.line.clone()).or_default().balance);
        }
        Ok(())
    }

    /// Reads the accounts among `keys` that are not in the books yet, in as few statements as it
    /// can.
    async fn load(&mut self, mut keys: HashSet<AccountKey>) -> Result<()> {
        keys.retain(|key| !self.accounts.contains_key(key));
        let keys = Vec::from_iter(keys);
        let found = rows::load_accounts(self.session, &keys).await?;
        self.accounts.extend(keys.into_iter().map(|key| (key, Lines::new())));
        for (key, line, account) in found {
            self.accounts
                .entry(key)
                .or_default()
                .insert(line, Line { opening: account, balance: account });
        }
        Ok(())
    }

    /// The sum of an account's lines.
    async fn total(&mut self, key: &AccountKey) -> Result<Account> {
        let lines = self.lines(key).await?;
        Ok(lines.values().fold(Account::default(), |sum, line| sum + line.balance))
    }

    /// An account's lines, which are read from the store on first use.
    async fn lines(&mut self, key: &AccountKey) -> Result<&mut Lines> {
        if !self.accounts.contains_key(key) {
            self.load(HashSet::from([key.clone()])).await?;
        }
        Ok(self.accounts.get_mut(key).expect("it was just inserted"))
    }
}
