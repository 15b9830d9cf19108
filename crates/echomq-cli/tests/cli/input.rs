//! Files as people save them give the same events as clean ones, or a message and no write.

use std::io::Write;

use serde_json::json;

use crate::harness::Emq;

const CSV: &str = "name,note,amount\nZoë,\"a, b\",1.50\nBob, as is ,-3\n";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[tokio::test]
async fn every_way_of_saving_a_table_gives_the_same_cells() {
    let emq = Emq::start().await;
    let with = |delimiter| CSV.replace(',', delimiter).replace(&format!("\"a{delimiter} b\""), "a, b");
    let forms: Vec<(&str, Vec<u8>)> = vec![
        ("clean.csv", CSV.into()),
        ("bom.csv", format!("\u{feff}{CSV}").into()),
        ("le.csv", utf16(&format!("\u{feff}{}", with("\t")), u16::to_le_bytes)),
        ("be.csv", utf16(&format!("\u{feff}{CSV}"), u16::to_be_bytes)),
        ("unmarked.csv", utf16(CSV, u16::to_le_bytes)),
        ("ansi.csv", encoding_rs::WINDOWS_1252.encode(CSV).0.into()),
        ("crlf.csv", CSV.replace('\n', "\r\n").into()),
        ("cr.csv", CSV.replace('\n', "\r").into()),
        ("semicolons.csv", with(";").into()),
        ("tabs.tsv", with("\t").into()),
        ("sep.csv", format!("sep=;\r\n{}", with(";")).into()),
        ("title.csv", format!("Sales\n{CSV}").into()),
        ("padded.csv", format!("Sales,,\n,,\n{CSV}").into()),
        ("details.csv", format!("Exported by,Ann\nRows,2\n\n{CSV}").into()),
        ("blanks.csv", format!("\n{},,\n", CSV.replace('\n', "\n \n")).into()),
        ("headers.csv", CSV.replace("name,note,", " name , note,").into()),
        ("spaced.csv", "name, note, amount\nZoë, \"a, b\", 1.50\nBob,  as is , -3\n".into()),
        ("trailing.csv", CSV.replace('\n', ",\n").into()),
        ("unended.csv", CSV.trim_end().into()),
        ("packed.csv.gz", gzip(CSV)),
        ("nameless", CSV.into()),
    ];
    let cells = json!([
        {"name": "Zoë", "note": "a, b", "amount": "1.50"},
        {"name": "Bob", "note": " as is ", "amount": "-3"},
    ]);
    for (name, content) in forms {
        emq.write(name, &content);
        emq.ok(&format!("append {name} --file {name}")).await;
        assert_eq!(emq.fields(name).await, cells, "{name}");
        emq.pipe(&format!("append piped/{name} --file -"), content).await.ok();
        assert_eq!(emq.fields(&format!("piped/{name}")).await, cells, "{name} from a pipe");
    }
}

#[tokio::test]
async fn a_legacy_encoding_is_guessed_and_named() {
    let emq = Emq::start().await;
    let cases = [
        ("Shift_JIS", ["山田太郎", "東京都"]),
        ("Shift_JIS", ["山田", "カタカナ"]),
        ("Windows-1251", ["Ольга", "Санкт-Петербург"]),
        ("Windows-1251", ["Привет", "x"]),
        ("Windows-1253", ["Γιώργος", "Θεσσαλονίκη"]),
        ("EUC-KR", ["김민수", "서울"]),
        ("GBK", ["张伟", "北京"]),
        ("Windows-1250", ["Małgorzata Wałęsa", "Częstochowa"]),
        ("Windows-1250", ["Jiří Dvořák", "České Budějovice"]),
        ("Windows-1254", ["Ayşe Çağrı", "İstanbul"]),
        ("Windows-1252", ["François Müller", "£5"]),
        ("Windows-1252", ["tea", "£5.00"]),
        ("Windows-1252", ["Acme®", "25ºC"]),
    ];
    for (number, (label, [name, place])) in cases.into_iter().enumerate() {
        let encoding = encoding_rs::Encoding::for_label(label.as_bytes()).unwrap();
        let fields = json!([{"name": name, "place": place}]);
        for (format, text) in [("csv", format!("name,place\n{name},{place}\n")), ("json", fields.to_string())]
        {
            let content = encoding.encode(&text).0;
            emq.write("input", &content);
            for (source, file) in [("file", "input"), ("pipe", "-")] {
                let stream = format!("{source}/{format}{number}");
                let run = emq.pipe(&format!("append {stream} --file {file}"), &content).await;
                assert!(run.err.contains(&format!("read as {label}")), "{label}: {}", run.err);
                run.ok();
                assert_eq!(emq.fields(&stream).await, fields, "{label} in {stream}");
            }
        }
    }
}

