//! The ledger's rules, applied to a batch of entries inside one transaction.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use juror_core::{Account, Amount, Budget, Cap, Digest, Fit, Lane, Usd, WhenExhausted};

use super::{
    BudgetStatus, Charge, Claim, GRACE, Granted, LOW_PRIORITY_PERCENT, NewBlock, NoRoom,
    SplitStatus, adjustment,
    blocks::{BlockKind, JudgeBlock},
    caps::Caps,
    rows::{self, AccountKey, HoldRow},
    standing::Standing,
};
use crate::{
    model::SplitBudget,
    store::{Result, session::Session},
};

#[derive(Clone)]
pub(super) enum Entry {
    Hold {
        id: i64,
        claim: Claim,
    },
    Enquire(Claim),
    /// `new_block` comes with the name of the call's judge.
    Settle {
        id: i64,
        charge: Charge,
        new_block: Option<(Arc<str>, NewBlock)>,
    },
    /// Other members' holds of `from` for this verdict become holds of `to`.
    Lower {
        content_hash: Digest,
        from: Amount,
        to: Amount,
    },
    Nothing,
}

pub(super) type Answer = Result<Granted, NoRoom>;

/// Applies `entries` in order, and answers each. `now` is the store's time, if the caller has read it.
pub(super) async fn apply(
    session: &mut Session,
    now: Option<Timestamp>,
    member: i64,
    entries: &[Entry],
) -> Result<Vec<Answer>> {
    let (mut asking, mut lowering, mut taking) = (Vec::new(), Vec::new(), Vec::new());
    for entry in entries {
        match entry {
            Entry::Hold { claim, .. } => asking.extend(claim.content_hash),
            Entry::Settle { id, .. } => taking.push(*id),
            Entry::Lower { content_hash, .. } => lowering.push(*content_hash),
            Entry::Enquire(_) | Entry::Nothing => {}
        }
    }
    // A member binds until another evicts it, which none does straight after an outage.
    let Standing { now, caps, blocks, has_overdue_holds, asked_elsewhere, lost } =
        Standing::read(session, now, Timestamp::MIN, member, &asking).await?;
    let mut books = match has_overdue_holds {
        true => Books::open(session, now).await?,
        false => Books::presuming(session, now, Vec::new()).await?,
    };
    books.blocks = blocks;
    let twins = rows::holds_for(books.session, member, &lowering).await?;
    taking.extend(twins.iter().map(|(id, _)| id));
    books.holds = rows::take_holds(books.session, &taking).await?;
    let is_in = |hashes: &HashSet<Vec<u8>>, claim: &Claim| {
        claim.content_hash.is_some_and(|it| hashes.contains(it.as_bytes()))
    };

    let budgets = |entry: &Entry| match entry {
        Entry::Hold { claim, .. } | Entry::Enquire(claim) => caps.on(claim),
        _ => Vec::new(),
    };
    let budgets: Vec<_> = entries.iter().map(budgets).collect();
    let settled = books.holds.values().flat_map(|hold| hold.accounts.iter().cloned());
    let needed = budgets.iter().flatten().map(|budget| AccountKey::at(budget, now)).chain(settled);
    books.load(needed.collect()).await?;

    let mut answers = Vec::with_capacity(entries.len());
    for (entry, budgets) in entries.iter().zip(&budgets) {
        answers.push(match entry {
            Entry::Hold { claim, .. } if is_in(&asked_elsewhere, claim) => {
                Err(NoRoom::AskedElsewhere)
            }
            Entry::Hold { id, claim } => {
                let answer = books.hold(*id, member, claim, budgets, &caps).await?;
                answer.map(|granted| Granted { was_lost_before: is_in(&lost, claim), ..granted })
            }
            Entry::Lower { content_hash, from, to } => {
                for (id, _) in twins.iter().filter(|(_, hash)| hash == content_hash.as_bytes()) {
                    books.lower(*id, *from, *to).await?;
                }
                Ok(Granted::default())
            }
            Entry::Enquire(claim) => books.room_for(claim, budgets, &caps).await?,
            Entry::Settle { id, charge, new_block } => {
                if books.settle(*id, *charge).await?
                    && let Some((judge, new_block)) = new_block
                {
                    books.new_block(judge, new_block).await?;
                }
                Ok(Granted::default())
            }
            Entry::Nothing => Ok(Granted::default()),
        });
    }
    books.close().await?;
    Ok(answers)
}

/// The standing of `own` budgets and of the members' others.
pub(super) async fn statuses(
    session: &mut Session,
    now: Timestamp,
    seen_since: Timestamp,
    own: &[Budget],
) -> Result<Vec<BudgetStatus>> {
    let caps = Caps::load(session, seen_since).await?;
    let mut books = Books::open(session, now).await?;
    let statuses = read_statuses(&mut books, &caps, own).await?;
    books.close().await.map(|()| statuses)
}

