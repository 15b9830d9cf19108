//! Reports. A command names its values once, and they are printed either for a person or as JSON.

use std::io::{self, Write};

use bytesize::ByteSize;
use serde_json::Value;

use super::columns::{Cell, Cells, plain_text};
use super::json;
use super::printer::{Format, Printer, Style};
use super::terminal::say;
use crate::failure::Result;

const SECTION_INDENT: &str = "  ";

#[derive(Clone, Copy)]
pub enum ReportFormat {
    Text,
    Json,
}

/// Named items, in the order in which they are shown.
#[derive(Clone, Default)]
pub struct Report {
    items: Vec<(&'static str, Item)>,
}

#[derive(Clone)]
enum Item {
    Value(Value),
    Section(Report),
    List(Vec<Report>),
}

/// Makes a [`Report`], as in `report! { live: 5, swept: None }`, from any values that serde can write.
macro_rules! report {
    ($($name:ident: $value:expr),* $(,)?) => {
        $crate::output::report::Report::default()$(.with(stringify!($name), serde_json::json!($value)))*
    };
}
pub(crate) use report;

impl Report {
    pub fn with(mut self, name: &'static str, value: Value) -> Self {
        self.items.push((name, Item::Value(value)));
        self
    }

    /// Adds the items of another report after its own.
    pub fn and(mut self, more: Self) -> Self {
        self.items.extend(more.items);
        self
    }

    pub fn section(mut self, name: &'static str, section: Option<Self>) -> Self {
        self.items.push((name, section.map_or(Item::Value(Value::Null), Item::Section)));
        self
    }

    pub fn list(mut self, name: &'static str, rows: impl IntoIterator<Item = Self>) -> Self {
        self.items.push((name, Item::List(rows.into_iter().collect())));
        self
    }

    pub fn print(&self, format: ReportFormat) -> Result {
        match format {
            ReportFormat::Text => self.print_text(""),
            ReportFormat::Json => print_json(&self.to_json()),
        }
    }

    /// Prints this as one of many rows, which need not all be held in memory.
    pub fn print_as_row(&self, printer: &mut Printer) -> Result {
        printer.row(|line| json::write_json(line, &self.to_json()), || self.to_cells())
    }

    fn print_text(&self, indent: &str) -> Result {
        let label_width = self.items.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        for (name, item) in &self.items {
            let label = name.replace('_', " ");
            match item {
                Item::Section(section) => {
                    say(label)?;
                    section.print_text(SECTION_INDENT)?;
                }
                Item::List(rows) if !rows.is_empty() => {
                    say("")?;
                    say(format_args!("{label}:"))?;
                    print_table(rows)?;
                }
                _ => say(format_args!("{indent}{label:label_width$}  {}", item.to_text(name)))?,
            }
        }
        Ok(())
    }

    fn to_json(&self) -> String {
        let to_member = |(name, item): &(&str, Item)| format!("\"{name}\":{}", item.to_json());
        let members: Vec<_> = self.items.iter().map(to_member).collect();
        format!("{{{}}}", members.join(","))
    }

    fn to_cells(&self) -> Cells<'static> {
        self.items.iter().map(|(name, item)| Cell::new(*name, item.to_text(name))).collect()
    }
}

impl Item {
    fn to_json(&self) -> String {
        match self {
            Self::Value(value) => value.to_string(),
            Self::Section(section) => section.to_json(),
            Self::List(rows) => list_to_json(rows),
        }
    }

    /// A number whose name ends with `bytes` is shown as a size, such as `1.5 MiB`.
    fn to_text(&self, name: &str) -> String {
        match self {
            Self::Value(value) => match value.as_u64() {
                Some(bytes) if name.ends_with("bytes") => ByteSize(bytes).to_string(),
                _ => plain_text(value),
            },
            Self::List(rows) if rows.is_empty() => "none".to_owned(),
            _ => self.to_json(),
        }
    }
}

/// Prints reports of one shape as a table, or as one JSON array.
pub fn print_list(rows: &[Report], format: ReportFormat) -> Result {
    match format {
        ReportFormat::Text => print_table(rows),
        ReportFormat::Json => print_json(&list_to_json(rows)),
    }
}

fn print_table(rows: &[Report]) -> Result {
    let mut printer = Printer::new(Style::default().or_format(Format::Table));
    for row in rows {
        row.print_as_row(&mut printer)?;
    }
    printer.finish()
}

fn list_to_json(rows: &[Report]) -> String {
    let elements: Vec<_> = rows.iter().map(Report::to_json).collect();
    format!("[{}]", elements.join(","))
}

fn print_json(text: &str) -> Result {
    let mut line = Vec::new();
    json::write_json(&mut line, text);
    line.push(b'\n');
    Ok(io::stdout().write_all(&line)?)
}
