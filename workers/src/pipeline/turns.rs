//! Lets jobs with one result id go one at a time, so that the one that paid is the one stored.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::OwnedMutexGuard;

#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>);

pub(super) struct Turn<'a> {
    turns: &'a Turns,
    id: &'a str,
    guard: OwnedMutexGuard<()>,
}

impl Turns {
    pub(super) async fn take<'a>(&'a self, id: &'a str) -> Turn<'a> {
        let lock =
            self.0.lock().expect("no holder panics").entry(id.to_owned()).or_default().clone();
        Turn { turns: self, id, guard: lock.lock_owned().await }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut turns = self.turns.0.lock().expect("no holder panics");
        // The map and this guard make two. Any more are waiting.
        if Arc::strong_count(OwnedMutexGuard::mutex(&self.guard)) <= 2 {
            turns.remove(self.id);
        }
    }
}
