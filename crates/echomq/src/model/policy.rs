//! Retention as a declared value. A stream with no policy is never archived or trimmed.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::column_type::ColumnType;
use crate::model::error::{Result, error};
use crate::model::format::{self, Needs, UnknownFields};
use crate::model::pattern::StreamPattern;

const MAX_TYPED_COLUMNS: usize = 64;
const MAX_COLUMN_NAME_BYTES: usize = 255;

/// Returns whether SQL engines can take this as a column's name.
pub(crate) fn suits_sql(name: &str) -> bool {
    (1..=MAX_COLUMN_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}

/// What of a stream stays in memory, and what becomes of the rest.
///
/// An event leaves memory when it is past any one limit. With no limit, none does.
///
/// ```
/// use std::time::Duration;
///
/// let policy = echomq::Policy::archive().max_len(100_000).max_age(Duration::from_secs(3600));
/// assert_eq!(policy.get_max_len(), Some(100_000));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    discard: bool,
    max_len: Option<u64>,
    max_age_ms: Option<u64>,
    max_bytes: Option<u64>,
    exact: bool,
    pass_groups: bool,
    key_field: Option<String>,
    archive_for_ms: Option<u64>,
    max_delay_ms: Option<u64>,
    #[serde(default)]
    clients_see_live: bool,
    #[serde(default)]
    iceberg: bool,
    #[serde(default)]
    columns: BTreeMap<String, ColumnType>,
    /// The pattern that a stream has this policy from. Users are never given a policy that has one.
    #[serde(skip)]
    pattern: Option<StreamPattern>,
    /// The options of a later release. Only [`stored`] reads and writes them.
    #[serde(skip)]
    unknown: UnknownFields,
}

fn millis(duration: Option<Duration>) -> Option<u64> {
    duration.map(|duration| duration.as_millis().try_into().unwrap_or(u64::MAX))
}

impl Policy {
    /// The [`max_delay`](Self::max_delay) of a pattern's streams, unless its policy sets one.
    pub const PATTERN_MAX_DELAY: Duration = Duration::from_secs(3600);

    /// Events go to the archive, and leave memory only once they are there.
    pub fn archive() -> Self {
        Self::default()
    }

    /// Events past the limits are dropped for good.
    pub fn discard() -> Self {
        Self::archive().discarding(true)
    }

    /// Switches between discarding and archiving, and keeps the other settings.
    #[must_use]
    pub fn discarding(self, discard: bool) -> Self {
        Self { discard, ..self }
    }

    /// Keeps this many events in memory.
    #[must_use]
    pub fn max_len(self, events: impl Into<Option<u64>>) -> Self {
        Self { max_len: events.into(), ..self }
    }

    /// Keeps events in memory for this long after the instant in their id, or after they were archived
    /// if that instant was still to come.
    #[must_use]
    pub fn max_age(self, age: impl Into<Option<Duration>>) -> Self {
        Self { max_age_ms: millis(age.into()), ..self }
    }

    /// Keeps as many events as fit in this much of the server's memory.
    #[must_use]
    pub fn max_bytes(self, bytes: impl Into<Option<u64>>) -> Self {
        Self { max_bytes: bytes.into(), ..self }
    }

    /// Trims right to the limit. By default, up to one of Valkey's nodes (100 entries) more may stay.
    #[must_use]
    pub fn exact(self, exact: bool) -> Self {
        Self { exact, ..self }
    }

    /// Trims without waiting for consumer groups. What they had not finished is then served from
    /// the archive, or reported lost if the stream discards.
    #[must_use]
    pub fn pass_groups(self, pass: bool) -> Self {
        Self { pass_groups: pass, ..self }
    }

