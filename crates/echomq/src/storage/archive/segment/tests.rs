use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

use super::decode::rows_to_events;
use super::{EncodedSegment, Encoder, Footer};
use crate::model::column_type::ColumnType;
use crate::model::condition::Condition;
use crate::model::event::{Event, PageBuilder, Span};
use crate::model::id::{BrandedId, EntryId, IdRange, Snowflake};
use crate::model::policy::Policy;
use crate::storage::archive::{Manifest, Scan};

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

fn events(entries: impl IntoIterator<Item = (EntryId, (bool, Pairs))>) -> Vec<Event> {
    let mut page = PageBuilder::default();
    let mut buffer = Vec::new();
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

pub(super) fn encode(log: &[Event], policy: Policy) -> EncodedSegment {
    let (schema, _) = Manifest { policy: Some(policy), ..Manifest::default() }.schema_for_events(log);
    Encoder::encode(log, schema).unwrap()
}

fn policy(keyed: bool, registered: bool) -> Policy {
    let policy = Policy::archive().key_field(keyed.then_some("k"));
    if registered { policy.column("a", ColumnType::Int).column("a.b", ColumnType::Binary) } else { policy }
}

fn decode(encoded: &EncodedSegment) -> Vec<Event> {
    let parts = encoded.parts();
    let footer = Footer::parse(&parts.last().unwrap().1).unwrap();
    (0..footer.row_groups.len())
        .flat_map(|index| footer.decode(index, parts[index].1.clone(), &Scan::everything()).unwrap())
        .collect()
}

fn log() -> impl Strategy<Value = Vec<Event>> {
    let awkward =
        ["a", "A", "k", "id", "~id", "~json", "_id", "_Shape", "_ms", "", "a.b", "é", "É", "\"", "\n"];
    let name = prop_oneof![4 => prop::sample::select(awkward.to_vec()).prop_map(Vec::from), 1 => vec(any::<u8>(), 0..3)];
    let value = prop_oneof![3 => ".{0,6}".prop_map(Vec::from), 1 => "null|0|1".prop_map(Vec::from), 1 => vec(any::<u8>(), 0..6)];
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

/// Columns that are valid Parquet, but that no encoder of ours would write together.
fn stray_columns() -> impl Strategy<Value = RecordBatch> {
    let shape = r#"\[((null|"_id"|"a"|"id"|"~id"|"~json"|"~"|"other"|7),){0,4}(null|"a")?\]|.{0,4}"#;
    let extra = r#"\[(\["(YQ==|fmpzb24=|!)?","(/w==|ew==|MA==)?"\],?){0,3}\]|.{0,4}"#;
    let id = prop_oneof![Just((1_750_000_000_000, 1)), any::<(u64, u64)>()];
    let text = |pattern: &'static str| proptest::option::weighted(0.9, pattern);
    vec((id, [text(shape), text(extra), text(".{0,3}"), text("[0-9, {-]{0,4}")]), 1..3).prop_map(|rows| {
        let ids = |half: fn((u64, u64)) -> u64| {
            Arc::new(UInt64Array::from_iter_values(rows.iter().map(|row| half(row.0)))) as ArrayRef
        };
        let texts = (0..4).map(|place| {
            Arc::new(StringArray::from_iter(rows.iter().map(|row| row.1[place].as_ref()))) as ArrayRef
        });
        let columns = [ids(|id| id.0), ids(|id| id.1)].into_iter().chain(texts);
        RecordBatch::try_from_iter(["_ms", "_seq", "_shape", "_extra", "a", "~json"].into_iter().zip(columns))
            .unwrap()
    })
}

proptest! {
    #![proptest_config(crate::model::testing::seeded(5000))]

    #[test]
    fn stray_columns_are_an_error_or_give_events_that_can_be_read(batch in stray_columns(), first_only: bool) {
        let through = if first_only { EntryId::new(1_750_000_000_000, 1) } else { EntryId::MAX };
        if let Some(Ok(events)) = rows_to_events(&batch, &["a", "~json"], &Scan::of(IdRange::new(EntryId::MIN, through))) {
            prop_assert!(events.len() <= batch.num_rows());
            for field in events.iter().flat_map(Event::fields) {
                prop_assert!(field.json().is_none_or(|json| serde_json::from_str::<serde_json::Value>(json).is_ok()));
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::model::testing::seeded(400))]

    #[test]
    fn every_entry_comes_back_byte_for_byte(log in log(), keyed: bool, registered: bool) {
        prop_assert_eq!(decode(&encode(&log, policy(keyed, registered))), log);
    }

    #[test]
    fn every_byte_of_a_file_is_under_a_checksum(log in log(), keyed: bool, place: prop::sample::Index, flip in 1..=255u8) {
        let encoded = encode(&log, policy(keyed, false));
        let mut file = encoded.bytes.to_vec();
        *place.get_mut(&mut file) ^= flip;
        let caught = encoded.parts().iter().filter(|(part, _)| !part.matches(&file[part.offset as usize..part.end() as usize])).count();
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
    let encoded = encode(&log, Policy::archive());
    assert_eq!(encoded.parts().len(), 3 + 1);
    assert_eq!(decode(&encoded), log);
}

/// Values that lie on either side of the conditions below, in every way that a number can be written.
const VALUES: &str =
    r#"-?[0-9]|[0-9]\.[05]0?|0[0-9]|1e1|900719925474099[2-4]|[a-c]|null||\{"b":([0-9]|"[a-c]"|null)\}"#;

proptest! {
    #![proptest_config(crate::model::testing::seeded(3000))]

    #[test]
    fn a_search_never_rules_out_an_event_that_matches(
        entries in vec((any::<bool>(), vec(("a|A|a\\.b|~json", VALUES), 0..3)), 1..4),
        condition in (r#"(a|A|a\.b)(=|!=|<|<=|>|>=)"#, VALUES),
        column_type in proptest::option::of(r"int|float|decimal\(3,1\)|decimal\(17,1\)|decimal\(30,2\)|text|bool"),
    ) {
        let as_bytes = |pairs: Vec<(String, String)>| pairs.into_iter().map(|(name, value)| (name.into(), value.into()));
        let entries = entries.into_iter().map(|(brand, pairs)| (brand, as_bytes(pairs).collect()));
        let log = events((0..).map(|seq| EntryId::new(1_750_000_000_000, seq)).zip(entries));
        // An ordering takes the empty text only in quotes.
        let value = if condition.1.is_empty() { r#""""# } else { &condition.1 };
        let condition: Condition = (condition.0 + value).parse().unwrap();
        let column_type: Option<ColumnType> = column_type.map(|name| name.parse().unwrap());
        let parts = encode(&log, Policy::archive().column(condition.name(), column_type)).parts();
        let footer = Footer::parse(&parts[1].1).unwrap();

        let scan = Scan { conditions: [condition.clone()].into(), ..Scan::everything() };
        let mut found = footer.decode(0, parts[0].1.clone(), &scan).unwrap();
        found.retain(|event| footer.may_match(0, &condition) && condition.matches(event));
        prop_assert_eq!(found, Vec::from_iter(log.into_iter().filter(|event| condition.matches(event))));
    }
}
