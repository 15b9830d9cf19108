//! What the server has made of a client's connection, as far as that bears on the gateway's part in its commands.
//!
//! It changes only on the server's word, so a `SELECT` that is refused selects nothing. Nothing here does I/O.

use std::sync::Arc;

use echomq::internal::stock::{StockStream, Wish};

use super::command::{ChannelKind, Effect};
use super::step::Step;

/// The gateway stops following a connection whose transaction has more `SELECT`s than this.
const MAX_QUEUED_SELECTS: usize = 1024;
/// A further wish is dropped. That only keeps its events in memory until the producer's next one.
const MAX_QUEUED_WISHES: usize = 1024;

#[derive(Default)]
pub(super) struct ConnectionState {
    pub(super) database: u32,
    pub(super) uses_resp3: bool,
    /// Once this is set, replies cannot be matched to commands, and everything is passed on unread.
    pub(super) has_lost_track: bool,
    /// Whether the server has accepted a command that only a client which has logged in may send.
    pub(super) is_logged_in: bool,
    pub(super) is_watching: bool,
    transaction: Option<Transaction>,
    plain_subscriptions: usize,
    pattern_subscriptions: usize,
    shard_subscriptions: usize,
}

/// Each of its commands that matters comes with its index, which is also that of its result in the reply to `EXEC`.
#[derive(Default)]
pub(super) struct Transaction {
    queued_commands: usize,
    pub(super) selects: Vec<(usize, u32)>,
    pub(super) steps: Vec<(usize, Box<Step>)>,
    /// The trims that were left out of its appends.
    wishes: Vec<(Arc<StockStream>, Wish)>,
}

impl Transaction {
    /// Call this once its `EXEC` has succeeded.
    pub(super) fn note_wishes(&self) {
        for (stream, wish) in &self.wishes {
            stream.note_wish(*wish);
        }
    }
}

impl ConnectionState {
    pub(super) fn transaction(&self) -> Option<&Transaction> {
        self.transaction.as_ref()
    }

    /// In RESP2 a subscriber can run no other commands, and its messages look like ordinary arrays.
    pub(super) fn is_resp2_subscriber(&self) -> bool {
        let subscriptions = [self.plain_subscriptions, self.pattern_subscriptions, self.shard_subscriptions];
        !self.uses_resp3 && subscriptions.iter().any(|&count| count > 0)
    }

    /// Takes in the type byte of a command's one reply. A `+` is `OK` or `QUEUED`.
    pub(super) fn note_reply(&mut self, effect: Effect, reply_kind: u8) {
        // QUIT and RESET need no login. The one ends the connection, and the other is dealt with below.
        self.is_logged_in |= reply_kind != b'-';
        match (effect, reply_kind, &mut self.transaction) {
            (Effect::None | Effect::Unwatch, b'+', Some(transaction)) => transaction.queued_commands += 1,
            (Effect::Select(database), b'+', Some(transaction)) => {
                transaction.selects.push((transaction.queued_commands, database));
                transaction.queued_commands += 1;
                self.has_lost_track = transaction.selects.len() > MAX_QUEUED_SELECTS;
            }
            (Effect::Select(database), b'+', None) => self.database = database,
            // HELLO answers in the protocol that is then in force, with an array or with a map.
            (Effect::Hello, b'*', _) => self.uses_resp3 = false,
            (Effect::Hello, b'%', _) => self.uses_resp3 = true,
            (Effect::Reset, b'+', _) => *self = Self::default(),
            (Effect::Watch, b'+', _) => self.is_watching = true,
            (Effect::Unwatch, b'+', None) => self.is_watching = false,
            (Effect::Multi, b'+', _) => self.transaction = Some(Transaction::default()),
            (Effect::Discard, b'+', _) => drop(self.end_transaction()),
            _ => {}
        }
    }

    /// Takes in the type byte of the reply to what stands for a step in a transaction.
    pub(super) fn note_queued_step(&mut self, step: Box<Step>, reply_kind: u8) {
        if let (b'+', Some(transaction)) = (reply_kind, &mut self.transaction) {
            transaction.steps.push((transaction.queued_commands, step));
            transaction.queued_commands += 1;
        }
    }

    /// Takes in the wish of an append that the server has accepted. In a transaction, that is not the last word.
    pub(super) fn note_accepted_wish(&mut self, stream: &Arc<StockStream>, wish: Wish) {
        let Some(Transaction { wishes, .. }) = &mut self.transaction else {
            return stream.note_wish(wish);
        };
        if wishes.len() < MAX_QUEUED_WISHES {
            wishes.push((Arc::clone(stream), wish));
        }
    }

    pub(super) fn end_transaction(&mut self) -> Transaction {
        self.is_watching &= self.transaction.is_none();
        self.transaction.take().unwrap_or_default()
    }

    pub(super) fn subscriptions(&self, kind: ChannelKind) -> usize {
        match kind {
            ChannelKind::Plain => self.plain_subscriptions,
            ChannelKind::Pattern => self.pattern_subscriptions,
            ChannelKind::Shard => self.shard_subscriptions,
        }
    }

    /// Takes in the count from a confirmation. The server counts plain channels and patterns as one sum.
    pub(super) fn note_subscription_count(&mut self, kind: ChannelKind, count: usize) {
        match kind {
            ChannelKind::Plain => self.plain_subscriptions = count.saturating_sub(self.pattern_subscriptions),
            ChannelKind::Pattern => {
                self.pattern_subscriptions = count.saturating_sub(self.plain_subscriptions)
            }
            ChannelKind::Shard => self.shard_subscriptions = count,
        }
    }
}
