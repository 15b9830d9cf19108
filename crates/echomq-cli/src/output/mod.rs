//! What the user sees. Data goes to stdout and messages to stderr, and no control character goes raw
//! to a terminal.

mod grid;
pub mod json;
pub mod progress;
pub mod report;
mod sheet;
mod spool;

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use echomq::Event;

use grid::Grid;
use sheet::Sheet;
use spool::Spool;

use crate::failure::Result;

/// A batch of this many events is worth a second thread.
const SPOOL_FROM: usize = 4096;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "json")]
    Jsonl,
    Csv,
    Table,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Style {
    /// How to print [default: table on a terminal, otherwise jsonl]
    #[arg(long)]
    pub format: Option<Format>,
    /// In CSV, leave cells that a spreadsheet would run as formulas as they are
    #[arg(long)]
    raw_cells: bool,
}

/// A row's cells under their columns' names.
pub type Cells<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

/// Prints events or rows in one of the formats.
pub struct Printer {
    out: BufWriter<Stdout>,
    line: Vec<u8>,
    spool: Option<Spool>,
    shape: Shape,
}

enum Shape {
    Lines,
    Sheet(Box<Sheet>),
    Grid(Grid),
}

impl Printer {
    pub fn new(style: Style, json: bool) -> Self {
        let terminal = io::stdout().is_terminal();
        let shape =
            match style.format.unwrap_or(if terminal && !json { Format::Table } else { Format::Jsonl }) {
                Format::Jsonl => Shape::Lines,
                Format::Csv => Shape::Sheet(Box::new(Sheet::new(style.raw_cells, terminal))),
                Format::Table => Shape::Grid(Grid::default()),
            };
        Self { out: BufWriter::with_capacity(1 << 16, io::stdout()), line: Vec::new(), spool: None, shape }
    }

    pub fn event(&mut self, event: &Event) -> Result {
        self.event_with(event, &[])
    }

    /// Prints a batch, and flushes.
    pub fn events(&mut self, events: &[Event]) -> Result {
        events.iter().try_for_each(|event| self.event(event))?;
        self.flush()
    }

    /// Faster, but a large batch may be on its way out, or have failed, until the next [`flush`](Self::flush).
    pub fn events_in_bulk(&mut self, events: &[Event]) -> Result {
        if self.spool.is_none() && (!matches!(self.shape, Shape::Lines) || events.len() < SPOOL_FROM) {
            return self.events(events);
        }
        if self.spool.get_or_insert_with(Spool::start).add(events) { Ok(()) } else { self.flush() }
    }

    /// An event, and more members beside its own.
    pub fn event_with(&mut self, event: &Event, more: &[(&str, serde_json::Value)]) -> Result {
        self.row(
            |line| json::event(line, event, more),
            || {
                let mut time = Vec::new();
                json::time(&mut time, event.id());
                let own = [("_id", event.id().to_string()), ("_time", String::from_utf8_lossy(&time).into())];
                let own = own.into_iter().map(|(name, value)| (name.into(), value.into()));
                let more =
                    more.iter().map(|(name, value)| (format!("_{name}").into(), report::cell(value).into()));
                let fields =
                    event.fields().map(|field| (json::text(field.name()), json::text(field.value())));
                own.chain(more).chain(fields).collect()
            },
        )
    }

    /// Anything that can be written both as a JSON object and as cells.
    pub fn row<'a>(
        &mut self,
        as_json: impl FnOnce(&mut Vec<u8>),
        as_cells: impl FnOnce() -> Cells<'a>,
    ) -> Result {
        match &mut self.shape {
            Shape::Lines => {
                self.line.clear();
                as_json(&mut self.line);
                self.line.push(b'\n');
                self.out.write_all(&self.line)?;
            }
            Shape::Sheet(sheet) => sheet.add(as_cells())?,
            Shape::Grid(grid) => grid.add(as_cells(), &mut self.out)?,
        }
        Ok(())
    }

    /// Writes out all that can be written before the end.
    pub fn flush(&mut self) -> Result {
        self.spool.take().map_or(Ok(()), Spool::finish)?;
        if let Shape::Grid(grid) = &mut self.shape {
            grid.flush(&mut self.out)?;
        }
        Ok(self.out.flush()?)
    }

    pub fn finish(mut self) -> Result {
        self.flush()?;
        if let Shape::Sheet(sheet) = self.shape {
            sheet.finish(&mut self.out)?;
        }
        Ok(self.out.flush()?)
    }
}

/// The names of a table's columns, which grow as rows of new shapes arrive.
#[derive(Default)]
struct Columns {
    names: Vec<String>,
    places: std::collections::HashMap<String, usize>,
}

impl Columns {
    /// Puts each cell in its column. A name that a row repeats gets a further column, as `name (2)`.
    fn arrange<'a>(&mut self, cells: Cells<'a>) -> Vec<Cow<'a, str>> {
        let mut row = vec![None; self.names.len()];
        for (name, value) in cells {
            let (mut place, mut copies) = (self.place(&name), 1);
            while row.get(place).is_some_and(Option::is_some) {
                copies += 1;
                place = self.place(&format!("{name} ({copies})"));
            }
            row.resize(self.names.len(), None);
            row[place] = Some(value);
        }
        row.into_iter().map(Option::unwrap_or_default).collect()
    }

    fn place(&mut self, name: &str) -> usize {
        self.places.get(name).copied().unwrap_or_else(|| {
            self.places.insert(name.to_owned(), self.names.len());
            self.names.push(name.to_owned());
            self.names.len() - 1
        })
    }
}

/// A character that makes a terminal act, or reorder what it shows.
fn is_control(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text with its control characters spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    let spell =
        |letter: char| if is_control(letter) { letter.escape_default().to_string() } else { letter.into() };
    text.chars().map(spell).collect()
}

/// A line for a person, on stdout.
pub fn say(line: impl Display) -> Result {
    Ok(writeln!(io::stdout(), "{}", printable(&line.to_string()))?)
}

/// A message, on stderr.
pub fn notice(message: impl Display) {
    // With stderr gone there is nowhere left to report to.
    writeln!(io::stderr(), "emq: {}", printable(&message.to_string())).ok();
}
