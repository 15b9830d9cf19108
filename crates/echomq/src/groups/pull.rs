//! The pull form of a member: a stream of deliveries, each settled by whoever holds it.
//!
//! It is an ordinary member in a task of its own. That member's handler passes each event on, and waits for its verdict.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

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
    verdict: oneshot::Sender<Verdict>,
}

/// A delivery that waits for its holder's verdict. If it is dropped without one, that is a failed attempt.
#[must_use = "the event is delivered again unless this is settled"]
pub struct HeldDelivery {
    delivery: Delivery,
    verdict: Option<oneshot::Sender<Verdict>>,
}

/// The member's end of the stream.
pub(super) struct Offers(mpsc::Sender<Offer>);

impl Offers {
    /// Gives `None` if the stream is closed before anyone has taken the event.
    pub(super) fn offer(&self, delivery: Delivery) -> impl Future<Output = Option<Verdict>> + use<> {
        let (verdict, answer) = oneshot::channel();
        // It is sent here and now, which keeps the order. There is room for every handler's, unless some have timed out.
        let sent = self.0.try_send(Offer { delivery, verdict });
        async move {
            match sent {
                Err(mpsc::error::TrySendError::Full(_)) => {
                    Some(Verdict::Retry("nobody is taking deliveries".to_owned()))
                }
                _ => answer.await.ok(),
            }
        }
    }
}

impl Deliveries {
    /// `run_member` must offer no more than `concurrency` events at a time, and stop when the token is cancelled.
    pub(super) fn new(
        concurrency: usize,
        run_member: impl FnOnce(Offers, CancellationToken) -> BoxFuture<'static, Result<()>>,
    ) -> Self {
        let (sender, offers) = mpsc::channel(concurrency);
        let stop = CancellationToken::new();
        Self { offers, member: MemberTask::NotStarted(run_member(Offers(sender), stop.clone())), stop }
    }

    /// Stops the member, and waits until every delivery that was taken has been settled with the server.
    /// The events that were not taken go to its peers, and lose no attempt.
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
        while let Some(Offer { delivery, verdict }) = ready!(self.offers.poll_recv(context)) {
            // Nobody waits for the verdict on an attempt that has timed out.
            if !verdict.is_closed() {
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
