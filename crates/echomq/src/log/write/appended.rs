//! What an append came to, for a caller that wants to know more than its ids.

use crate::storage::live::Repeat;

/// What [`Append::outcome`](crate::Append::outcome) gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended<T> {
    /// The id or the ids, as awaiting the append itself gives them.
    pub ids: T,
    /// This is set if the [once token](crate::Append::once) had been used, so that nothing was appended.
    /// The ids are then those of the first append.
    pub repeat: Option<Repeat>,
    /// Whether it [expected a key's head](crate::Append::expect_key), and has an event without the key field.
    /// No entity loads such an event, so that is most often a mistake. It is also logged as a warning.
    pub lacks_key_field: bool,
}