#[tokio::test]
async fn every_way_of_saving_json_keeps_types_and_digits() {
    let emq = Emq::start().await;
    let objects =
        [r#"{"n":1.50,"big":12345678901234567890123,"s":"}é\""}"#, r#"{"id":null,"tags":["a",{}]}"#];
    let pretty = objects.map(|object| object.replace(",\"", ",\r\n  \"").replace("\":", "\": "));
    let forms: Vec<(&str, Vec<u8>)> = vec![
        ("lines.jsonl", objects.join("\n").into()),
        ("array.json", format!("[{}]", objects.join(",")).into()),
        ("pretty.json", pretty.join("\r\n").into()),
        ("both.json", format!("\u{feff}[\n{}\n]\n", pretty.join(",\n")).into()),
        ("wide.json", utf16(&format!("\u{feff}{}", objects.join("\n")), u16::to_le_bytes)),
        ("packed", gzip(&objects.join("\n"))),
        ("misnamed.csv", objects.join("\n").into()),
    ];
    for (name, content) in forms {
        emq.write(name, content);
        emq.ok(&format!("append {name} --file {name}")).await;
        let printed = emq.ok(&format!("read {name}")).await;
        let fields: Vec<_> = printed.lines().map(|line| line.split_once("\"fields\":").unwrap().1).collect();
        assert_eq!(fields, objects.map(|object| format!("{object}}}")), "{name}");
    }
}

#[tokio::test]
async fn bad_input_names_its_cause_and_writes_nothing() {
    let emq = Emq::start().await;
    let huge = format!("{{\"a\":1}}\n{{\"a\":\"{}\"}}", "x".repeat(8 << 20));
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(200), "]".repeat(200));
    let late = crate::harness::numbered(25_000) + "{oops}";
    let cases: &[(&[u8], &str, &[&str])] = &[
        (b"a,b\nx,1\ny,2,3\nz,4\n", "", &["line 3", "3 cells"]),
        (b"a,b\r\nx,1\r\n\r\n\r\ny,2,3\r\n", "", &["line 5"]),
        (b"a,b\n1,2,3\n4,5,6\n", "", &["line 2", "--header-line"]),
        (b"a,b\nx,\"open\ny,2\n", "", &["line 2", "quote"]),
        (b"a,b;c\nx,y;z\n", "", &["--delimiter"]),
        (b"Who,,What\nname,city,amount\nAnn,Oslo,1\n", "", &["--header-line 2"]),
        (b"at,b\n2025-01-02,1\nTotal,1\n", "--time-field at", &["line 3", "--skip-last"]),
        (b"1,2\n3,4\n", "", &["line 1", "header"]),
        (b"a,b\nx,\xcf\xf0\xe8\xe2\xe5\xf2\n", "--encoding utf-8", &["line 2", "--encoding"]),
        (b"a,b\nx,\xc3\xa9\ny,\xe9\n", "", &["line 3", "--encoding"]),
        (b"PK\x03\x04....", "", &["workbook"]),
        (&gzip(CSV)[..30], "", &[]),
        (b"[{\"a\":1},", "", &["not closed"]),
        (b"{\"a\":1}\n{\"a\":\n", "", &["line 2", "input ends"]),
        (b"{\"a\":1}\n7\n", "", &["line 2", "object"]),
        (late.as_bytes(), "", &["line 25001"]),
        (huge.as_bytes(), "", &["line 2", "8 MiB"]),
        (deep.as_bytes(), "", &["128"]),
        (b"at,b\n01/02/2025,x\n", "--time-field at", &["line 2", "--date-order"]),
        (b"at,b\n2025-01-02,x\n", "--time-field when", &["at, b"]),
        (b"At,aT\n2025-01-02,x\n", "--time-field at", &["more than one"]),
        (b"at,b\n2025-01-02,x\n2023-01-02,y\n", "--time-field at", &["line 3", "2024", "key:"]),
        (b"at,b\n2090-01-02,x\n", "--time-field at", &["line 2", "future"]),
        (b"{\"a\":1}\n", "--restore", &["emq read"]),
    ];
    for (content, flags, mentions) in cases {
        emq.write("input", content);
        emq.run(&format!("append s --file input {flags}")).await.fails(2, mentions);
    }
    assert_eq!(emq.stream_keys().await, [""; 0]);
}