/// The same, and it writes nothing: overdue holds are presumed spent only in what it returns.
pub(super) async fn peek(
    session: &mut Session,
    now: Timestamp,
    seen_since: Timestamp,
    own: &[Budget],
) -> Result<Vec<BudgetStatus>> {
    let caps = Caps::load(session, seen_since).await?;
    let overdue = rows::overdue_holds(session, now).await?;
    read_statuses(&mut Books::presuming(session, now, overdue).await?, &caps, own).await
}

/// Each of `own` split budgets and of the members' others, with each value that has spent or has a cap of its own.
pub(super) async fn split_statuses(
    session: &mut Session,
    now: Timestamp,
    seen_since: Timestamp,
    own: &[SplitBudget],
) -> Result<Vec<SplitStatus>> {
    let caps = Caps::load(session, seen_since).await?;
    let overdue = rows::overdue_holds(session, now).await?;
    let (mut books, mut statuses) =
        (Books::presuming(session, now, overdue).await?, Vec::<SplitStatus>::new());
    for split in own.iter().chain(&caps.split) {
        if statuses.iter().any(|known| known.each.budget.shares_account_with(&split.budget)) {
            continue;
        }
        let mut values = rows::values_of(books.session, split, now).await?;
        let prefix = split.prefix();
        let set = caps.overrides.keys().filter_map(|name| name.strip_prefix(&prefix));
        values.extend(set.map(str::to_owned).chain(split.overrides.keys().cloned()));
        let budgets = values.iter().map(|value| caps.for_value(split, value));
        let budgets = BTreeMap::from_iter(budgets.map(|budget| (budget.name.clone(), budget)));
        books.load(budgets.values().map(|budget| AccountKey::at(budget, now)).collect()).await?;
        let mut values = Vec::new();
        for budget in budgets.into_values() {
            values.push(books.status(budget, &caps).await?);
        }
        let each = caps.binding(std::slice::from_ref(&split.budget), |_| false).swap_remove(0);
        let each = BudgetStatus {
            overridden: caps.override_of(&each).is_some(),
            ..BudgetStatus::unused(each, now)
        };
        statuses.push(SplitStatus { tag: split.tag.clone(), each, values });
    }
    Ok(statuses)
}

async fn read_statuses(
    books: &mut Books<'_>,
    caps: &Caps,
    own: &[Budget],
) -> Result<Vec<BudgetStatus>> {
    let (now, mut statuses) = (books.now, Vec::new());
    for budget in caps.binding(own, |_| true) {
        let mut status = books.status(budget, caps).await?;
        status.adjusted = adjustment::so_far(books.session, &status.budget, now).await?;
        statuses.push(status);
    }
    Ok(statuses)
}

/// Whether open holds, with this one, take at most four fifths of what is not spent. A lone hold may
/// take it all, so that batches alone can use a budget to its end.
fn leaves_room(account: &Account, hold: Amount, cap: &Cap) -> bool {
    let Amount { usd, tokens, calls } = account.held + hold;
    let fifth = Amount {
        usd: Usd::from_nanos(usd.nanos().div_ceil(4)),
        tokens: tokens.div_ceil(4),
        calls: calls.div_ceil(4),
    };
    account.held.calls == 0 || account.fit(hold + fifth, cap) == Fit::Now
}

/// Each line of an account, as it was read and as it is now.
type Lines = BTreeMap<String, (Account, Account)>;

/// The rows that one transaction works on. Each is read once and written once.
struct Books<'a> {
    session: &'a mut Session,
    now: Timestamp,
    accounts: HashMap<AccountKey, Lines>,
    /// Holds that the table does not have: new ones, and those taken out to be settled.
    holds: HashMap<i64, HoldRow>,
    blocks: Vec<JudgeBlock>,
}

impl<'a> Books<'a> {
    /// Starts by turning expired holds into presumed spend, whichever process opened them.
    async fn open(session: &'a mut Session, now: Timestamp) -> Result<Self> {
        let expired = rows::expire_holds(session, now).await?;
        Self::presuming(session, now, expired).await
    }

    async fn presuming(
        session: &'a mut Session,
        now: Timestamp,
        expired: Vec<HoldRow>,
    ) -> Result<Self> {
        let (accounts, holds, blocks) = Default::default();
        let mut books = Self { session, now, accounts, holds, blocks };
        for hold in expired {
            books.post(&hold, |account| account.presume(hold.amount)).await?;
        }
        Ok(books)
    }

