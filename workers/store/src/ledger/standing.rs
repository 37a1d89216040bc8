//! What a transaction must know before it books anything, read in one statement. The whole fleet
//! waits for the ledger's lock during each round trip.

use std::{
    collections::{BTreeMap, HashSet, btree_map::Entry},
    sync::Arc,
};

use jiff::Timestamp;
use juror_core::{Budget, Digest, Usd};
use parking_lot::Mutex;

use super::{JudgeBlock, caps::Caps, pseudonyms::Salt};
use crate::{
    Result,
    members::{QUIET, parse_split_budgets},
    session::{Session, time},
    sql::Sql,
};

/// The members' lists of split budgets, by the digest of each list.
type Splits = BTreeMap<String, Arc<[Budget]>>;

/// The lists that this process has parsed. A list may have any number of overrides, so the store
/// sends it only if its digest is not here.
static KNOWN_SPLITS: Mutex<Splits> = Mutex::new(Splits::new());

/// The state of the fleet that decides whether a claim may be granted, apart from the balances.
#[derive(Default)]
pub(super) struct Standing {
    pub(super) now: Timestamp,
    pub(super) caps: Caps,
    pub(super) blocks: Vec<JudgeBlock>,
    pub(super) has_overdue_holds: bool,
    /// The content hashes whose verdict is stored, or for which another live member has a hold. A
    /// verdict is stored before its hold is settled, so one statement always sees one or the other.
    pub(super) asked_elsewhere: HashSet<Vec<u8>>,
    /// The content hashes for which another member has a hold, but has gone silent or let it
    /// expire.
    pub(super) lost: HashSet<Vec<u8>>,
    /// The salts of the windows in which a value has been forgotten.
    pub(super) salts: Vec<Salt>,
}

/// A row of the union: its kind, three texts, a number and a content hash. [`Standing::add`] shows
/// what they mean for each kind.
type Row = (String, String, String, String, Option<i64>, Option<Vec<u8>>);

impl Standing {
    /// Reads the standing, counting the members that were seen at `since` or later. `own` is this
    /// member's id, and `hashes` are the verdicts that it is about to ask for.
    pub(super) async fn read(
        session: &mut Session,
        now: Option<Timestamp>,
        since: Timestamp,
        own: i64,
        hashes: &[Digest],
    ) -> Result<Self> {
        let known = KNOWN_SPLITS.lock().clone();
        // The empty digest is added because a list in SQL cannot be empty.
        let digests = Vec::from_iter(known.keys().map(String::as_str).chain([""]));
        let mut sql = Sql::new("SELECT 'clock', '', '', '', ")
            .with("COALESCE(", now.map(Timestamp::as_millisecond))
            .then(", ")
            .then(session.clock())
            .with("), ", None::<&[u8]>)
            .then(
                " UNION ALL SELECT 'expiry', '', '', '', MIN(expires_at), NULL FROM holds WHERE expired = FALSE
                  UNION ALL SELECT 'override', budget, '', '', nanos, NULL FROM budget_overrides
                      WHERE budget NOT LIKE '%=%'
                  UNION ALL SELECT 'value overrides', '', '', '', NULL, NULL
                      WHERE EXISTS (SELECT 1 FROM budget_overrides WHERE budget LIKE '%=%')
                  UNION ALL SELECT 'salt', period, salt, '', window_start, NULL FROM forgotten_salts
                  UNION ALL SELECT 'block', judge, kind, reason, ends_at, NULL FROM judge_stops
                  UNION ALL SELECT 'member', budgets, split_budgets, '', NULL, NULL FROM members",
            )
            .with(" WHERE seen_at >= ", since)
            .then(" GROUP BY budgets, split_budgets")
            .then(" UNION ALL SELECT 'splits', digest, CASE WHEN digest")
            .among(&digests, |digest| *digest)
            .then(" THEN '' ELSE member_splits.split_budgets END, '', NULL, NULL")
            .with(" FROM member_splits JOIN members ON id = member WHERE seen_at >= ", since);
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
        // The clock goes first, since other rows are compared with it. Sorting the rest gives every
        // process the members' budgets in the same order.
        rows.sort_by(|a, b| (a.0 != "clock", a).cmp(&(b.0 != "clock", b)));
        let mut standing = Self::default();
        let mut splits = Splits::new();
        for row in rows {
            if row.0 != "splits" {
                standing.add(row)?;
            } else if let Entry::Vacant(entry) = splits.entry(row.1) {
                let budgets = match known.get(entry.key()) {
                    Some(budgets) => budgets.clone(),
                    None => parse_split_budgets(&row.2)?.into(),
                };
                entry.insert(budgets);
            }
        }
        standing.caps.split.extend(splits.values().flat_map(|budgets| budgets.iter().cloned()));
        if splits.keys().any(|digest| !known.contains_key(digest)) {
            *KNOWN_SPLITS.lock() = splits;
        }
        Ok(standing)
    }

    fn add(&mut self, (row, first, second, third, number, hash): Row) -> Result<()> {
        let is_after = |time: Timestamp| number.is_some_and(|it| it > time.as_millisecond());
        match &*row {
            "clock" => self.now = time(number.unwrap_or_default())?,
            "expiry" => self.has_overdue_holds = number.is_some() && !is_after(self.now),
            "override" => {
                self.caps.overrides.insert(first, Usd::from_nanos(number.unwrap_or(0) as u64));
            }
            "value overrides" => self.caps.has_value_overrides = true,
            "salt" => {
                self.salts.push(Salt {
                    period: first,
                    window_start: number.unwrap_or(0),
                    salt: second,
                });
            }
            "block" if number.is_none() || is_after(self.now) => {
                self.blocks.push(JudgeBlock::read((first, second, third, number))?);
            }
            "member" => {
                self.caps.whole.extend(serde_json::from_str::<Vec<_>>(&first)?);
                self.caps.split.extend(parse_split_budgets(&second)?);
            }
            "hold" if !is_after(self.now - QUIET) => self.lost.extend(hash),
            "hold" | "verdict" => self.asked_elsewhere.extend(hash),
            // What is left is a throttle that has ended.
            _ => {}
        }
        Ok(())
    }
}
