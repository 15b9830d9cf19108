//! Names the traits that each public type implements, so that losing one stops this from compiling.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::{Bound, Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::str::FromStr;
use std::time::SystemTime;

use echomq::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// `implement!([Types] => Bounds)` compiles only if each of the types meets the bounds.
macro_rules! implement {
    ([$($type:ty),+] => $($bounds:tt)+) => {{
        fn check<T: $($bounds)+>() {}
        $(check::<$type>();)+
    }};
}

pub fn handles<F: Fold, D: Decider>() {
    implement!([Bus, BusBuilder, Connector, LocalServer, Stream, Queue] => Clone + Debug + Send + Sync);
    implement!([Archiver, Handled, Table, Projection<F>, Entity<D>, Minter] => Clone + Debug + Send + Sync);
    implement!([ArchiverHandle, Group, Worker, Append<EventId>] => Debug + Send + Sync);
    implement!([Folding<F>, TableBuilder] => Debug + Send + Sync);
    implement!([Events] => futures::Stream<Item = Result<Event>> + Debug + Send + Sync + Unpin);
    implement!([Items<u8>] => futures::Stream<Item = Result<u8>> + Debug + Send + Unpin);
    implement!([Entities<D>] => Clone + Debug + Send + Sync);
    implement!([Deliveries] => futures::Stream<Item = Result<HeldDelivery>> + Debug + Send + Unpin);
    implement!([HeldDelivery] => Debug + Send + Sync);
    implement!([BusBuilder, Minter] => Default);
    implement!([tokio::net::TcpStream] => Socket);
}

pub fn values() {
    implement!([Error] => std::error::Error + Clone + Send + Sync + UnwindSafe + RefUnwindSafe);
    implement!([ErrorKind] => Copy + Debug + Eq + Hash);
    implement!([At, Window, Start, Attach, Durability, Backoff, Enqueued] => Copy + Debug + Eq + Send + Sync);
    implement!([Field<'static>, ReadCost, GapCause, Severity] => Copy + Debug + Eq + Send + Sync);
    implement!([Event, Gap, Policy, Verdict, Sweep, Rows] => Clone + Debug + Eq + Send + Sync);
    implement!([QueueInfo, DeadJob, Folded<u8>] => Clone + Debug + Eq + Send + Sync);
    implement!([NewEvent, NewJob, Job, Delivery, DeadLetter, Claimed] => Clone + Debug + Send + Sync);
    implement!([StreamInfo, SegmentInfo, GroupInfo, Finding] => Clone + Debug + Serialize + Send + Sync);
    implement!([NewEvent, Policy, Backoff, Sweep, QueueInfo, Folded<u8>, ReadCost, EntryId] => Default);
    implement!([Sweep, QueueInfo, Severity, StreamName] => Serialize);
    implement!([Policy, Gap, GapCause] => Serialize + DeserializeOwned);
    implement!([Repeat] => Copy + Debug + Eq + Send + Sync);
    implement!([Appended<EventId>] => Clone + Debug + Eq + Send + Sync);
    implement!([Credentials] => Clone + Debug + Send + Sync);
    implement!([StreamPattern] => Clone + Debug + Display + Eq + FromStr + Serialize + DeserializeOwned + Send + Sync);
    implement!([StreamSummary] => Clone + Debug + Serialize + Send + Sync);
    implement!([Census] => Clone + Debug + Default + Send + Sync);
    implement!([StreamPage] => Debug + Send + Sync);
    implement!([JobInfo, MemberInfo] => Clone + Debug + Send + Sync);
    implement!([JobState] => Copy + Debug + Eq + Serialize + DeserializeOwned + Send + Sync);
    implement!([Gap] => Display);
    implement!([Severity] => Ord);
}

pub fn ids() {
    implement!([EntryId, EventId, BrandedId, Snowflake] => Copy + Debug + Display + Ord + Hash + Send + Sync);
    implement!([EntryId, EventId, BrandedId] => FromStr<Err = Error> + Serialize + DeserializeOwned);
    implement!([StreamName] => FromStr<Err = Error> + Clone + Debug + Display + Ord + Hash + Send + Sync);
}

pub fn conversions() {
    implement!([EntryId, Snowflake] => Into<EventId>);
    implement!([EntryId, EventId, Timestamp, SystemTime] => Into<At>);
    implement!([RangeFull, Range<At>, RangeInclusive<At>, RangeFrom<At>] => Into<Window>);
    implement!([RangeTo<At>, RangeToInclusive<At>, (Bound<At>, Bound<At>)] => Into<Window>);
    implement!([[(&str, &str); 1], Vec<(String, Vec<u8>)>] => Into<NewEvent>);
    implement!([NewEvent] => FromIterator<(String, String)>);
    implement!([&str, String, &[u8], Vec<u8>] => Into<NewJob>);
    implement!([(), Result<(), String>, Result<Verdict>] => Into<Verdict>);
    implement!([BrandedId, &str, String] => Into<JobRef>);
    implement!([Event, u64] => FromEvent);
}
