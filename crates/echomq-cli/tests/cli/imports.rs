//! Files from the field: where a guess may be wrong, a message names the flag that settles it.

use serde_json::{Value, json};

use crate::harness::Emq;

/// Imports a file, checks what is said about it, and returns the stream's events.
async fn import(emq: &Emq, stream: &str, content: &str, flags: &str, mentions: &[&str]) -> Value {
    emq.write("input", content);
    emq.run(&format!("append {stream} --file input {flags}")).await.fails(0, mentions);
    emq.fields(stream).await
}

#[tokio::test]
async fn events_in_a_wrapper_are_one_event_until_their_path_is_given() {
    let emq = Emq::start().await;
    let wrapped = r#"{"Records":[{"n":1},{"n":2}]}"#;
    assert_eq!(
        import(&emq, "a", wrapped, "", &["--records Records"]).await,
        json!([{"Records": [{"n": 1}, {"n": 2}]}])
    );
    assert_eq!(import(&emq, "b", wrapped, "--records Records", &[]).await, json!([{"n": 1}, {"n": 2}]));

    let page = |n| {
        format!(
            r#"{{"note": "]}}", "count": 1, "data": {{"skip": [{{"n": 0}}], "items": [{{"n": {n}}}], "x": {{}}}}, "next": null}}"#
        )
    };
    let pages = format!("{}\n{}", page(1), page(2));
    assert_eq!(import(&emq, "c", &pages, "--records data.items", &[]).await, json!([{"n": 1}, {"n": 2}]));
    emq.run("append d --file input --records data.rows").await.fails(2, &["skip, items, x"]);

    // The wrapper is larger than an event may be.
    let event = json!({"text": "x".repeat(1 << 20)});
    emq.write("large", json!({"Records": vec![event; 9]}).to_string());
    emq.run("append e --file large").await.fails(2, &["--records"]);
    assert_eq!(emq.ok("append e --file large --records Records").await.lines().count(), 9);
}

#[tokio::test]
async fn a_file_that_has_grown_resumes_with_its_new_rows() {
    let emq = Emq::start().await;
    let mut content = "n,a\n1,x\n2,y\n".to_owned();
    import(&emq, "s", &content, "", &[]).await;
    for (row, count) in [("3,z\n", 3), ("", 3), ("3,z\n4,w\n", 5)] {
        content += row;
        let events = import(&emq, "s", &content, "--resume", &["imported before"]).await;
        assert_eq!(events.as_array().unwrap().len(), count);
    }
    assert_eq!(emq.fields("s").await[4], json!({"n": "4", "a": "w"}));

    // The file's writer is in the middle of a line.
    emq.write("input", format!("{content}5"));
    emq.run("append s --file input --resume").await.fails(2, &["line 7", "half written"]);
    import(&emq, "s", &format!("{content}5,ha"), "--resume", &[]).await;
    let mended =
        import(&emq, "s", &format!("{content}5,half\n6,u\n"), "--resume", &["line 7", "half written"]).await;
    assert_eq!(
        Vec::from_iter(mended.as_array().unwrap().iter().map(|event| &event["a"]))[4..],
        ["w", "ha", "half", "u"]
    );

    import(&emq, "s", &content.replace("4,w", "4,changed"), "--resume", &["an earlier import of 5 events"])
        .await;
    import(&emq, "s", "n,a\n9,other\n", "--resume", &["all of it goes in"]).await;

    import(&emq, "timed", "at\n2025-01-03\n2025-01-02\n", "--time-field at", &[]).await;
    let grown =
        import(&emq, "timed", "at\n2025-01-03\n2025-01-02\n2025-01-04\n", "--time-field at --resume", &[])
            .await;
    assert_eq!(grown, json!([{"at": "2025-01-02"}, {"at": "2025-01-03"}, {"at": "2025-01-04"}]));
    emq.write("late", "at\n2025-01-03\n2025-01-02\n2025-01-04\n2025-01-01\n");
    emq.run("append timed --file late --time-field at --resume")
        .await
        .fails(3, &["line 5", "at 2025-01-01T00:00:00Z"]);
}

