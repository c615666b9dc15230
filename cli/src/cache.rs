//! Values that parallel jobs share.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock};

/// Computes each value once, without blocking the users of other keys.
pub struct Cache<Key, Value>(Mutex<HashMap<Key, Arc<OnceLock<Value>>>>);

impl<Key: Hash + Eq, Value: Clone> Cache<Key, Value> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get_or_compute(&self, key: Key, compute: impl FnOnce() -> Value) -> Value {
        let cell = self.0.lock().expect("no thread panics").entry(key).or_default().clone();
        cell.get_or_init(compute).clone()
    }
}
