//! The transactions that post entries to the books, or check open holds against them.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use juror_core::{Amount, Digest, Fit, Redactor};

use super::Books;
use crate::{
    Result,
    ledger::{
        Answer, Charge, Claim, Granted, NewBlock, NoRoom,
        rows::{self, AccountKey},
        standing::Standing,
    },
    session::Session,
};

/// One instruction to the ledger.
#[derive(Clone)]
pub(in crate::ledger) enum Entry {
    /// Opens a hold with this id, if every budget has room for the claim.
    Hold { id: i64, claim: Claim },
    /// Asks whether the claim would be granted, and holds nothing.
    Enquire(Claim),
    /// Closes a hold and books its charge. A repeated settlement changes nothing. `new_block` comes
    /// with the name of the judge to block.
    Settle { id: i64, charge: Charge, new_block: Option<(Arc<str>, NewBlock)> },
    /// Lowers the other members' holds for this verdict, if they are of exactly `from`, to `to`.
    Lower { content_hash: Digest, from: Amount, to: Amount },
    /// Books nothing. Its answer shows that all earlier entries have been committed.
    Nothing,
}

impl Entry {
    fn claim(&self) -> Option<&Claim> {
        match self {
            Self::Hold { claim, .. } | Self::Enquire(claim) => Some(claim),
            _ => None,
        }
    }
}

/// Applies `entries` in order, and answers each. `session` must have the ledger's lock. `now` is
/// the store's time, if the caller has already read it.
pub(in crate::ledger) async fn apply(
    session: &mut Session,
    now: Option<Timestamp>,
    member: i64,
    redactor: &Redactor,
    entries: &[Entry],
) -> Result<Vec<Answer<Granted>>> {
    // The fleet waits during each round trip, so the entries' needs are gathered and read together.
    let mut asking = Vec::new();
    let mut lowering = Vec::new();
    let mut taking = Vec::new();
    for entry in entries {
        match entry {
            Entry::Hold { claim, .. } => asking.extend(claim.content_hash),
            Entry::Settle { id, .. } => taking.push(*id),
            Entry::Lower { content_hash, .. } => lowering.push(*content_hash),
            Entry::Enquire(_) | Entry::Nothing => {}
        }
    }
    // Read the caps and the blocks. Every member's budgets count, however long it has been silent:
    // after an outage all look gone, so only an eviction ends a member's budgets.
    let Standing { now, mut caps, blocks, has_overdue_holds, asked_elsewhere, lost, salts } =
        Standing::read(session, now, Timestamp::MIN, member, &asking).await?;
    let claims = Vec::from_iter(entries.iter().filter_map(Entry::claim));
    caps.read_overrides_on(session, &claims).await?;
    // Open the books, with overdue holds presumed spent, and take out the holds that will change.
    let mut books = match has_overdue_holds {
        true => Books::open(session, now).await?,
        false => Books::presuming(session, now, Vec::new()).await?,
    };
    books.blocks = blocks;
    let lost_holds = rows::holds_for(books.session, member, &lowering).await?;
    taking.extend(lost_holds.iter().map(|(id, _)| id));
    books.holds = rows::take_holds(books.session, &taking).await?;
    let is_in = |hashes: &HashSet<Vec<u8>>, claim: &Claim| {
        claim.content_hash.is_some_and(|it| hashes.contains(it.as_bytes()))
    };

    // Find the budgets that bind each claim, and load every account that an entry touches.
    let budgets_on = |entry: &Entry| entry.claim().map(|claim| caps.on(claim)).unwrap_or_default();
    let mut budgets: Vec<_> = entries.iter().map(budgets_on).collect();
    let settled = books.holds.values().flat_map(|hold| hold.accounts.iter().cloned());
    let needed = budgets.iter().flatten().map(|budget| AccountKey::at(budget, now)).chain(settled);
    books.load(needed.collect()).await?;
    books.recognise_forgotten(&mut budgets, &caps, &salts, redactor).await?;

    // Post the entries in order, so that each claim sees the holds that were granted before it.
    let mut answers = Vec::with_capacity(entries.len());
    for (entry, budgets) in entries.iter().zip(&budgets) {
        answers.push(match entry {
            Entry::Hold { claim, .. } if is_in(&asked_elsewhere, claim) => {
                Answer::Refused(NoRoom::AskedElsewhere)
            }
            Entry::Hold { id, claim } => {
                let answer = books.hold(*id, member, claim, budgets, &caps).await?;
                answer.map(|granted| Granted { was_lost_before: is_in(&lost, claim), ..granted })
            }
            Entry::Lower { content_hash, from, to } => {
                for (id, _) in lost_holds.iter().filter(|(_, hash)| hash == content_hash.as_bytes())
                {
                    books.lower(*id, *from, *to).await?;
                }
                Answer::Granted(Granted::default())
            }
            Entry::Enquire(claim) => books.room_for(claim, budgets, &caps).await?,
            Entry::Settle { id, charge, new_block } => {
                if books.settle(*id, *charge).await?
                    && let Some((judge, new_block)) = new_block
                {
                    books.block_judge(judge, new_block).await?;
                }
                Answer::Granted(Granted::default())
            }
            Entry::Nothing => Answer::Granted(Granted::default()),
        });
    }
    books.close().await?;
    Ok(answers)
}

/// Chooses which open holds to release, in the order given, so that the rest are within the caps
/// now in force. Each id comes with the claim that its call would make now. Nothing is written.
pub(in crate::ledger) async fn past_their_caps(
    session: &mut Session,
    redactor: &Redactor,
    claims: &[(i64, Claim)],
) -> Result<Vec<i64>> {
    let Standing { now, mut caps, salts, .. } =
        Standing::read(session, None, Timestamp::MIN, 0, &[]).await?;
    caps.read_overrides_on(session, &Vec::from_iter(claims.iter().map(|(_, claim)| claim))).await?;
    let ids = Vec::from_iter(claims.iter().map(|(id, _)| *id));
    let holds = rows::read_holds(session, &ids).await?;
    let mut books = Books::presuming(session, now, Vec::new()).await?;
    books.load(holds.values().flat_map(|hold| hold.accounts.iter().cloned()).collect()).await?;
    let mut budgets = Vec::from_iter(claims.iter().map(|(_, claim)| caps.on(claim)));
    books.recognise_forgotten(&mut budgets, &caps, &salts, redactor).await?;
    let mut past = Vec::new();
    for ((id, claim), budgets) in claims.iter().zip(budgets) {
        let Some(hold) = holds.get(id) else { continue };
        let mut fits = true;
        for budget in budgets {
            fits &= match hold.accounts.iter().find(|key| key.is_of(&budget)) {
                Some(key) => {
                    books.total(key).await?.fit(Amount::default(), &budget.cap) == Fit::Now
                }
                // The hold is not in this budget. If the fleet has gained the budget since, the
                // call must be claimed again to count in it. A budget that only this process has
                // does not bind another process's call.
                None => !caps.configured(claim).iter().any(|it| it.shares_account_with(&budget)),
            };
        }
        // Releasing the hold in memory makes room for the holds that are checked after it.
        if !fits {
            books.post(hold, |account| account.settle(hold.amount, Amount::default())).await?;
            past.push(*id);
        }
    }
    Ok(past)
}