    /// The field that says which entity an event belongs to. It allows reads and expectations by key.
    #[must_use]
    pub fn key_field<'a>(self, name: impl Into<Option<&'a str>>) -> Self {
        Self { key_field: name.into().map(str::to_owned), ..self }
    }

    /// Deletes archived events once they are this old and have left memory. By default they stay for ever.
    #[must_use]
    pub fn archive_for(self, age: impl Into<Option<Duration>>) -> Self {
        Self { archive_for_ms: millis(age.into()), ..self }
    }

    /// The age at which an event is due to be archived, in place of the [archiver's](crate::Archiver::max_delay).
    /// A longer one costs fewer requests to the store, and more events if the server or the key is lost.
    ///
    /// This moves the stream to format 2, which the first release refuses.
    #[must_use]
    pub fn max_delay(self, delay: impl Into<Option<Duration>>) -> Self {
        Self { max_delay_ms: millis(delay.into()), ..self }
    }

    /// Has the gateway's clients see only what is in memory, in range reads and in a group that starts at `0`.
    /// Their trims and deletes still lose nothing. This is for a capped stream that keeps history only for audit.
    ///
    /// This moves the stream to format 2, which the first release refuses.
    #[must_use]
    pub fn clients_see_live(self, only_live: bool) -> Self {
        Self { clients_see_live: only_live, ..self }
    }

    /// Has sweeps keep an Iceberg table of the archived events, at [one fixed path](crate::Stream::table_url).
    /// They first rewrite the segments that the stream has.
    ///
    /// This moves the stream to format 2, which the first release refuses.
    #[must_use]
    pub fn iceberg(self, keep_table: bool) -> Self {
        Self { iceberg: keep_table, ..self }
    }

    /// Gives a field, or a [path](crate::Event::value_at) into JSON, a type in the table. `None` takes that away again.
    ///
    /// The typed values are stored beside the exact ones, so reads do not change. A value that does not fit is NULL.
    /// Sweeps rewrite the old segments, and the table shows the type once all of them have it.
    ///
    /// This moves the stream to format 2, which the first release refuses.
    #[must_use]
    pub fn column(mut self, name: &str, column_type: impl Into<Option<ColumnType>>) -> Self {
        match column_type.into() {
            Some(column_type) => self.columns.insert(name.to_owned(), column_type),
            None => self.columns.remove(name),
        };
        self
    }

    /// See [`discarding`](Self::discarding).
    pub fn get_discard(&self) -> bool {
        self.discard
    }

    /// See [`max_len`](Self::max_len).
    pub fn get_max_len(&self) -> Option<u64> {
        self.max_len
    }

    /// See [`max_age`](Self::max_age).
    pub fn get_max_age(&self) -> Option<Duration> {
        self.max_age_ms.map(Duration::from_millis)
    }

    /// See [`max_bytes`](Self::max_bytes).
    pub fn get_max_bytes(&self) -> Option<u64> {
        self.max_bytes
    }

    /// See [`exact`](Self::exact).
    pub fn get_exact(&self) -> bool {
        self.exact
    }

    /// See [`pass_groups`](Self::pass_groups).
    pub fn get_pass_groups(&self) -> bool {
        self.pass_groups
    }

    /// See [`key_field`](Self::key_field).
    pub fn get_key_field(&self) -> Option<&str> {
        self.key_field.as_deref()
    }

    /// See [`archive_for`](Self::archive_for).
    pub fn get_archive_for(&self) -> Option<Duration> {
        self.archive_for_ms.map(Duration::from_millis)
    }

    /// See [`max_delay`](Self::max_delay).
    pub fn get_max_delay(&self) -> Option<Duration> {
        self.max_delay_ms.map(Duration::from_millis)
    }

    /// See [`clients_see_live`](Self::clients_see_live).
    pub fn get_clients_see_live(&self) -> bool {
        self.clients_see_live
    }

    /// See [`iceberg`](Self::iceberg).
    pub fn get_iceberg(&self) -> bool {
        self.iceberg
    }

    /// The [typed columns](Self::column), by name.
    pub fn get_columns(&self) -> impl Iterator<Item = (&str, ColumnType)> {
        self.columns.iter().map(|(name, column_type)| (name.as_str(), *column_type))
    }

    pub(crate) fn needs_column_registry(&self) -> bool {
        self.iceberg || !self.columns.is_empty()
    }

    /// Returns the delay that takes the place of the archiver's, if any does.
    pub(crate) fn own_max_delay(&self) -> Option<Duration> {
        self.get_max_delay().or(self.pattern.as_ref().map(|_| Self::PATTERN_MAX_DELAY))
    }

    pub(crate) fn pattern(&self) -> Option<&StreamPattern> {
        self.pattern.as_ref()
    }

    pub(crate) fn given_by(self, pattern: Option<StreamPattern>) -> Self {
        Self { pattern, ..self }
    }

    /// Returns what a client must know so as not to mishandle a stream with this policy.
    pub(crate) fn needs(&self) -> Needs {
        let mut needs = Needs::default();
        if self.pattern.is_some() {
            needs.extend(&Needs::for_reading(format::PATTERN));
        }
        if self.max_delay_ms.is_some() {
            needs.extend(&Needs::for_writing(format::MAX_DELAY));
        }
        if self.clients_see_live {
            needs.extend(&Needs::for_writing(format::CLIENTS_SEE_LIVE));
        }
        if self.needs_column_registry() {
            needs.extend(&Needs::for_reading(format::COLUMNS));
        }
        needs
    }

    /// Returns this policy with the options of `present` that only a later release can set or remove.
    pub(crate) fn keeping_unknown_options(&self, present: Option<&Self>) -> Self {
        Self { unknown: present.map(|policy| policy.unknown.clone()).unwrap_or_default(), ..self.clone() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.columns.len() > MAX_TYPED_COLUMNS {
            return Err(error!(Invalid, "a policy can have at most {MAX_TYPED_COLUMNS} typed columns"));
        }
        for (name, column_type) in self.get_columns() {
            if !suits_sql(name) || name.starts_with('~') {
                return Err(error!(
                    Invalid,
                    "a typed column's name is 1 to {MAX_COLUMN_NAME_BYTES} bytes without control characters, and does \
                     not start with ~"
                ));
            }
            column_type.check()?;
        }
        match self.get_key_field() {
            Some(name) if name.is_empty() || name.starts_with('~') => {
                Err(error!(Invalid, "{name:?} cannot be a key field: the name is empty or starts with ~"))
            }
            _ => Ok(()),
        }
    }
}

/// A policy as the server and the store hold it, which is with any options that this release does not know.
///
/// The public type leaves them out, since keeping them takes a map, which some of serde's formats cannot write.
pub(crate) mod stored {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Policy, StreamPattern, UnknownFields};

    #[derive(Clone, Debug, Serialize, Deserialize)]
    pub(crate) struct StoredPolicy {
        #[serde(flatten)]
        known: Policy,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pattern: Option<StreamPattern>,
        #[serde(flatten)]
        unknown: UnknownFields,
    }

    impl From<&Policy> for StoredPolicy {
        fn from(policy: &Policy) -> Self {
            Self { known: policy.clone(), pattern: policy.pattern.clone(), unknown: policy.unknown.clone() }
        }
    }

    impl From<StoredPolicy> for Policy {
        fn from(stored: StoredPolicy) -> Self {
            Self { pattern: stored.pattern, unknown: stored.unknown, ..stored.known }
        }
    }

    pub(crate) fn serialize<S: Serializer>(
        policy: &Option<Policy>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        policy.as_ref().map(StoredPolicy::from).serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Policy>, D::Error> {
        Ok(Option::<StoredPolicy>::deserialize(deserializer)?.map(Policy::from))
    }
}
