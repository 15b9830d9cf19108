//! Given, when, then: tests for deciders, with no server and no runtime.

use std::fmt::Debug;

use super::Decider;

/// A decider in the state that some events lead to.
///
/// ```
/// # use echomq::{Decider, Given};
/// # #[derive(Default)] struct Stock(u32);
/// # impl Decider for Stock {
/// #     type Command = u32; type Event = i64; type Error = &'static str;
/// #     fn decide(&self, n: &u32) -> Result<Vec<i64>, &'static str> {
/// #         if *n <= self.0 { Ok(vec![-i64::from(*n)]) } else { Err("too few") }
/// #     }
/// #     fn apply(&mut self, change: &i64) { self.0 = (i64::from(self.0) + change) as u32 }
/// # }
/// Given::<Stock>::events([5]).when(&3).then([-3]).when(&3).then_refused("too few");
/// ```
#[derive(Debug)]
pub struct Given<D>(D);

/// A decision, to be checked.
#[derive(Debug)]
#[must_use = "nothing is checked until `then` or `then_refused` is called"]
pub struct Then<D: Decider> {
    given: Given<D>,
    decision: Result<Vec<D::Event>, D::Error>,
}

impl<D: Decider> Given<D> {
    /// Starts from these events.
    pub fn events(events: impl IntoIterator<Item = D::Event>) -> Self {
        Self(D::default()).and(events)
    }

    /// Decides on a command.
    pub fn when(self, command: &D::Command) -> Then<D> {
        Then { decision: self.0.decide(command), given: self }
    }

    fn and(mut self, events: impl IntoIterator<Item = D::Event>) -> Self {
        events.into_iter().for_each(|event| self.0.apply(&event));
        self
    }
}

impl<D: Decider<Event: Debug + PartialEq, Error: Debug + PartialEq>> Then<D> {
    /// Panics unless exactly these events were decided on, then applies them.
    #[track_caller]
    pub fn then(self, expected: impl IntoIterator<Item = D::Event>) -> Given<D> {
        assert_eq!(self.decision, Ok(expected.into_iter().collect()));
        self.given.and(self.decision.into_iter().flatten())
    }

    /// Panics unless the command was refused with this error.
    #[track_caller]
    pub fn then_refused(self, expected: D::Error) -> Given<D> {
        assert_eq!(self.decision, Err(expected));
        self.given
    }
}
