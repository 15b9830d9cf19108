//! Fits an input's events to their stream, and warns once of what they lose or lack there.

use std::time::Duration;

use echomq::internal::spelling;
use echomq::{NewEvent, Stream};

use crate::field;
use crate::input::IdKind;
use crate::output::notice;

const TIME_FOR_POLICY: Duration = Duration::from_secs(1);

pub struct Fit {
    id_kind: IdKind,
    keeps_types: bool,
    has_warned_of_types: bool,
    /// The stream's key field, until the first event has been checked for it.
    unchecked_key_field: Option<String>,
}

impl Fit {
    pub async fn to(stream: &Stream, id_kind: IdKind, keeps_types: bool) -> Self {
        // An append must work for a user who may not read the policy, and while the store is down.
        let policy = match tokio::time::timeout(TIME_FOR_POLICY, stream.policy()).await {
            Ok(Ok(policy)) => policy,
            failed => {
                tracing::debug!(?failed, "the input is not checked for the stream's key field");
                None
            }
        };
        let unchecked_key_field = policy.and_then(|policy| policy.get_key_field().map(str::to_owned));
        Self { id_kind, keeps_types, has_warned_of_types: false, unchecked_key_field }
    }

    pub fn prepare(&mut self, event: NewEvent) -> NewEvent {
        if let Some(key_field) = self.unchecked_key_field.take()
            && event.fields().all(|field| field.name() != key_field.as_bytes())
        {
            let names = spelling::list_names(event.fields());
            notice(format_args!(
                "the first event lacks the key field {key_field:?}; its fields are: {names:.500}{}",
                field::FLATTEN_ADVICE
            ));
        }
        if self.keeps_types {
            return event.keep_types();
        }
        let is_plain = event.id().map_or(matches!(self.id_kind, IdKind::Plain), |id| id.branded().is_none());
        if is_plain && !self.has_warned_of_types && event.fields().any(|field| field.json().is_some()) {
            self.has_warned_of_types = true;
            notice("JSON's numbers and other types become text in a plain entry (--keep-types keeps them)");
        }
        event
    }
}
