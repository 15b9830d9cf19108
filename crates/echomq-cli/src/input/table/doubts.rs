//! Notices where a table may have been misread, and words a message that names the flag for it. Each is said once.

use super::header::{Header, name_by_place};
use super::rows::{Row, is_blank};
use super::sample::is_number_or_time;

const TOTAL_LABELS: [&str; 6] = ["total", "totals", "grand total", "sum", "summe", "gesamt"];

#[derive(Default)]
pub struct Doubts {
    pub messages: Vec<String>,
    rows_seen: u64,
    /// The first row, until it has been compared with the second.
    first_row: Option<Row>,
    /// The latest row's line, if that row is unlike an event: short, or labelled as a total.
    possible_footer: Option<u64>,
    has_seen_short_row: bool,
    has_seen_header_again: bool,
    /// The places of the columns with no name that have had no value yet.
    unnamed_places: Vec<usize>,
}

impl Doubts {
    pub fn note_header(&mut self, header: &Header, has_title: bool) {
        self.unnamed_places =
            (0..header.names.len()).filter(|&place| header.names[place].is_empty()).collect();
        let Some(line) = header.line else { return };
        if has_title {
            self.messages.push(format!("the header is on line {line} (--header-line names another)"));
        }
        let names = Vec::from_iter(header.names.iter().map(String::as_str).filter(|name| !name.is_empty()))
            .join(", ");
        self.messages.push(format!("the columns are {names:.300} (if line {line} is data, give --columns)"));
    }

    pub fn note_row(&mut self, row: &Row, header: &Header) {
        self.rows_seen += 1;
        if repeats_names(row, header) {
            if !std::mem::replace(&mut self.has_seen_header_again, true) {
                let advice = if header.line.is_some() {
                    "import joined files one by one"
                } else {
                    "leave out --columns"
                };
                self.messages.push(format!(
                    "line {} has the columns' names, and is an event too ({advice})",
                    row.line
                ));
            }
        } else if self.rows_seen == 1 {
            self.first_row = Some(row.clone());
        } else if let Some(first_row) =
            self.first_row.take().filter(|first_row| is_row_of_units(first_row, row))
        {
            let line = first_row.line;
            self.messages.push(format!(
                "line {line} has words where the next has numbers (if it gives units, give --skip-first 1)"
            ));
        }

        let is_short = row.width() < header.names.len();
        if is_short && !std::mem::replace(&mut self.has_seen_short_row, true) {
            let line = row.line;
            self.messages.push(format!(
                "line {line} is the first row with too few cells; the missing ones count as empty"
            ));
        }
        self.possible_footer = (is_short || is_labelled_as_total(row)).then_some(row.line);

        let has_value = |place: &mut usize| row.cells().nth(*place).is_some_and(|cell| !is_blank(cell));
        for place in self.unnamed_places.extract_if(.., has_value) {
            self.messages
                .push(format!("a column has no name, so its values are in {}", name_by_place(place)));
        }
    }

    /// `first_skipped_line` is where the rows begin that `--skip-last` leaves out.
    pub fn note_end(&mut self, first_skipped_line: Option<u64>) {
        self.messages
            .extend(first_skipped_line.map(|line| format!("the rows from line {line} on are left out")));
        self.messages.extend(self.possible_footer.take().map(|line| {
            format!("the last row, on line {line}, is an event too (if it is a total or a note, give --skip-last 1)")
        }));
    }
}

fn repeats_names(row: &Row, header: &Header) -> bool {
    row.cells().map(<[u8]>::trim_ascii).eq(header.names.iter().map(String::as_bytes))
}

fn is_row_of_units(row: &Row, next_row: &Row) -> bool {
    let has_word_over_number = |(cell, below)| !is_blank(cell) && is_number_or_time(below);
    !row.cells().any(is_number_or_time) && row.cells().zip(next_row.cells()).any(has_word_over_number)
}

fn is_labelled_as_total(row: &Row) -> bool {
    let label = row.cells().find(|cell| !is_blank(cell)).unwrap_or_default().trim_ascii();
    let label = label.strip_suffix(b":").unwrap_or(label);
    TOTAL_LABELS.iter().any(|total| label.eq_ignore_ascii_case(total.as_bytes()))
}
