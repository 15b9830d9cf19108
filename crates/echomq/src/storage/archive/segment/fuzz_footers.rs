//! Fuzzes a segment's footer: Parquet's own metadata, and our index of row groups inside it.
//!
//! The footer's checksum lies in the commit record, so these are footers that have got past it.

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;

use super::{EncodedSegment, Footer};
use crate::model::error::ErrorKind;
use crate::model::fuzzing::{damaged, fuzz};
use crate::model::testing::events;
use crate::storage::archive::{Scan, seal};

/// A footer ends with the length of its metadata, and Parquet's magic word.
const ENDING_BYTES: usize = 8;
const METADATA_WORDS: &str = "\0|\x01|\x02|\x15|\x16|\x18|\x19|\x1c|\x7f|_ms|_seq|_shape|key|~json";
const INDEX_WORDS: &str = r#"null|true|[|]|{|}|,|"|first|last|rows|offset|length"#;

fn segment() -> EncodedSegment {
    super::tests::encode(&events([(1, "a"), (2, "b"), (3, "a")]), crate::Policy::archive().key_field("key"))
}

fn metadata_of(segment: &EncodedSegment) -> Vec<u8> {
    let (_, footer) = segment.parts().pop().unwrap();
    let (rest, ending) = footer.split_at(footer.len() - ENDING_BYTES);
    let length = u32::from_le_bytes(*ending.first_chunk().unwrap()) as usize;
    rest[rest.len() - length..].to_vec()
}

fn footer_with(metadata: &[u8]) -> Bytes {
    [metadata, &(metadata.len() as u32).to_le_bytes(), b"PAR1"].concat().into()
}

/// Returns an index as the metadata holds it: sealed, and behind its length in groups of seven bits.
fn stored_index(body: &[u8]) -> Vec<u8> {
    let start = format!(r#"{{"format":1,"crc32":{},"body":"#, crc32fast::hash(body));
    let sealed = [start.as_bytes(), body, b"}"].concat();
    let mut stored = Vec::new();
    let mut length = sealed.len();
    while length >= 0x80 {
        stored.push(length as u8 | 0x80);
        length >>= 7;
    }
    stored.push(length as u8);
    [stored, sealed].concat()
}

/// Uses a footer as a read does, on the segment's own row group and bloom filters.
fn check_footer(segment: &EncodedSegment, bytes: &Bytes) -> TestCaseResult {
    let footer = match Footer::parse(bytes) {
        Ok(footer) => footer,
        Err(error) => {
            prop_assert!(matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Incompatible), "{error}");
            return Ok(());
        }
    };
    let parts = segment.parts();
    let (bloom_part, bloom_bytes) = parts[1].clone();
    if let Ok(filters) = footer.parse_bloom_filters(bloom_part, bloom_bytes) {
        prop_assert_eq!(filters.len(), footer.row_groups.len());
        filters.iter().flatten().for_each(|filter| _ = filter.check("a"));
    }
    for (index, row_group) in footer.row_groups.iter().enumerate() {
        footer.may_match(index, &"key>a".parse().unwrap());
        let Ok(bytes) = row_group.part.cut_from(&segment.bytes, 0) else { continue };
        match footer.decode(index, bytes, &Scan::everything()) {
            Ok(events) => prop_assert!(events.len() as u64 <= row_group.rows),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Corrupt),
        }
    }
    Ok(())
}

#[test]
fn damaged_metadata_is_refused_or_can_be_used() {
    let segment = segment();
    let metadata = metadata_of(&segment);
    assert!(Footer::parse(&footer_with(&metadata)).is_ok());
    fuzz(3000, damaged([metadata], METADATA_WORDS), |metadata| {
        check_footer(&segment, &footer_with(&metadata))?;
        check_footer(&segment, &metadata.into())
    });
}

/// The metadata keeps a number's sign in its lowest bit, so this makes each number negative in turn.
#[test]
fn metadata_with_any_one_sign_flipped_is_refused_or_can_be_used() {
    let segment = segment();
    let metadata = metadata_of(&segment);
    for place in 0..metadata.len() {
        let mut damaged = metadata.clone();
        damaged[place] ^= 1;
        check_footer(&segment, &footer_with(&damaged)).unwrap();
    }
}

#[test]
fn a_damaged_index_is_refused_or_can_be_used() {
    let segment = segment();
    let metadata = metadata_of(&segment);
    let row_groups = Footer::parse(&footer_with(&metadata)).unwrap().row_groups;
    let index = serde_json::to_vec(&row_groups).unwrap();
    let stored = stored_index(&index);
    assert!(stored.ends_with(&seal(&row_groups).unwrap()));
    let start = memchr::memmem::find(&metadata, &stored).unwrap();
    let (before, after) = (&metadata[..start], &metadata[start + stored.len()..]);
    fuzz(2000, damaged([index], INDEX_WORDS), |index| {
        check_footer(&segment, &footer_with(&[before, &stored_index(&index), after].concat()))
    });
}
