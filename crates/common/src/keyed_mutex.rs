//! A mutex for each key, so that work on one thing is done one piece at a time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::OwnedMutexGuard;

/// A key is forgotten once nobody holds its lock or waits for it.
#[derive(Default)]
pub struct KeyedMutex(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl KeyedMutex {
    /// Waits for those who came earlier with this key. The lock is held until the guard is dropped.
    pub async fn lock(&self, key: String) -> OwnedMutexGuard<()> {
        self.mutex_for(key).lock_owned().await
    }

    fn mutex_for(&self, key: String) -> Arc<tokio::sync::Mutex<()>> {
        let mut mutexes = crate::sync::lock(&self.0);
        mutexes.retain(|_, mutex| mutex.strong_count() > 0);
        let mutex = mutexes.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        mutexes.insert(key, Arc::downgrade(&mutex));
        mutex
    }
}
