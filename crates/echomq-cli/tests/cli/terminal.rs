//! What a person at a terminal sees.

use std::fs::File;
use std::io::Read;

use nix::pty::{Winsize, openpty};
use testkit::Child;

use crate::harness::{Emq, numbered};

/// All that a command writes to a terminal that is its stdout and its stderr.
async fn screen(emq: &Emq, line: &str) -> String {
    let terminal = openpty(&Winsize { ws_row: 24, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    let mut command = emq.command(line);
    command.env("TERM", "xterm").stdout(terminal.slave.try_clone().unwrap()).stderr(terminal.slave);
    let mut child = Child::spawn(command);
    let mut master = File::from(terminal.master);
    let shown = tokio::task::spawn_blocking(move || {
        let mut shown = Vec::new();
        // Linux ends a terminal with an error, once its other side has closed.
        drop(master.read_to_end(&mut shown));
        String::from_utf8(shown).unwrap()
    });
    assert!(child.wait().await.success());
    shown.await.unwrap()
}

#[tokio::test]
async fn an_import_shows_progress_on_a_terminal_and_nowhere_else() {
    let emq = Emq::start().await;
    emq.write("in.jsonl", numbered(25_000));
    let shown = screen(&emq, "append s --file in.jsonl").await;
    for part in ["checking", "appending", " of 25,000"] {
        assert!(shown.contains(part), "{part:?} was not shown");
    }
    assert_eq!(emq.run("append t --file in.jsonl").await.err, "");
}

#[tokio::test]
async fn a_terminal_gets_a_table_with_no_raw_control_character() {
    let emq = Emq::start().await;
    emq.pipe("append s --file -", r#"{"a\u0007":"\u001b[2J\u009b\u202e"}"#).await.ok();
    assert!(screen(&emq, "read s").await.starts_with("_id"));
    for line in
        ["read s", "read s --format csv", "read s --json", "consume s --group g --start beginning --drain"]
    {
        let shown = screen(&emq, line).await;
        assert!(
            shown.contains("[2J") && !shown.contains(['\x07', '\x1b', '\u{9b}', '\u{202e}']),
            "{line}: {shown:?}"
        );
    }
}
