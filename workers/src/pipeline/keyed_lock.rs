//! Lets jobs with one result id go one at a time, so that the one that paid is the one stored.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::OwnedMutexGuard;

#[derive(Default)]
pub(super) struct KeyedLock(Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>);

pub(super) struct KeyGuard<'a> {
    locks: &'a KeyedLock,
    id: &'a str,
    guard: OwnedMutexGuard<()>,
}

impl KeyedLock {
    pub(super) async fn take<'a>(&'a self, id: &'a str) -> KeyGuard<'a> {
        let lock =
            self.0.lock().expect("no holder panics").entry(id.to_owned()).or_default().clone();
        KeyGuard { locks: self, id, guard: lock.lock_owned().await }
    }
}

impl Drop for KeyGuard<'_> {
    fn drop(&mut self) {
        let mut locks = self.locks.0.lock().expect("no holder panics");
        // The map and this guard make two. Any more are waiting.
        if Arc::strong_count(OwnedMutexGuard::mutex(&self.guard)) <= 2 {
            locks.remove(self.id);
        }
    }
}
