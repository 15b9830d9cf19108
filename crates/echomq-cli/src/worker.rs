//! The handler behind `consume` and `job work`: it prints each item, or hands it to a child.
//! An item is done only once its line has left the process.

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use echomq::{Delivery, Job, Verdict};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::exec::{Answer, Children};
use crate::failure::{Failure, Result};
use crate::output::{Printer, json};
use crate::{shutdown, time};

/// Printing costs next to nothing, so its speed is the number of items that one round trip brings.
const PRINT_CONCURRENCY: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    /// Run this shell command; for each JSON line that it reads, it writes `ok`, `retry [REASON]` or `dead [REASON]`
    #[arg(long, value_name = "CMD")]
    exec: Option<String>,
    /// Restart a child that takes longer than this over one line
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = time::duration, requires = "exec")]
    timeout: Duration,
    /// How many to handle at once, with a child for each [default: 1 with --exec]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    concurrency: Option<u16>,
    /// Give up after this many attempts
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub max_attempts: u32,
    /// Exit once nothing is left to do
    #[arg(long)]
    pub drain: bool,
}

impl Options {
    pub fn concurrency(&self) -> usize {
        self.concurrency.map_or(if self.exec.is_some() { 1 } else { PRINT_CONCURRENCY }, usize::from)
    }
}

pub enum Item {
    Event(Delivery),
    Job(Job),
}

impl Item {
    fn write_json(&self, line: &mut Vec<u8>) {
        match self {
            Self::Event(delivery) => json::event(line, delivery, &[("attempts", delivery.attempt().into())]),
            Self::Job(job) => {
                line.extend(format!("{{\"id\":\"{}\",\"payload\":", job.id()).bytes());
                json::bytes(line, job.payload());
                line.extend(format!(",\"attempts\":{}}}", job.attempt()).bytes());
            }
        }
    }

    fn print(&self, printer: &mut Printer) -> Result {
        match self {
            Self::Event(delivery) => printer.event_with(delivery, &[("attempts", delivery.attempt().into())]),
            Self::Job(job) => printer.row(
                |line| self.write_json(line),
                || {
                    let (id, attempts) = (job.id().to_string().into(), job.attempt().to_string().into());
                    vec![
                        ("id".into(), id),
                        ("attempts".into(), attempts),
                        ("payload".into(), json::text(job.payload())),
                    ]
                },
            ),
        }
    }
}

type Printed = oneshot::Sender<()>;

#[derive(Clone)]
enum Sink {
    Children(Arc<Children>),
    Printer(mpsc::SyncSender<(Item, Printed)>),
}

/// A stop that was asked for by a signal, or by a failure that no retry can mend.
#[derive(Clone)]
struct Stop {
    token: CancellationToken,
    failure: Arc<OnceLock<Failure>>,
}

impl Stop {
    fn fail(&self, failure: Failure) {
        self.failure.get_or_init(|| failure);
        self.token.cancel();
    }
}

#[derive(Clone)]
pub struct Worker {
    sink: Sink,
    stop: Stop,
}

impl Worker {
    pub fn new(options: &Options, mut printer: Printer) -> Result<Self> {
        let stop = Stop { token: shutdown::on_signal()?, failure: Arc::default() };
        if let Some(command) = &options.exec {
            return Ok(Self {
                sink: Sink::Children(Arc::new(Children::new(command.clone(), options.timeout))),
                stop,
            });
        }
        // A full pipe blocks this thread only, so claims are still kept alive.
        let (items, inbox) = mpsc::sync_channel(options.concurrency());
        let on_failure = stop.clone();
        std::thread::spawn(move || {
            print_all(&inbox, &mut printer).map_err(|failure| on_failure.fail(failure))
        });
        Ok(Self { sink: Sink::Printer(items), stop })
    }

    pub fn stopped(&self) -> impl Future<Output = ()> + Send + use<> {
        self.stop.token.clone().cancelled_owned()
    }

    /// Items print in the order of these calls.
    pub fn handle(&self, item: Item) -> BoxFuture<'static, Verdict> {
        match self.sink.clone() {
            Sink::Printer(items) => {
                let (printed, receipt) = oneshot::channel();
                let sent = items.send((item, printed)).is_ok();
                async move {
                    if sent && receipt.await.is_ok() {
                        Verdict::Done
                    } else {
                        Verdict::Retry("stdout is closed".to_owned())
                    }
                }
                .boxed()
            }
            Sink::Children(children) => ask(children, item, self.stop.clone()).boxed(),
        }
    }

    pub async fn finish(self) -> Result {
        if let Sink::Children(children) = &self.sink {
            children.close().await;
        }
        self.stop.failure.get().cloned().map_or(Ok(()), Err)
    }
}

async fn ask(children: Arc<Children>, item: Item, stop: Stop) -> Verdict {
    let mut line = Vec::new();
    item.write_json(&mut line);
    line.push(b'\n');
    match children.ask(&line).await {
        Ok(Answer::Ok) => Verdict::Done,
        Ok(Answer::Retry(reason)) => Verdict::Retry(reason),
        Ok(Answer::Dead(reason)) => Verdict::GiveUp(reason),
        Err(failure) => {
            stop.fail(failure.clone());
            Verdict::Retry(failure.message)
        }
    }
}

fn print_all(inbox: &mpsc::Receiver<(Item, Printed)>, printer: &mut Printer) -> Result {
    while let Ok(first) = inbox.recv() {
        let batch: Vec<_> = [first].into_iter().chain(inbox.try_iter()).collect();
        batch.iter().try_for_each(|(item, _)| item.print(printer))?;
        printer.flush()?;
        for (_, printed) in batch {
            // A handler that was cancelled no longer waits for this.
            printed.send(()).ok();
        }
    }
    Ok(())
}
