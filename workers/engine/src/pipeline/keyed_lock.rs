//! A lock for each result id. Jobs with the same id go one at a time, so that the job that paid for
//! the verdict is the one whose result, with its cost, is stored.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

#[derive(Default)]
pub(super) struct KeyedLock(Mutex<HashMap<String, Entry>>);

#[derive(Default)]
struct Entry {
    lock: Arc<tokio::sync::Mutex<()>>,
    /// How many jobs hold the lock or wait for it. The last one to leave removes the entry.
    jobs: usize,
}

/// Counts a job in its entry from when it starts to wait, so a job that gives up is removed too.
pub(super) struct KeyGuard<'a> {
    locks: &'a KeyedLock,
    id: &'a str,
    guard: Option<OwnedMutexGuard<()>>,
}

impl KeyedLock {
    /// Takes the lock for `id`. While another job holds it, this fails as soon as `give_up` is
    /// ready.
    pub(super) async fn take<'a, E>(
        &'a self,
        id: &'a str,
        give_up: impl Future<Output = E>,
    ) -> Result<KeyGuard<'a>, E> {
        let lock = {
            let mut locks = self.0.lock();
            let entry = locks.entry(id.to_owned()).or_default();
            entry.jobs += 1;
            entry.lock.clone()
        };
        let mut taken = KeyGuard { locks: self, id, guard: lock.clone().try_lock_owned().ok() };
        if taken.guard.is_none() {
            tokio::select! {
                biased;
                guard = lock.lock_owned() => taken.guard = Some(guard),
                error = give_up => return Err(error),
            }
        }
        Ok(taken)
    }
}

impl Drop for KeyGuard<'_> {
    fn drop(&mut self) {
        let mut locks = self.locks.0.lock();
        match locks.get_mut(self.id) {
            Some(Entry { jobs: jobs @ 2.., .. }) => *jobs -= 1,
            _ => drop(locks.remove(self.id)),
        }
    }
}
