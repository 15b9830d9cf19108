//! Sorts events by time in bounded memory: sorted runs spill to one temporary file, and are merged.
//! Events of the same millisecond keep their order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use echomq::NewEvent;

/// Roughly what an event costs in memory beyond its names and values.
const OVERHEAD: usize = 300;

pub type Timed = (u64, NewEvent);
pub type Sorted = Box<dyn Iterator<Item = io::Result<Timed>> + Send>;

pub struct Sorter {
    budget: usize,
    held: Vec<Timed>,
    bytes: usize,
    spill: Option<Arc<File>>,
    runs: Vec<Run>,
}

impl Sorter {
    pub fn new(budget: usize) -> Self {
        Self { budget, held: Vec::new(), bytes: 0, spill: None, runs: Vec::new() }
    }

    pub fn push(&mut self, ms: u64, event: NewEvent) -> io::Result<()> {
        self.bytes += event.size() + OVERHEAD;
        self.held.push((ms, event));
        if self.bytes > self.budget { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &self.spill {
            Some(file) => file,
            None => self.spill.insert(Arc::new(tempfile::tempfile()?)),
        };
        self.held.sort_by_key(|(ms, _)| *ms);
        let mut out = BufWriter::with_capacity(1 << 18, file.as_ref());
        let start = out.stream_position()?;
        self.held.drain(..).try_for_each(|timed| write(&mut out, &timed))?;
        self.runs.push(Run { file: file.clone(), left: start..out.stream_position()? });
        self.bytes = 0;
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Sorted> {
        if self.runs.is_empty() {
            self.held.sort_by_key(|(ms, _)| *ms);
            return Ok(Box::new(self.held.into_iter().map(Ok)));
        }
        self.spill()?;
        let runs = self.runs.into_iter().map(|run| BufReader::with_capacity(1 << 15, run)).collect();
        let mut merge = Merge { runs, heads: BinaryHeap::new(), scratch: Vec::new() };
        (0..merge.runs.len()).try_for_each(|run| merge.queue(run))?;
        Ok(Box::new(std::iter::from_fn(move || merge.pop().transpose())))
    }
}

/// A part of the spill file.
struct Run {
    file: Arc<File>,
    left: Range<u64>,
}

impl Read for Run {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.left.end - self.left.start).min(into.len() as u64) as usize;
        let read = self.file.read_at(&mut into[..wanted], self.left.start)?;
        self.left.start += read as u64;
        Ok(read)
    }
}

struct Merge {
    runs: Vec<BufReader<Run>>,
    /// The time of each run's next event.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    scratch: Vec<u8>,
}

impl Merge {
    fn queue(&mut self, run: usize) -> io::Result<()> {
        if !self.runs[run].fill_buf()?.is_empty() {
            self.heads.push(Reverse((u64::from_le_bytes(array(&mut self.runs[run])?), run)));
        }
        Ok(())
    }

    fn pop(&mut self) -> io::Result<Option<Timed>> {
        let Some(Reverse((ms, run))) = self.heads.pop() else { return Ok(None) };
        let event = read_fields(&mut self.runs[run], &mut self.scratch)?;
        self.queue(run)?;
        Ok(Some((ms, event)))
    }
}

const END: u8 = 0;
const TEXT: u8 = 1;
const JSON: u8 = 2;

fn write(out: &mut impl Write, (ms, event): &Timed) -> io::Result<()> {
    out.write_all(&ms.to_le_bytes())?;
    for field in event.fields() {
        out.write_all(&[if field.json().is_some() { JSON } else { TEXT }])?;
        out.write_all(&(field.name().len() as u32).to_le_bytes())?;
        out.write_all(&(field.value().len() as u32).to_le_bytes())?;
        out.write_all(field.name())?;
        out.write_all(field.value())?;
    }
    out.write_all(&[END])
}

fn read_fields(from: &mut impl Read, scratch: &mut Vec<u8>) -> io::Result<NewEvent> {
    let mut event = NewEvent::new();
    while let [kind @ (TEXT | JSON)] = array(from)? {
        let (name, value) =
            (u32::from_le_bytes(array(from)?) as usize, u32::from_le_bytes(array(from)?) as usize);
        scratch.resize(name + value, 0);
        from.read_exact(scratch)?;
        let (name, value) = scratch.split_at(name);
        event = match kind {
            JSON => event.json_field(name, &String::from_utf8_lossy(value)).map_err(io::Error::other)?,
            _ => event.field(name, value),
        };
    }
    Ok(event)
}

fn array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spilled_runs_merge_to_a_stable_sort_with_types_intact() {
        let mut random = fastrand::Rng::with_seed(1);
        let event =
            |place: u32| NewEvent::new().field("text", "7").json_field("n", &place.to_string()).unwrap();
        let mut model: Vec<_> = (0..5000).map(|place| (random.u64(..200), event(place))).collect();
        let mut sorter = Sorter::new(20_000);
        model.iter().for_each(|(ms, event)| sorter.push(*ms, event.clone()).unwrap());
        assert!(sorter.runs.len() > 50);
        model.sort_by_key(|(ms, _)| *ms);
        let sorted: Vec<_> = sorter.finish().unwrap().map(Result::unwrap).collect();
        assert_eq!(sorted.len(), model.len());
        assert!(
            sorted
                .iter()
                .zip(&model)
                .all(|(got, want)| got.0 == want.0 && got.1.fields().eq(want.1.fields()))
        );
    }
}