    async fn status(&mut self, budget: Budget, caps: &Caps) -> Result<BudgetStatus> {
        let mut status = BudgetStatus::unused(budget, self.now);
        status.overridden = caps.override_of(&status.budget).is_some();
        for (line, (_, account)) in self.lines(&AccountKey::at(&status.budget, self.now)).await? {
            status.account = status.account + *account;
            status.lines.push((serde_json::from_str(line)?, *account));
        }
        Ok(status)
    }

    async fn close(self) -> Result<()> {
        let mut changed = Vec::new();
        for (key, lines) in &self.accounts {
            let lines = lines.iter().filter(|(_, (read, account))| read != account);
            changed.extend(lines.map(|(line, (_, account))| (key, line, *account)));
        }
        rows::save_lines(self.session, &changed).await?;
        rows::insert_holds(self.session, &self.holds.iter().collect::<Vec<_>>()).await
    }

    async fn room_for(&mut self, claim: &Claim, budgets: &[Budget], caps: &Caps) -> Result<Answer> {
        let until = |time: Timestamp| time.duration_since(self.now).unsigned_abs();
        let blocks = self.blocks.iter().filter(|block| block.covers(&claim.judge));
        if let Some(block) = blocks.min_by_key(|block| block.kind) {
            return Ok(Err(match block.ends_at {
                Some(end) => NoRoom::Throttled(until(end)),
                None => NoRoom::Blocked(block.clone()),
            }));
        }
        let mut fits = Vec::with_capacity(budgets.len());
        for budget in budgets {
            let lines = self.lines(&AccountKey::at(budget, self.now)).await?;
            let account = lines.values().fold(Account::default(), |sum, (_, line)| sum + *line);
            let cap = budget.cap.percent(if claim.is_low_priority_in(budget) {
                LOW_PRIORITY_PERCENT
            } else {
                100
            });
            let fit = match account.fit(claim.worst_case, &cap) {
                // A cap that is lower than some config's may well be raised again.
                Fit::Never
                    if claim.budgets.iter().chain(&*caps.configured(claim)).any(|twin| {
                        twin.shares_account_with(budget)
                            && account.fit(claim.worst_case, &twin.cap) != Fit::Never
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
                Err(NoRoom::Budget { budget: budget.clone().into(), fit, resets_in })
            }
            _ => {
                let caps_tokens = budgets.iter().any(|budget| budget.cap.tokens.is_some());
                Ok(Granted { caps_tokens, was_lost_before: false })
            }
        })
    }

    async fn hold(
        &mut self,
        id: i64,
        member: i64,
        claim: &Claim,
        budgets: &[Budget],
        caps: &Caps,
    ) -> Result<Answer> {
        let answer = self.room_for(claim, budgets, caps).await?;
        if answer.is_ok() {
            let hold = HoldRow {
                accounts: budgets.iter().map(|budget| AccountKey::at(budget, self.now)).collect(),
                line: serde_json::to_string(&*claim.line)?,
                amount: claim.worst_case,
                expires_at: self.now + claim.timeout + GRACE,
                expired: false,
                asker: claim.content_hash.map(|hash| (hash, member)),
            };
            self.post(&hold, |account| account.hold(hold.amount)).await?;
            self.holds.insert(id, hold);
        }
        Ok(answer)
    }

    /// Charges the windows in which the hold opened. Says false, and changes nothing, if it is
    /// settled already.
    async fn settle(&mut self, id: i64, charge: Charge) -> Result<bool> {
        let Some(hold) = self.holds.remove(&id) else { return Ok(false) };
        let settle = |account: &mut Account| {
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

    async fn new_block(&mut self, judge: &str, new_block: &NewBlock) -> Result<()> {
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

    /// Changes the hold's line in each of its accounts.
    async fn post(&mut self, hold: &HoldRow, change: impl Fn(&mut Account)) -> Result<()> {
        for key in &hold.accounts {
            change(&mut self.lines(key).await?.entry(hold.line.clone()).or_default().1);
        }
        Ok(())
    }

    /// Reads those that it has not, together.
    async fn load(&mut self, mut keys: HashSet<AccountKey>) -> Result<()> {
        keys.retain(|key| !self.accounts.contains_key(key));
        let keys = Vec::from_iter(keys);
        let found = rows::load_accounts(self.session, &keys).await?;
        self.accounts.extend(keys.into_iter().map(|key| (key, Lines::new())));
        for (key, line, account) in found {
            self.accounts.entry(key).or_default().insert(line, (account, account));
        }
        Ok(())
    }

    async fn lines(&mut self, key: &AccountKey) -> Result<&mut Lines> {
        if !self.accounts.contains_key(key) {
            self.load(HashSet::from([key.clone()])).await?;
        }
        Ok(self.accounts.get_mut(key).expect("it was just inserted"))
    }
}