#[tokio::test]
async fn old_json_keeps_its_times_and_its_types_on_a_raw_key() {
    let emq = Emq::start().await;
    let old = r#"{"at":"2019-05-01T10:00:00Z","n":1}"#;
    emq.pipe("append s --file - --time-field at", old).await.fails(2, &["key:", "--keep-types"]);
    assert_eq!(import(&emq, "key:a", old, "--time-field at", &["--keep-types"]).await[0]["n"], "1");

    let typed = json!([{"at": "2019-05-01T10:00:00Z", "n": 1}]);
    assert_eq!(import(&emq, "key:b", old, "--time-field at --keep-types", &[]).await, typed);
    emq.sweep_down_to("key:b", 0).await;
    assert_eq!(emq.fields("key:b").await, typed);
    assert_eq!(emq.rows("read key:b").await[0]["time"], "2019-05-01T10:00:00.000Z");
}

#[tokio::test]
async fn an_import_says_which_columns_it_found_and_takes_others() {
    let emq = Emq::start().await;
    let headless = "Ann,Oslo\nBob,Rome\n";
    assert_eq!(
        import(&emq, "a", headless, "", &["the columns are Ann, Oslo", "--columns"]).await,
        json!([{"Ann": "Bob", "Oslo": "Rome"}])
    );
    let named = json!([{"name": "Ann", "city": "Oslo"}, {"name": "Bob", "city": "Rome"}]);
    assert_eq!(import(&emq, "b", headless, "--columns name,city", &[]).await, named);
    emq.run("append c --file input --columns name").await.fails(2, &["line 1", "--columns names 1"]);

    emq.write("tie.csv", "Anna;8,78\nBob;9,10\n");
    emq.run("append c --file tie.csv --columns name,amount").await.fails(2, &["--delimiter"]);
    let settled = import(&emq, "c", "Anna;x;8,78\nBob;y;9,10\n", "--columns name,tag,amount", &[]).await;
    assert_eq!(settled[0], json!({"name": "Anna", "tag": "x", "amount": "8,78"}));
}

#[tokio::test]
async fn a_key_field_that_no_event_has_gets_a_warning() {
    let emq = Emq::start().await;
    let nested = r#"{"user":{"id":"u1","home":{"zip":7}},"tags":[{"a":1}],"none":{}}"#;
    import(&emq, "a", nested, "", &[]).await;
    emq.run("policy set a --key-field user.id").await.fails(0, &["none, tags, user", "--flatten"]);
    import(&emq, "a", nested, "", &["user, tags, none", "--flatten"]).await;

    emq.ok("policy set b --create --key-field user.id").await;
    let flat = json!([{"user.id": "u1", "user.home.zip": 7, "tags": [{"a": 1}], "none": {}}]);
    assert_eq!(import(&emq, "b", nested, "--flatten", &[]).await, flat);
    assert_eq!(emq.fields("b --key u1").await, flat);
}

#[tokio::test]
async fn short_rows_and_a_column_with_no_name_are_read_with_a_message() {
    let emq = Emq::start().await;
    let short = import(&emq, "a", "a,b,c\nx,1,2\ny\nz,3,4\n", "", &["line 3", "too few cells"]).await;
    assert_eq!(short[1], json!({"a": "y", "b": "", "c": ""}));
    let unnamed = import(&emq, "b", "a,,c\nx,1,2\ny,,3\n", "", &["column2"]).await;
    assert_eq!(unnamed, json!([{"a": "x", "column2": "1", "c": "2"}, {"a": "y", "c": "3"}]));
}

