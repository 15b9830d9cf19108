//! The trims that the gateway's clients ask for. They are recorded as wishes, for the archiver to carry out.

use super::lua::{HIDDEN, HIDDEN_KEYS, IDS, STREAM_STATE};
use super::stream::LiveStream;
use crate::model::error::Result;
use crate::model::id::EntryId;
use crate::valkey::Script;

static RECORD_WISH: Script = Script::allow_oom(&[IDS, STREAM_STATE, include_str!("lua/record_wish.lua")]);
static FORCE_WISHES: Script =
    Script::allow_oom(&[IDS, STREAM_STATE, HIDDEN, HIDDEN_KEYS, include_str!("lua/force_wishes.lua")]);

/// What a client has asked to trim. The default asks for nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Wish {
    /// All but this many of the newest entries.
    pub max_length: Option<u64>,
    /// The entries before this id.
    pub first_kept: Option<EntryId>,
}

impl Wish {
    /// Returns the wish that asks for all that either does.
    pub fn and(self, other: Self) -> Self {
        Self {
            max_length: self.max_length.into_iter().chain(other.max_length).min(),
            first_kept: self.first_kept.max(other.first_kept),
        }
    }
}

impl LiveStream {
    /// Returns false if the stream has yet to be given its policy.
    pub(crate) async fn record_wish(&self, wish: Wish) -> Result<bool> {
        let record =
            self.script(&RECORD_WISH, []).arg(wish.max_length).arg(wish.first_kept.map(EntryId::before));
        self.call_yes_or_no(record).await
    }

    /// Carries out some of the recorded wishes and deletes, and `wish`, even where that loses events.
    /// Returns how many entries went.
    pub(crate) async fn force_wishes(&self, wish: Wish) -> Result<u64> {
        let force =
            self.hidden_script(&FORCE_WISHES).arg(wish.max_length).arg(wish.first_kept.map(EntryId::before));
        self.call(force).await?.count()
    }
}
