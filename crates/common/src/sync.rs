//! How a mutex is locked.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Poison is passed over: one task's panic must not fail every later request.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
