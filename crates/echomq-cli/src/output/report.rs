//! Reports: one set of named values, printed for a person or as JSON.

use std::io::{self, Write};

use bytesize::ByteSize;
use serde_json::Value;

use super::{Format, Printer, Style, json, say};
use crate::failure::Result;

/// Named values, in the order in which they are shown.
#[derive(Clone, Default)]
pub struct Report(Vec<(&'static str, Item)>);

#[derive(Clone)]
enum Item {
    Value(Value),
    Section(Report),
    List(Vec<Report>),
}

/// `report! { name: value, … }`, with any values that serde can write.
macro_rules! report {
    ($($name:ident: $value:expr),* $(,)?) => {
        $crate::output::report::Report::default()$(.with(stringify!($name), serde_json::json!($value)))*
    };
}
pub(crate) use report;

impl Report {
    pub fn with(mut self, name: &'static str, value: Value) -> Self {
        self.0.push((name, Item::Value(value)));
        self
    }

    pub fn section(mut self, name: &'static str, section: Option<Self>) -> Self {
        self.0.push((name, section.map_or(Item::Value(Value::Null), Item::Section)));
        self
    }

    pub fn list(mut self, name: &'static str, rows: impl IntoIterator<Item = Self>) -> Self {
        self.0.push((name, Item::List(rows.into_iter().collect())));
        self
    }

    pub fn print(&self, json: bool) -> Result {
        if json { print_json(&self.to_json()) } else { self.print_text("") }
    }

    fn print_text(&self, indent: &str) -> Result {
        let width = self.0.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
        for (name, item) in &self.0 {
            let label = name.replace('_', " ");
            match item {
                Item::Section(section) => {
                    say(label)?;
                    section.print_text("  ")?;
                }
                Item::List(rows) if !rows.is_empty() => {
                    say("")?;
                    say(format_args!("{label}:"))?;
                    print_list(rows, false)?;
                }
                _ => say(format_args!("{indent}{label:width$}  {}", item.to_text(name)))?,
            }
        }
        Ok(())
    }

    pub fn to_json(&self) -> String {
        let members: Vec<_> =
            self.0.iter().map(|(name, item)| format!("\"{name}\":{}", item.to_json())).collect();
        format!("{{{}}}", members.join(","))
    }

    /// Prints it as one of many rows.
    pub fn print_row(&self, printer: &mut Printer) -> Result {
        printer.row(
            |line| json::raw(line, &self.to_json()),
            || self.0.iter().map(|(name, item)| ((*name).into(), item.to_text(name).into())).collect(),
        )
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

    fn to_text(&self, name: &str) -> String {
        match self {
            Self::Value(value) => match value.as_u64() {
                Some(bytes) if name.ends_with("bytes") => ByteSize(bytes).to_string(),
                _ => cell(value),
            },
            Self::List(rows) if rows.is_empty() => "none".to_owned(),
            _ => self.to_json(),
        }
    }
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "none".to_owned(),
        other => other.to_string(),
    }
}

fn list_to_json(rows: &[Report]) -> String {
    format!("[{}]", rows.iter().map(Report::to_json).collect::<Vec<_>>().join(","))
}

fn print_json(text: &str) -> Result {
    let mut line = Vec::new();
    json::raw(&mut line, text);
    line.push(b'\n');
    Ok(io::stdout().write_all(&line)?)
}

/// A table, or one JSON array.
pub fn print_list(rows: &[Report], json: bool) -> Result {
    if json {
        return print_json(&list_to_json(rows));
    }
    let mut printer = Printer::new(Style { format: Some(Format::Table), raw_cells: false }, false);
    rows.iter().try_for_each(|row| row.print_row(&mut printer))?;
    printer.finish()
}