#[tokio::test]
async fn each_flag_settles_what_it_is_asked_for() {
    let emq = Emq::start().await;
    let cases: [(&[u8], _, _); 3] = [
        (b"a,b;c\nx,y;z\n", "--delimiter ;", json!([{"a,b": "x,y", "c": "z"}])),
        (b"by,me\n1,2\n3,4\n", "--header-line 2", json!([{"1": "3", "2": "4"}])),
        (b"a\n\xcf\xf0\xe8\xe2\xe5\xf2\n", "--encoding windows-1251", json!([{"a": "Привет"}])),
    ];
    for (place, (content, flags, fields)) in cases.into_iter().enumerate() {
        emq.pipe(&format!("append s{place} --file - {flags}"), content).await.ok();
        assert_eq!(emq.fields(&format!("s{place}")).await, fields);
    }
}

#[tokio::test]
async fn rows_are_sorted_and_get_ids_at_their_own_times() {
    let emq = Emq::start().await;
    let cases = [
        ("a", "02/01/2025\n01/02/2025\n13/01/2025", "", "2025-01-02T00 2025-01-13T00 2025-02-01T00"),
        ("b", "02/01/2025\n01/13/2025", "", "2025-01-13T00 2025-02-01T00"),
        ("c", "02/01/2025", "--date-order mdy", "2025-02-01T00"),
        ("d", "1 Jul 2025 12:00\n2025-01-01 12:00", "--tz Europe/Paris", "2025-01-01T11 2025-07-01T10"),
        ("e", "1735693200\n1735689600000\n1735689600000000", "", "2025-01-01T00 2025-01-01T00 2025-01-01T01"),
        ("key:old", "1999-12-31T23:00:00-02:00", "", "2000-01-01T01"),
    ];
    for (stream, times, flags, hours) in cases {
        let append = format!("append {stream} --file - --time-field time {flags}");
        emq.pipe(&append, format!("Time\n{times}\n")).await.ok();
        let events = emq.rows(&format!("read {stream}")).await;
        let found: Vec<_> = events.iter().map(|event| event["time"].as_str().unwrap().to_owned()).collect();
        assert_eq!(found, hours.split(' ').map(|hour| format!("{hour}:00:00.000Z")).collect::<Vec<_>>());
    }
    let early = emq.pipe("append a --file - --time-field t", "t\n2025-03-01\n2025-01-20\n").await;
    early.fails(3, &["line 3", "--time-field"]);
    assert_eq!(emq.json("info a").await["total"], 3);
}

#[tokio::test]
async fn a_bound_on_the_command_line_takes_every_spelling_of_a_time() {
    let emq = Emq::start().await;
    let times = "t\n2025-03-04T15:08:59Z\n2025-03-04T15:09:00Z\n";
    emq.pipe("append s --file - --time-field t", times).await.ok();
    for from in [
        "2025-03-04T20:39:00+05:30",
        "'2025-03-04 15:09'",
        "1741100940",
        "1741100940000",
        "1741100940000000",
        "'4 March 2025 15:09'",
        "'04/03/2025 15:09' --date-order dmy",
    ] {
        assert_eq!(
            emq.fields(&format!("s --from {from}")).await,
            json!([{"t": "2025-03-04T15:09:00Z"}]),
            "{from}"
        );
    }
    emq.run("read s --from 04/03/2025").await.fails(2, &["--date-order"]);
}
