//! Blocks, which keep every process from calling a judge.

use jiff::Timestamp;
use serde::Serialize;
use strum::{EnumString, IntoStaticStr};

use crate::{
    Result,
    session::{Session, time},
    sql::Sql,
};

/// The judge's name in a block on every judge. No config can have a judge of this name.
pub(super) const ALL_JUDGES: &str = "*";

/// Why a judge is blocked. If several blocks apply, the kind that is listed first is reported.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, IntoStaticStr, EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum BlockKind {
    /// A call took more than its hold, so holds no longer bound the bill.
    Halt,
    /// An operator paused the judge.
    Pause,
    /// The judge answered 429. This is the only kind that ends by itself.
    Throttle,
}

impl BlockKind {
    fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A block on one judge, or on all.
#[derive(Clone, Debug, PartialEq)]
pub struct JudgeBlock {
    pub(super) judge: String,
    pub kind: BlockKind,
    pub reason: String,
    pub(super) ends_at: Option<Timestamp>,
}

impl JudgeBlock {
    /// The blocked judge, or `None` if all are blocked.
    pub fn judge(&self) -> Option<&str> {
        Some(self.judge.as_str()).filter(|judge| *judge != ALL_JUDGES)
    }

    pub fn covers(&self, judge: &str) -> bool {
        self.judge().is_none_or(|only| only == judge)
    }

    /// Makes a block from a row of `judge_stops`. An unknown kind is read as a halt, the strictest.
    pub(super) fn read(
        (judge, kind, reason, ends_at): (String, String, String, Option<i64>),
    ) -> Result<Self> {
        let kind = kind.parse().unwrap_or(BlockKind::Halt);
        Ok(Self { judge, kind, reason, ends_at: ends_at.map(time).transpose()? })
    }

    /// Stores the block, replacing any of the same kind on the same judge.
    pub(super) async fn save(&self, session: &mut Session) -> Result<()> {
        let sql = Sql::new(
            "INSERT INTO judge_stops (judge, kind, reason, ends_at) VALUES ($1, $2, $3, $4)
             ON CONFLICT (judge, kind) DO UPDATE SET reason = $3, ends_at = $4",
        );
        let sql = sql.bind(&self.judge).bind(self.kind.as_str()).bind(&self.reason);
        session.run(sql.bind(self.ends_at.map(Timestamp::as_millisecond))).await
    }
}

pub(super) async fn in_force(session: &mut Session, now: Timestamp) -> Result<Vec<JudgeBlock>> {
    let sql = Sql::new(
        "SELECT judge, kind, reason, ends_at FROM judge_stops
         WHERE ends_at IS NULL OR ends_at > $1",
    );
    session.rows(sql.bind(now)).await?.into_iter().map(JudgeBlock::read).collect()
}
