//! Stores results, with their samples and the judges' verdicts, and reads them back.
//!
//! `records` writes them, `lookup` finds one by its `key`, and `index` keeps a narrow row for each.
//! A reader says what it wants with a `query`, and a `scan` of the index finds the matches. Then
//! `paging` reads one page of them, or `listing` streams them all. Statistics read only the index,
//! through `facts`.

pub(crate) mod facts;
pub(crate) mod index;
pub(crate) mod key;
pub(crate) mod listing;
pub(crate) mod lookup;
pub(crate) mod loose_verdicts;
mod paging;
pub(crate) mod query;
pub(crate) mod records;
pub(crate) mod scan;
pub(crate) mod sizes;
