use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use super::{Encoded, Encoder, Footer, Wanted};
use crate::event::{Event, PageBuilder, Span};
use crate::id::{BrandedId, EntryId, Snowflake};

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

fn events(entries: impl IntoIterator<Item = (EntryId, (bool, Pairs))>) -> Vec<Event> {
    let (mut page, mut buffer) = (PageBuilder::default(), Vec::new());
    for (id, (brand, pairs)) in entries {
        let brand =
            Snowflake::from_entry(id).filter(|_| brand).map(|flake| BrandedId::event(flake).to_bytes());
        for (name, value) in brand.map(|brand| (b"id".to_vec(), brand.to_vec())).into_iter().chain(pairs) {
            page.pair(Span::push(&mut buffer, &name), Span::push(&mut buffer, &value));
        }
        page.wire_entry(id, &buffer);
    }
    page.finish(buffer.into()).unwrap()
}

fn decode(encoded: &Encoded) -> Vec<Event> {
    let parts = encoded.parts();
    let footer = Footer::parse(&parts.last().unwrap().1).unwrap();
    (0..footer.blocks.len())
        .flat_map(|block| footer.decode(block, parts[block].1.clone(), &Wanted::EVERYTHING).unwrap())
        .collect()
}

fn log() -> impl Strategy<Value = Vec<Event>> {
    let awkward =
        ["a", "A", "k", "id", "~id", "~json", "_id", "_Shape", "_ms", "", "a.b", "é", "É", "\"", "\n"];
    let name = prop_oneof![4 => prop::sample::select(awkward.to_vec()).prop_map(Vec::from), 1 => vec(any::<u8>(), 0..3)];
    let value = prop_oneof![3 => ".{0,6}".prop_map(Vec::from), 1 => vec(any::<u8>(), 0..6)];
    let id = prop_oneof![
        (1_750_000_000_000..1_750_000_000_009u64, 0..5_000_000u64),
        (1..=u64::MAX, any::<u64>()),
        Just((u64::MAX, u64::MAX)),
    ];
    btree_map(
        id.prop_map(|(ms, seq)| EntryId::new(ms, seq)),
        (any::<bool>(), vec((name, value), 1..7)),
        1..40,
    )
    .prop_map(events)
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn every_entry_comes_back_byte_for_byte(log in log(), keyed: bool) {
        prop_assert_eq!(decode(&Encoder::encode(&log, keyed.then_some("k")).unwrap()), log);
    }

    #[test]
    fn every_byte_of_a_file_is_under_a_checksum(log in log(), keyed: bool, place: prop::sample::Index, flip in 1..=255u8) {
        let encoded = Encoder::encode(&log, keyed.then_some("k")).unwrap();
        let mut file = encoded.bytes.to_vec();
        *place.get_mut(&mut file) ^= flip;
        let caught = encoded.parts().iter().filter(|(part, _)| !part.holds(&file[part.offset as usize..part.end() as usize])).count();
        prop_assert_eq!(caught, 1);
    }

    #[test]
    fn bytes_that_are_no_footer_are_an_error(bytes in vec(any::<u8>(), 0..200)) {
        let framed = [&bytes[..], &(bytes.len() as u32).to_le_bytes(), b"PAR1"].concat();
        prop_assert!(Footer::parse(&bytes.into()).is_err() && Footer::parse(&framed.into()).is_err());
    }
}

#[test]
fn many_names_and_many_row_groups_come_back_too() {
    let entry = |n: u64| {
        (
            EntryId::new(1_750_000_000_000, n),
            (true, vec![(format!("f{}", n % 300).into(), n.to_string().into())]),
        )
    };
    let log = events((0..20_000).map(entry));
    let encoded = Encoder::encode(&log, None).unwrap();
    assert_eq!(encoded.parts().len(), 3 + 1);
    assert_eq!(decode(&encoded), log);
}
