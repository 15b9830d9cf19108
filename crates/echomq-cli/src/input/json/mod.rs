//! Reads JSON. Each object is an event, and each of its members is a field.

mod nested;
mod objects;
mod restore;
mod scanner;
mod wrapper;

use echomq::NewEvent;

use objects::Objects;

use super::options::Options;
use super::record::{Record, bad_line};
use super::text::Text;
use crate::failure::{Result, failure};

pub struct Json {
    objects: Objects,
    options: Options,
    has_read_an_object: bool,
    /// Where the only object so far has an array of objects, which may be the real events.
    possible_records: Option<String>,
    assumptions: Vec<String>,
}

impl Json {
    pub fn open(text: Text, options: &Options) -> Result<Self> {
        if !options.columns.is_empty() || options.skip_first > 0 || options.skip_last > 0 {
            return Err(failure!(
                Usage,
                "--columns, --skip-first and --skip-last are for tables, and this is JSON"
            ));
        }
        Ok(Self {
            objects: Objects::new(text, options.records.clone()),
            options: options.clone(),
            has_read_an_object: false,
            possible_records: None,
            assumptions: Vec::new(),
        })
    }

    pub fn text_mut(&mut self) -> &mut Text {
        self.objects.text_mut()
    }

    pub fn take_assumptions(&mut self) -> Vec<String> {
        std::mem::take(&mut self.assumptions)
    }

    pub fn next_record(&mut self) -> Result<Option<Record>> {
        let Some(object) = self.objects.next_object()? else {
            self.assumptions.extend(self.possible_records.take().map(|path| {
                format!(
                    "the input is one event; if the objects within it are the events, give --records {path}"
                )
            }));
            return Ok(None);
        };
        let line = object.line;
        let event = parse(object.text, &self.options).map_err(|failure| {
            // The JSON parser sees one object only, so it counts lines from the start of that object.
            bad_line(line, failure.message.replace(" at line ", " at the object's line "))
        })?;

        let may_be_wrapper =
            !self.has_read_an_object && !self.options.restore && self.options.records.is_none();
        if may_be_wrapper && restore::parse_event(object.text).is_ok() {
            self.assumptions.push(
                "this looks like what `emq read` prints, which --restore takes as the same events".to_owned(),
            );
        }
        self.has_read_an_object = true;
        self.possible_records = may_be_wrapper.then(|| nested::path_of_objects(object.text)).flatten();
        if let (Some(path), Err(too_large)) = (&self.possible_records, event.check()) {
            return Err(bad_line(
                line,
                format_args!("{too_large}; if it only wraps the events, give --records {path}"),
            ));
        }
        Ok(Some(Record { line, event }))
    }
}

fn parse(object: &str, options: &Options) -> Result<NewEvent> {
    if options.restore {
        let printed = restore::parse_event(object)?;
        return Ok(if options.new_ids { printed.fields } else { printed.fields.with_id(printed.id) });
    }
    let event = NewEvent::from_json(object)?;
    if options.flatten { nested::flatten(&event) } else { Ok(event) }
}