#[tokio::test]
async fn a_sum_takes_numbers_as_people_write_them_once_a_flag_says_how() {
    let emq = Emq::start().await;
    import(&emq, "s", "de;us;gaps\n8,78;1,234.50;NA\n1.000,22;0.50;4\n", "", &[]).await;
    emq.run("fold s --sum de").await.fails(2, &["8,78", "--decimal-comma", " at 20"]);
    emq.run("fold s --sum gaps").await.fails(2, &["NA", "--null"]);
    for (flags, sum) in [("de --decimal-comma", "1009"), ("us", "1235"), ("gaps --null NA", "4")] {
        let printed = emq.ok(&format!("fold s --format csv --sum {flags}")).await;
        assert!(printed.trim_end().ends_with(&format!("2,{sum}")), "{printed}");
    }
    emq.run("fold s --sum de --decimal-comma --where de>1").await.fails(0, &["does not apply to --where"]);
    // The point in a string groups digits, and the one in a number does not.
    import(&emq, "nested", r#"{"line":{"sum":"1.234"}} {"line":{"sum":1.125}}"#, "", &[]).await;
    assert!(emq.ok("fold nested --format csv --sum line.sum --decimal-comma").await.contains("1235.125"));
}

#[tokio::test]
async fn rows_of_units_and_totals_are_events_until_they_are_skipped() {
    let emq = Emq::start().await;
    let report = "item,count,price\ntext,pieces,EUR\ntea,1,20.00\nurn,1,1500.00\nTotal,,1520.00\n\n";
    let whole = import(&emq, "a", report, "", &["--skip-first 1", "--skip-last 1"]).await;
    assert_eq!(whole.as_array().unwrap().len(), 4);
    let items = import(&emq, "b", report, "--skip-first 1 --skip-last 1", &["from line 5 on"]).await;
    import(&emq, "c", "a,b\n1,2\na,b\n3,4\n", "", &["line 3 has the columns' names"]).await;
    assert_eq!(items, json!([whole[1], whole[2]]));
}

#[tokio::test]
async fn a_time_may_have_any_form_and_a_copy_may_have_new_ids() {
    let emq = Emq::start().await;
    emq.write("odd", "at\n2025 day 032 14h30\n");
    emq.run("append s --file odd --time-field at").await.fails(2, &["--time-format"]);
    emq.ok("append s --file odd --time-field at --time-format '%Y day %j %Hh%M' --tz Europe/Paris").await;
    assert_eq!(emq.rows("read s").await[0]["time"], "2025-02-01T13:30:00.000Z");

    emq.pipe(
        "append zoned --file - --time-field at --time-format '%F %R %Q'",
        "at\n2025-02-01 09:00 Asia/Tokyo\n",
    )
    .await
    .ok();
    emq.pipe(
        "append zoned --file - --time-field at --time-format %FT%RZ --tz Asia/Tokyo",
        "at\n2025-02-01T09:00Z\n",
    )
    .await
    .ok();
    let zoned = emq.rows("read zoned").await;
    assert_eq!(
        [&zoned[0]["time"], &zoned[1]["time"]],
        ["2025-02-01T00:00:00.000Z", "2025-02-01T09:00:00.000Z"]
    );

    let printed = emq.ok("read s").await;
    emq.write("printed", &printed);
    emq.run("append s --file printed --restore").await.fails(3, &["--new-ids", "at 2025-02-01T13:30:00Z"]);
    emq.run("append nested --file printed").await.fails(0, &["--restore"]);
    emq.ok("append s --file printed --restore --new-ids").await;
    assert_eq!(emq.fields("s").await, json!([{"at": "2025 day 032 14h30"}, {"at": "2025 day 032 14h30"}]));
}

#[tokio::test]
async fn a_huge_cell_is_refused_without_being_read_and_blank_lines_keep_their_numbers() {
    let emq = Emq::start().await;
    for cell_start in ["", "\"", "\"\n"] {
        // The pipe never ends, so only a refusal ends the command.
        let endless = format!(
            "(printf 'a,b\\nx,%s' \"$1\"; yes | tr -d '\\n') | {} append s --file -",
            env!("CARGO_BIN_EXE_emq")
        );
        let mut shell = emq.command_of("sh".as_ref(), "-c");
        shell.args([&endless, "sh", cell_start]);
        crate::harness::run(shell).await.fails(2, &["8 MiB"]);
    }
    emq.write("blanks", format!("a,b\r\nx,1\r\n{}y,2,3\r\n", "\r\n".repeat(3_000_000)));
    emq.run("append s --file blanks").await.fails(2, &["line 3000003"]);
}
