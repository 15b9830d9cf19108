//! The pull form of a member: a stream of deliveries, each settled by whoever holds it.
//!
//! It is an ordinary member in a task of its own. That member's handler passes each event on, and waits for its verdict.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::delivery::Delivery;
use crate::handler::Verdict;
use crate::model::error::{Result, task_failed};

/// A member's events as a [`futures::Stream`]. [`Group::deliveries`](crate::Group::deliveries) has an example.
///
/// It starts when first polled. Once it is dropped, the member stops in the background.
#[must_use = "nothing is delivered until this is polled"]
pub struct Deliveries {
    offers: mpsc::Receiver<Offer>,
    stop: CancellationToken,
    member: MemberTask,
}

enum MemberTask {
    NotStarted(BoxFuture<'static, Result<()>>),
    Running(JoinHandle<Result<()>>),
    Ended,
}

/// An event that has yet to be taken from the stream.
pub(super) struct Offer {
    delivery: Delivery,
    taken: oneshot::Sender<()>,
    verdict: oneshot::Sender<Verdict>,
}

/// A delivery that waits for its holder's verdict. If it is dropped without one, that is a failed attempt.
#[must_use = "the event is delivered again unless this is settled"]
pub struct HeldDelivery {
    delivery: Delivery,
    verdict: Option<oneshot::Sender<Verdict>>,
}

/// The member's end of the stream.
pub(super) struct Offers {
    sender: mpsc::Sender<Offer>,
    pub(super) stop: CancellationToken,
    /// This counts from when a delivery is taken, since a caller that is busy elsewhere has not failed at it.
    timeout: Option<Duration>,
}

impl Offers {
    /// Gives `None` if the member stops before anyone has taken the event.
    pub(super) fn offer(&self, delivery: Delivery) -> impl Future<Output = Option<Verdict>> + use<> {
        let (taken, mut is_taken) = oneshot::channel();
        let (verdict, answer) = oneshot::channel();
        // It is sent here and now, which keeps the order. The channel has room for every handler's offer, so this fails
        // only once the stream has been dropped, and then nobody takes the event.
        drop(self.sender.try_send(Offer { delivery, taken, verdict }));
        let (stop, timeout) = (self.stop.clone(), self.timeout);
        async move {
            if let Some(taken) = stop.run_until_cancelled(&mut is_taken).await {
                taken.ok()?;
            } else {
                is_taken.close();
                is_taken.try_recv().ok()?;
            }
            let Some(timeout) = timeout else {
                return answer.await.ok();
            };
            let overdue = |_| Some(Verdict::Retry(format!("its holder did not settle it in {timeout:?}")));
            tokio::time::timeout(timeout, answer).await.map_or_else(overdue, Result::ok)
        }
    }
}

impl Deliveries {
    /// `run_member` must offer no more than `concurrency` events at a time, and stop when their token is cancelled.
    pub(super) fn new(
        concurrency: usize,
        timeout: Option<Duration>,
        run_member: impl FnOnce(Offers) -> BoxFuture<'static, Result<()>>,
    ) -> Self {
        let (sender, offers) = mpsc::channel(concurrency);
        let stop = CancellationToken::new();
        let member = MemberTask::NotStarted(run_member(Offers { sender, stop: stop.clone(), timeout }));
        Self { offers, member, stop }
    }

    /// Stops the member, and waits until every delivery that was taken has been settled with the server.
    /// The events that were not taken go to its peers, and lose no attempt.
    ///
    /// So settle or drop those that you hold first, or it waits for ever.
    pub async fn close(mut self) -> Result<()> {
        let member = std::mem::replace(&mut self.member, MemberTask::Ended);
        drop(self);
        match member {
            MemberTask::Running(task) => task.await.map_err(task_failed)?,
            MemberTask::NotStarted(_) | MemberTask::Ended => Ok(()),
        }
    }
}

impl Drop for Deliveries {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl futures::Stream for Deliveries {
    type Item = Result<HeldDelivery>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.member = match std::mem::replace(&mut self.member, MemberTask::Ended) {
            MemberTask::NotStarted(run) => MemberTask::Running(tokio::spawn(run)),
            started => started,
        };
        while let Some(Offer { delivery, taken, verdict }) = ready!(self.offers.poll_recv(context)) {
            // A member that is stopping has withdrawn its offers.
            if taken.send(()).is_ok() {
                return Poll::Ready(Some(Ok(HeldDelivery { delivery, verdict: Some(verdict) })));
            }
        }

        let MemberTask::Running(task) = &mut self.member else {
            return Poll::Ready(None);
        };
        let ending = ready!(task.poll_unpin(context)).map_err(task_failed).flatten();
        self.member = MemberTask::Ended;
        Poll::Ready(ending.err().map(Err))
    }
}

impl HeldDelivery {
    /// Says that it is finished.
    pub fn ack(self) {
        self.settle(Verdict::Done);
    }

    /// Gives the verdict that a handler would return. The member tells the server in the background.
    pub fn settle(mut self, verdict: impl Into<Verdict>) {
        self.send(verdict.into());
    }

    /// If the attempt has timed out, nobody is waiting, and the event is delivered again.
    fn send(&mut self, verdict: Verdict) {
        if let Some(sender) = self.verdict.take() {
            drop(sender.send(verdict));
        }
    }
}

impl Drop for HeldDelivery {
    fn drop(&mut self) {
        if self.verdict.is_some() {
            self.send(Verdict::Retry("its delivery was dropped without a verdict".to_owned()));
        }
    }
}

impl Deref for HeldDelivery {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        &self.delivery
    }
}

impl fmt::Debug for HeldDelivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HeldDelivery").field(&self.delivery).finish()
    }
}

impl fmt::Debug for Deliveries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deliveries").finish_non_exhaustive()
    }
}
