//! The handle that can write. It exists only inside a write, and collects the write's effects.

use std::ops::{Deref, DerefMut};

use super::db::Db;
use crate::model::Effect;

pub struct Transaction {
    pub(super) db: Db,
    pub(super) effects: Vec<Effect>,
    pub(super) now: i64,
}

impl Transaction {
    pub(super) fn on(db: Db, now: i64) -> Self {
        Self { db, effects: Vec::new(), now }
    }

    /// When this write began, in seconds since 1970.
    pub fn now(&self) -> i64 {
        self.now
    }

    pub(super) fn cause(&mut self, effect: Effect) {
        self.effects.push(effect);
    }
}

impl Deref for Transaction {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.db
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Db {
        &mut self.db
    }
}
