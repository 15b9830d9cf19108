//! Turns a decided event into fields, and makes sure that it reads back equal.
//!
//! Nothing rewrites the log. So an event that cannot be read back would stop its entity from ever loading again.

use serde::Serialize;

use super::decider::Decider;
use crate::model::error::{Error, Result, error};
use crate::model::event::NewEvent;
use crate::model::id::EventId;

/// Returns the event with the key field, and then the command's own fields.
pub(super) fn encode<E: Serialize>(
    event: &E,
    key_field: &str,
    key: &str,
    more_fields: &[(String, Vec<u8>)],
) -> Result<NewEvent> {
    let mut encoded = NewEvent::encode(event)?;
    match encoded.get(key_field) {
        None => encoded = encoded.field(key_field, key),
        Some(own_key) if own_key == key.as_bytes() => {}
        Some(_) => {
            return Err(error!(
                Invalid,
                "the entity {key:?} decided on an event whose {key_field} is another key"
            ));
        }
    }
    for (name, value) in more_fields {
        if encoded.get(name).is_some() {
            return Err(error!(Invalid, "the command adds the field {name}, which its event has already"));
        }
        encoded = encoded.field(name, value);
    }
    Ok(encoded)
}

/// Returns the event as a load will give it. It has no id yet, so `likely_id` stands in for that.
pub(super) fn read_back<D: Decider>(
    decided: &D::Event,
    encoded: &NewEvent,
    likely_id: EventId,
) -> Result<D::Event> {
    encoded.check()?;
    let loaded = D::decode(&encoded.as_stored(likely_id)?).map_err(|cause| {
        // The id in that message would only mislead.
        let problem = cause.to_string().replace(&format!("event {likely_id}"), "it");
        refusal::<D>(&problem).caused_by(cause)
    })?;

    // A decider may upgrade an event on purpose, and an event may take in the added fields. So the one that must
    // come back equal is the bare event, decoded plainly.
    if let Ok(bare) = NewEvent::encode(decided)?.as_stored(likely_id)?.decode::<D::Event>()
        && sorted_text(&bare) != sorted_text(decided)
    {
        return Err(refusal::<D>("it would come back with another value, as a NaN or a Some(None) does"));
    }
    Ok(loaded)
}

fn refusal<D: Decider>(problem: &str) -> Error {
    error!(
        Invalid,
        "nothing was appended, because a {} would not load again: {problem}. An event must read back from JSON, \
         beside the key field and any fields that its command adds",
        std::any::type_name::<D::Event>()
    )
}

/// Events need not have `PartialEq`, so they are compared as RON, which keeps what JSON loses.
/// The bytes are sorted, since two equal sets or maps may list their items in different orders.
fn sorted_text(event: &impl Serialize) -> Option<Vec<u8>> {
    let mut text = ron::to_string(event).ok()?.into_bytes();
    text.sort_unstable();
    Some(text)
}
