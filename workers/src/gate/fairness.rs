//! Keeps one customer's flood from delaying another's calls. Each payer has a line of its own, from
//! which only as many go on as the judge has slots. So payers take turns, and a lone one has them all.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use juror_core::Digest;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A payer with more than this many calls waiting is flooding.
const BURST: usize = 32;

pub(super) struct PayerLines {
    calls: usize,
    /// Each with how many are in it.
    lines: Mutex<HashMap<Digest, (Arc<Semaphore>, usize)>>,
}

/// A place in a payer's line, until it is dropped.
pub(super) struct Place<'a> {
    lines: &'a PayerLines,
    payer: Digest,
    line: Arc<Semaphore>,
    turn: Option<OwnedSemaphorePermit>,
    pub(super) is_flooding: bool,
}

impl PayerLines {
    pub(super) fn new(calls: usize) -> Self {
        Self { calls, lines: Mutex::default() }
    }

    pub(super) fn join(&self, payer: Digest) -> Place<'_> {
        let mut lines = self.lines();
        let (line, length) =
            lines.entry(payer).or_insert_with(|| (Semaphore::new(self.calls).into(), 0));
        *length += 1;
        let is_flooding = *length > self.calls + BURST;
        Place { lines: self, payer, line: line.clone(), turn: None, is_flooding }
    }

    fn lines(&self) -> MutexGuard<'_, HashMap<Digest, (Arc<Semaphore>, usize)>> {
        self.lines.lock().expect("no holder panics")
    }
}

impl Place<'_> {
    pub(super) async fn wait(&mut self) {
        self.turn = self.line.clone().acquire_owned().await.ok();
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lines = self.lines.lines();
        match lines.get_mut(&self.payer) {
            Some((_, length @ 2..)) => *length -= 1,
            _ => drop(lines.remove(&self.payer)),
        }
    }
}
