//! Events as they are written and as they are read, and the mapping between fields and the wire.

mod buffered_text;
mod decode;
mod field;
mod json;
mod new;
mod page;
mod page_builder;
mod path;
mod stored;

pub use field::Field;
pub use new::NewEvent;
pub(crate) use page::Span;
pub(crate) use page_builder::PageBuilder;
pub(crate) use path::{fields_of_path, value_within};
pub use stored::Event;
