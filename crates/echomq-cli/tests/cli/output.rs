//! What is printed loses nothing, and is safe for a terminal or a spreadsheet.

use serde_json::json;

use crate::harness::Emq;

#[tokio::test]
async fn csv_has_every_field_and_no_formula() {
    let emq = Emq::start().await;
    emq.ok("append s a==1+1 id=-2.5").await;
    emq.ok("append s b=x,y a=@me a=again").await;
    let cells = |csv: String| -> Vec<_> {
        csv.lines().map(|row| row.splitn(3, ',').last().unwrap().to_owned()).collect()
    };
    let safe = cells(emq.ok("read s --format csv").await);
    assert_eq!(safe, ["a,id,b,a (2)", "'=1+1,-2.5,,", "'@me,,\"x,y\",again"]);
    assert_eq!(cells(emq.ok("read s --format csv --raw-cells").await)[1], "=1+1,-2.5,,");
}

#[tokio::test]
async fn control_characters_are_spelled_out() {
    let emq = Emq::start().await;
    let value = "\u{1b}[31m\u{9b}\u{7f}\u{202e}";
    emq.pipe("append s --file -", json!({value: value, "nested": [value]}).to_string()).await.ok();
    for format in ["table", "jsonl"] {
        let printed = emq.ok(&format!("read s --format {format}")).await;
        assert!(
            printed.is_ascii() && printed.lines().all(|line| !line.contains(char::is_control)),
            "{printed:?}"
        );
    }
    assert_eq!(emq.fields("s").await, json!([{value: value, "nested": [value]}]));
}

#[tokio::test]
async fn restore_copies_ids_and_bytes_exactly() {
    let emq = Emq::start().await;
    let tricky = r#"{"id":"mine","~x":1.10,"a":{"$base64":"AA=="},"b":{"$json":1},"c":"{}"}"#;
    emq.pipe("append a --file -", tricky).await.ok();
    let client = emq.server.client().await;
    let add = async |pairs: &[&[u8]]| {
        let mut command = redis::cmd("XADD");
        command.arg("emq:{default}:stream:a").arg("*").arg(pairs).exec_async(&mut client.connection()).await
    };
    add(&[b"blob", b"\xff\x00"]).await.unwrap();
    add(&[b"\xfe", b"1", b"id", b"2", b"id", b"3"]).await.unwrap();

    assert_eq!(emq.fields("a").await[1], json!({"blob": {"$base64": "/wA="}}));
    emq.pipe("append b --file - --restore", emq.ok("read a").await).await.ok();
    let wire = async |key| client.run::<redis::Value>(&["XRANGE", key, "-", "+"]).await;
    assert_eq!(wire("emq:{default}:stream:b").await, wire("emq:{default}:stream:a").await);
}

#[tokio::test]
async fn a_closed_pipe_is_not_an_error() {
    let emq = Emq::start().await;
    emq.fill("s", 10).await;
    emq.fill("bulk", 50_000).await;
    emq.sweep_down_to("bulk", 0).await;
    for line in ["read s", "read bulk", "read s --format csv", "info s", "completions bash"] {
        let mut command = emq.command(line);
        command.stdout(std::io::pipe().unwrap().1);
        assert!(testkit::Child::spawn(command).wait().await.success(), "{line}");
    }
}

#[tokio::test]
async fn bulk_output_keeps_its_order_across_the_seam_and_reports_a_full_disk() {
    let emq = Emq::start().await;
    let mut ids = emq.fill("s", 20_000).await;
    emq.sweep_down_to("s", 0).await;
    ids.extend(emq.fill("s", 10).await);
    for line in ["read s", "read s --cursor c"] {
        assert!(emq.rows(line).await.iter().map(|event| &event["id"]).eq(&ids), "{line}");
    }
    for line in ["read s", "read s --follow", "read s --cursor unsaved"] {
        let mut command = emq.command(line);
        command.stdout(std::fs::File::options().write(true).open("/dev/full").unwrap());
        assert_eq!(testkit::Child::spawn(command).wait().await.code(), Some(1), "{line}");
    }
    assert_eq!(emq.rows("read s --cursor unsaved").await.len(), ids.len());
}
