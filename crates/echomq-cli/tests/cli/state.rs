//! `table` and `fold`, now and as of the past.

use crate::harness::Emq;

async fn ledger() -> Emq {
    let emq = Emq::start().await;
    let rows =
        "at,Who,amount\n2025-01-01,bob,0.1\n2025-01-01 23:59,ann,1e2\n2025-01-02,bob,0.2\n2025-01-03,ann,\n";
    emq.pipe("append s --file - --time-field at", rows).await.ok();
    emq.sweep_down_to("s", 1).await;
    emq
}

#[tokio::test]
async fn sums_are_exact_and_empty_values_are_passed_over() {
    let emq = ledger().await;
    let rows = "{\"key\":\"ann\",\"count\":2,\"sum\":{\"amount\":100},\"max\":{\"amount\":100}}\n\
                {\"key\":\"bob\",\"count\":2,\"sum\":{\"amount\":0.3},\"max\":{\"amount\":0.2}}\n";
    assert_eq!(emq.ok("fold s --by who --sum amount --max amount").await, rows);
    let past = emq.ok("fold s --sum amount --min amount --as-of 2025-01-01").await;
    assert_eq!(past, "{\"key\":null,\"count\":2,\"sum\":{\"amount\":100.1},\"min\":{\"amount\":0.1}}\n");
}

#[tokio::test]
async fn a_non_number_names_its_event_and_a_miss_lists_the_fields() {
    let emq = ledger().await;
    emq.run("fold s --sum price").await.fails(2, &["at, Who, amount"]);
    emq.run("table s --by user").await.fails(2, &["at, Who, amount"]);
    let id = emq.ok("append s amount=1,5").await;
    emq.run("fold s --sum amount").await.fails(2, &[id.trim(), "1,5"]);
}

#[tokio::test]
async fn a_table_has_the_latest_event_of_each_key_sorted_by_key() {
    let emq = ledger().await;
    for (flags, amounts) in [("", ["", "0.2"]), ("--as-of 2025-01-01", ["1e2", "0.1"])] {
        let rows = emq.rows(&format!("table s --by who {flags}")).await;
        assert_eq!(rows.iter().map(|row| &row["fields"]["amount"]).collect::<Vec<_>>(), amounts);
    }
}

#[tokio::test]
async fn missing_history_is_an_error_unless_gaps_are_allowed() {
    let emq = Emq::start().await;
    emq.fill("s", 5).await;
    emq.ok("policy set s --max-len 2 --exact --discard --yes").await;
    emq.ok("sweep").await;
    for command in ["fold s --by n", "table s --by n"] {
        emq.run(command).await.fails(4, &["--allow-gaps"]);
        let allowed = emq.run(&format!("{command} --allow-gaps")).await;
        assert!(allowed.err.contains("missing"), "{}", allowed.err);
        assert_eq!(allowed.ok().lines().count(), 2);
    }
}
