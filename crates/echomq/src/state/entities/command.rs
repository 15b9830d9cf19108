//! A command as the caller builds it.

use std::fmt;
use std::time::Duration;

use futures::future::BoxFuture;

use super::decider::Decider;
use super::execution::{Executed, Execution, States};
use crate::log::{Append, Durability};
use crate::model::error::Result;
use crate::model::id::EventId;

/// A command that is carried out when it is awaited. It gives what it [came to](Executed), or the decider's refusal.
///
/// Its options are those of an [`Append`], and take effect in the same atomic step as its events.
/// If it is refused, or leads to no event, nothing is written at all.
///
/// ```
/// # use echomq::{Decider, Policy};
/// # #[derive(Default)] struct Stock(u32);
/// # impl Decider for Stock {
/// #     type Command = u32; type Event = u32; type Error = &'static str;
/// #     fn decide(&self, count: &u32) -> Result<Vec<u32>, &'static str> { Ok(vec![*count]) }
/// #     fn apply(&mut self, count: &u32) { self.0 += count }
/// # }
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let stock = echomq::Bus::ephemeral().await?.stream("shop", "stock")?;
/// # stock.set_policy(Policy::archive().key_field("sku")).await?;
/// let shelf = stock.entity::<Stock>("A-1");
/// let first = shelf.command(&5).once("delivery-17").field("by", "warehouse").await??;
/// let again = shelf.command(&5).once("delivery-17").await??;
///
/// assert!(again.is_repeat);
/// assert_eq!((again.state.0, again.events[0].id), (5, first.events[0].id));
/// # Ok(()) }
/// ```
#[must_use = "nothing is decided until this is awaited"]
pub struct Command<'a, D: Decider, S = D> {
    pub(super) execution: Execution<'a, D>,
    /// Turns the states of its entities into what the caller gets.
    pub(super) output: fn(States<D>) -> S,
}

impl<D: Decider, S> Command<'_, D, S> {
    pub(crate) fn with_append(
        mut self,
        change: impl FnOnce(Append<Vec<EventId>>) -> Append<Vec<EventId>>,
    ) -> Self {
        self.execution.append = change(self.execution.append);
        self
    }

    /// A repeat with this token within ten minutes appends nothing, and gives the events of the first time.
    /// That holds even if the entity would now refuse it. A refusal does not use the token.
    ///
    /// Tokens are shared by the whole stream. The commands are not compared, so a token must name one request.
    pub fn once(self, token: impl Into<String>) -> Self {
        self.with_append(|append| append.once(token))
    }

    /// Like [`once`](Self::once), with a window of your choice.
    pub fn once_within(self, token: impl Into<String>, window: Duration) -> Self {
        self.with_append(|append| append.once_within(token, window))
    }

    /// See [`Append::wait_for`].
    pub fn wait_for(self, durability: Durability) -> Self {
        self.with_append(|append| append.wait_for(durability))
    }

    /// Adds a field to each of its events, such as who gave the command and why. The events must not have it already.
    pub fn field(mut self, name: impl Into<String>, value: impl AsRef<[u8]>) -> Self {
        self.execution.more_fields.push((name.into(), value.as_ref().to_vec()));
        self
    }
}

impl<'a, D: Decider, S: Send + 'a> IntoFuture for Command<'a, D, S> {
    type Output = Result<Result<Executed<S, D::Event>, D::Error>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let outcome = self.execution.run().await?;
            Ok(outcome.map(|Executed { state, events, is_repeat }| Executed {
                state: (self.output)(state),
                events,
                is_repeat,
            }))
        })
    }
}

impl<D: Decider, S> fmt::Debug for Command<'_, D, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<_> = self.execution.steps.iter().map(|(key, _)| key).collect();
        f.debug_struct("Command").field("keys", &keys).finish_non_exhaustive()
    }
}
