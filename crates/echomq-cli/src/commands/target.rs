//! The argument of a command that takes either one stream or a pattern.

use echomq::{StreamName, StreamPattern};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct StreamOrPattern {
    /// queue/name, a bare name, or key:RAW_KEY
    stream: Option<StreamName>,
    /// Every stream that matches, such as 'key:chat:*' or 'shop/*'
    #[arg(long, value_name = "GLOB")]
    pattern: Option<StreamPattern>,
}

pub enum Target {
    Stream(StreamName),
    Pattern(StreamPattern),
}

impl StreamOrPattern {
    pub fn target(self) -> Target {
        match (self.stream, self.pattern) {
            (Some(stream), _) => Target::Stream(stream),
            (None, pattern) => Target::Pattern(pattern.expect("clap requires one of the two")),
        }
    }
}
