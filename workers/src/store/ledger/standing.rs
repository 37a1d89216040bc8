//! What a transaction must know before it books anything, read in one statement. The whole fleet
//! waits for the ledger's lock during each round trip.

use std::collections::HashSet;

use jiff::Timestamp;
use juror_core::{Digest, Usd};

use super::{JudgeBlock, caps::Caps};
use crate::store::{
    Result,
    members::QUIET,
    session::{Session, time},
    sql::Sql,
};

#[derive(Default)]
pub(super) struct Standing {
    pub(super) now: Timestamp,
    pub(super) caps: Caps,
    pub(super) blocks: Vec<JudgeBlock>,
    pub(super) has_overdue_holds: bool,
    /// Verdicts that are stored, or that another live member has a hold for. A verdict is stored
    /// before its hold is settled, so one statement sees either.
    pub(super) asked_elsewhere: HashSet<Vec<u8>>,
    /// Those whose call was lost with another member.
    pub(super) lost: HashSet<Vec<u8>>,
}

/// What the row is, three texts, a number and a content hash.
type Row = (String, String, String, String, Option<i64>, Option<Vec<u8>>);

impl Standing {
    /// Counts the members that were seen at `since` or later. `own` is about to ask for `hashes`.
    pub(super) async fn read(
        session: &mut Session,
        now: Option<Timestamp>,
        since: Timestamp,
        own: i64,
        hashes: &[Digest],
    ) -> Result<Self> {
        let mut sql = Sql::new("SELECT 'clock', '', '', '', ")
            .with("COALESCE(", now.map(Timestamp::as_millisecond))
            .then(", ")
            .then(session.clock())
            .with("), ", None::<&[u8]>)
            .then(
                " UNION ALL SELECT 'expiry', '', '', '', MIN(expires_at), NULL FROM holds WHERE expired = FALSE
                  UNION ALL SELECT 'override', budget, '', '', nanos, NULL FROM budget_overrides
                  UNION ALL SELECT 'block', judge, kind, reason, ends_at, NULL FROM judge_stops
                  UNION ALL SELECT 'member', budgets, split_budgets, '', NULL, NULL FROM members",
            )
            .with(" WHERE seen_at >= ", since)
            .then(" GROUP BY budgets, split_budgets");
        if !hashes.is_empty() {
            sql = sql
                .then(" UNION ALL SELECT 'verdict', '', '', '', NULL, content_hash FROM verdicts WHERE content_hash")
                .among(hashes, Digest::as_bytes)
                .then(
                    " UNION ALL SELECT 'hold', '', '', '',
                        (SELECT seen_at FROM members WHERE members.id = member AND NOT expired), content_hash
                      FROM holds WHERE content_hash",
                )
                .among(hashes, Digest::as_bytes)
                .with(" AND member <> ", own);
        }
        let mut rows = session.rows::<Row>(sql).await?;
        // The clock first, and the members' budgets in one order for all.
        rows.sort_by(|a, b| (a.0 != "clock", a).cmp(&(b.0 != "clock", b)));
        let mut standing = Self::default();
        rows.into_iter().try_for_each(|row| standing.add(row)).map(|()| standing)
    }

    fn add(&mut self, (row, first, second, third, number, hash): Row) -> Result<()> {
        let is_after = |time: Timestamp| number.is_some_and(|it| it > time.as_millisecond());
        match &*row {
            "clock" => self.now = time(number.unwrap_or_default())?,
            "expiry" => self.has_overdue_holds = number.is_some() && !is_after(self.now),
            "override" => {
                self.caps.overrides.insert(first, Usd::from_nanos(number.unwrap_or(0) as u64));
            }
            "block" if number.is_none() || is_after(self.now) => {
                self.blocks.push(JudgeBlock::read((first, second, third, number))?);
            }
            "member" => {
                self.caps.budgets.extend(serde_json::from_str::<Vec<_>>(&first)?);
                self.caps.split.extend(serde_json::from_str::<Vec<_>>(&second)?);
            }
            "hold" if !is_after(self.now - QUIET) => self.lost.extend(hash),
            "hold" | "verdict" => self.asked_elsewhere.extend(hash),
            _ => {}
        }
        Ok(())
    }
}
