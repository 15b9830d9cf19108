//! The options of a command that reach into groups and jobs, of which entities know nothing.

use crate::{Command, Decider, Delivery, JobRef, NewJob};

impl<D: Decider, S> Command<'_, D, S> {
    /// See [`Append::enqueue`](crate::Append::enqueue).
    pub fn enqueue(self, job: impl Into<NewJob>) -> Self {
        self.with_append(|append| append.enqueue(job))
    }

    /// See [`Append::cancel_job`](crate::Append::cancel_job).
    pub fn cancel_job(self, job: impl Into<JobRef>) -> Self {
        self.with_append(|append| append.cancel_job(job))
    }

    /// See [`Append::acking`](crate::Append::acking). A command that writes nothing acks nothing, and leaves that
    /// to the handler's verdict.
    pub fn acking(self, delivery: &Delivery) -> Self {
        self.with_append(|append| append.acking(delivery))
    }
}
