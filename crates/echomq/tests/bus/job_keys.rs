//! A job that is waiting can be replaced, cancelled or moved, by its id or by a key of the caller's.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use echomq::{ErrorKind, Job, NewJob, Queue, Timestamp};
use testkit::Proxy;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Runs the queue until it is empty, and returns each job's key and payload.
async fn work(queue: &Queue) -> Vec<String> {
    let ran = Arc::new(Mutex::new(Vec::new()));
    let handler = |job: Job| {
        ran.lock().unwrap().push(format!("{}={}", job.key().unwrap_or_default(), job.text().unwrap()));
        async {}
    };
    queue.worker().drain().run(handler).await.unwrap();
    ran.lock().unwrap().clone()
}

#[tokio::test]
async fn a_waiting_job_is_replaced_cancelled_or_moved_and_leaves_nothing_behind() {
    let world = World::new().await;
    let queue = world.bus().await.queue("test").unwrap();
    let first = queue.enqueue(NewJob::new("old").key("a").delay(HOUR)).await.unwrap();
    queue.enqueue(NewJob::new("new").key("a")).await.unwrap();
    queue.enqueue(NewJob::new("sooner").key("b").delay(HOUR)).await.unwrap();
    queue.enqueue(NewJob::new("later").key("c")).await.unwrap();
    let keyless = queue.enqueue("never").await.unwrap();

    assert!(!queue.cancel(first.id).await.unwrap());
    assert!(queue.cancel(keyless.id).await.unwrap());
    assert!(queue.reschedule("b", Timestamp::UNIX_EPOCH).await.unwrap());
    assert!(queue.reschedule_in("c", HOUR).await.unwrap());
    let info = queue.info().await.unwrap();
    assert_eq!((info.pending, info.scheduled), (2, 1));
    assert!(queue.cancel("c").await.unwrap() && !queue.cancel("c").await.unwrap());

    assert_eq!(work(&queue).await, ["a=new", "b=sooner"]);
    assert_eq!(world.keys("emq:{test}:job*").await, [""; 0]);
    fails(queue.cancel("").await, ErrorKind::Invalid);
}

#[tokio::test]
async fn a_running_job_is_left_alone_and_its_key_passes_to_the_next() {
    let world = World::new().await;
    let queue = world.bus().await.queue("test").unwrap();
    queue.enqueue(NewJob::new("running").key("a")).await.unwrap();
    let (finished, stop) = tokio::sync::oneshot::channel::<()>();
    let finished = Arc::new(Mutex::new(Some(finished)));
    let handler = |job: Job| {
        let (queue, finished) = (queue.clone(), finished.lock().unwrap().take());
        async move {
            assert!(!queue.cancel("a").await? && !queue.reschedule_in(job.id(), HOUR).await?);
            queue.enqueue(NewJob::new("next").key("a").delay(HOUR)).await?;
            drop(finished);
            echomq::Result::<()>::Ok(())
        }
    };
    queue.worker().until(async { drop(stop.await) }).run(handler).await.unwrap();
    assert_eq!(queue.info().await.unwrap().completed, 1);
    assert!(queue.cancel("a").await.unwrap());
}

#[tokio::test]
async fn a_cancel_lands_with_its_append_and_says_so_even_if_its_reply_is_lost() {
    let world = World::new().await;
    let proxy = Proxy::to(world.server.port()).await;
    let bus = world.builder().url(proxy.url()).connect().await.unwrap();
    let queue = bus.queue("test").unwrap();
    queue.enqueue_all(["first", "second"].map(|key| NewJob::new("job").key(key))).await.unwrap();

    fails(log(&bus).append(numbered(0)).expect(entry(1, 1)).cancel_job("first").await, ErrorKind::Conflict);
    assert_eq!(queue.info().await.unwrap().pending, 2);
    log(&bus).append(numbered(0)).cancel_job("first").cancel_job("absent").await.unwrap();

    proxy.drop_reply_to(b"second");
    assert!(queue.cancel("second").await.unwrap());
    assert_eq!((proxy.pending_faults(), queue.info().await.unwrap().pending), (0, 0));
}

#[tokio::test]
async fn keys_whose_jobs_another_clients_worker_has_finished_are_cleared_away() {
    let world = World::new().await;
    let queue = world.bus().await.queue("test").unwrap();
    for key in 0..500 {
        let job = queue.enqueue(NewJob::new("job").key(key.to_string())).await.unwrap();
        world.run(&format!("DEL emq:{{test}}:job:{}", job.id)).await;
    }
    assert!(world.stock.run::<u64>(&["HLEN", "emq:{test}:job-keys"]).await <= 3);
}
