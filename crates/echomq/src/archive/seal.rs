//! The envelope of every JSON object in the store: a format version and a checksum.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::{Result, error};

const FORMAT: u32 = 1;

#[derive(Deserialize)]
struct Envelope<'a> {
    format: u32,
    crc32: u32,
    #[serde(borrow)]
    body: &'a RawValue,
}

pub(crate) fn seal(body: &impl Serialize) -> Result<Vec<u8>> {
    let body =
        serde_json::to_string(body).map_err(|cause| error!(Invalid, "cannot be stored as JSON: {cause}"))?;
    let crc = crc32fast::hash(body.as_bytes());
    Ok(format!(r#"{{"format":{FORMAT},"crc32":{crc},"body":{body}}}"#).into_bytes())
}

pub(crate) fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let damaged = |cause| error!(Corrupt, "it is damaged: {cause}");
    let envelope: Envelope<'_> = serde_json::from_slice(bytes).map_err(damaged)?;
    if envelope.format != FORMAT {
        return Err(error!(
            Incompatible,
            "it has format {}, and this release reads {FORMAT}; upgrade", envelope.format
        ));
    }
    if crc32fast::hash(envelope.body.get().as_bytes()) != envelope.crc32 {
        return Err(error!(Corrupt, "it is damaged: its checksum does not match"));
    }
    serde_json::from_str(envelope.body.get()).map_err(damaged)
}
