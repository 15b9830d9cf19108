//! The gateway over swept streams answers with the bytes of a server that never trimmed.

use std::cell::Cell;

use fastrand::Rng;

use super::{Gateway, Wire, await_blocked, encode};
use crate::harness::Emq;

/// Archived with a live tail, archived with none, and not archived.
const STREAMS: [&str; 3] = ["tail", "bare", "plain"];

struct Pair {
    ours: Wire,
    theirs: Wire,
}

impl Pair {
    async fn connect(gateway: &Gateway, reference: &Emq, protocol: u8) -> Self {
        let (mut ours, mut theirs) = (gateway.client().await, Wire::connect(reference.server.port()).await);
        for wire in [&mut ours, &mut theirs] {
            wire.ask(&format!("HELLO {protocol}")).await;
        }
        Self { ours, theirs }
    }

    /// Sends the commands to both as one pipeline, and gives the bytes compared.
    async fn agree(&mut self, commands: &[Vec<u8>]) -> usize {
        self.ours.write(&commands.concat()).await;
        self.theirs.write(&commands.concat()).await;
        let mut size = 0;
        for command in commands {
            let reply = self.theirs.reply().await;
            assert_eq!(self.ours.reply().await, reply, "{}", command.escape_ascii());
            size += reply.len();
        }
        size
    }
}

struct Script {
    random: Rng,
    top: (u64, u64),
}

impl Script {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.random.usize(..choices.len())].to_owned()
    }

    fn append(&mut self) -> Vec<u8> {
        let (ms, seq) = self.top;
        self.top = match self.random.u8(..20) {
            0 if seq < u64::MAX => (ms, u64::MAX),
            1..10 if seq < u64::MAX => (ms, seq + 1),
            _ => (ms + self.random.u64(1..3), self.random.u64(..2)),
        };
        let head = ["XADD".to_owned(), self.pick(&STREAMS), format!("{}-{}", self.top.0, self.top.1)];
        let mut words = Vec::from(head.map(String::into_bytes));
        for _ in 0..self.random.u8(1..4) {
            words.push(self.pick(&["a", "A", "b", "id", "~json", "", "_time", "é\r\n"]).into_bytes());
            let (size, binary) = (self.random.choice([0, 1, 9, 10, 120]).unwrap(), self.random.bool());
            words.push((0..size).map(|_| self.random.u8(if binary { 0..=255 } else { 32..=126 })).collect());
        }
        encode(words)
    }

    fn id(&mut self) -> String {
        // Half of them fall near the seam.
        let lowest = if self.random.bool() { self.top.0.saturating_sub(60) } else { 0 };
        let ms = self.random.u64(lowest..self.top.0 + 3);
        match self.random.u8(..20) {
            0..2 => self.pick(&["-", "+", "0", "$"]),
            2 => self.pick(&[
                "0-0",
                "(0-0",
                "(0",
                "(-",
                "(+",
                ">",
                "",
                "x",
                "1-",
                "-1",
                "1-2-3",
                "5-*",
                "007",
                "+9",
                " 9",
                "9-+1",
                "18446744073709551615",
                "(18446744073709551615-18446744073709551615",
                "18446744073709551616",
            ]),
            3..5 => format!("({ms}"),
            5..7 => format!("({ms}-{}", self.random.u8(..3)),
            7..13 => format!("{ms}-{}", self.random.u8(..3)),
            _ => ms.to_string(),
        }
    }

    fn key(&mut self) -> String {
        self.pick(if self.random.clone().u8(..12) == 0 { &["absent", "text", ""] } else { &STREAMS })
    }

    fn options(&mut self, words: &mut Vec<String>) {
        for _ in 0..self.random.choice([0, 1, 1, 1, 1, 2]).unwrap() {
            words.push(self.pick(&["COUNT", "count"]));
            words.push(match self.random.u8(..12) {
                0 => self.pick(&["0", "-1", "x", "01", "+1", "9223372036854775807", "9223372036854775808"]),
                _ => self.random.u8(1..40).to_string(),
            });
        }
    }

    fn read(&mut self) -> Vec<u8> {
        let mut words = vec![self.pick(&["XRANGE", "xrange", "XREVRANGE", "XRevRange", "XREAD", "XREAD"])];
        if words[0] == "XREAD" {
            self.options(&mut words);
            if self.random.u8(..20) == 0 {
                words.extend(["BLOCK".to_owned(), self.pick(&["1", "2", "-1", "x", "9223372036854775807"])]);
            }
            words.push("STREAMS".to_owned());
            let streams = self.random.usize(1..4);
            words.extend((0..streams).map(|_| self.key()));
            words.extend((0..streams).map(|_| self.id()));
        } else {
            words.extend([self.key(), self.id(), self.id()]);
            self.options(&mut words);
        }
        match self.random.u8(..60) {
            0 => drop(words.pop()),
            1 => words.push("NOACK".to_owned()),
            _ => {}
        }
        encode(words)
    }
}

#[tokio::test]
async fn random_reads_give_the_same_bytes_in_both_protocols_also_while_sweeps_run() {
    let (emq, reference) = (Emq::start().await, Emq::start().await);
    let gateway = Gateway::start(&emq).await;
    let mut pairs =
        [Pair::connect(&gateway, &reference, 2).await, Pair::connect(&gateway, &reference, 3).await];
    let mut script = Script { random: Rng::with_seed(2024), top: (1, 0) };
    pairs[0].agree(&[encode(["SET", "text", "1"])]).await;
    for _ in 0..3 {
        pairs[0].agree(&Vec::from_iter((0..200).map(|_| script.append()))).await;
        emq.sweep_down_to("key:tail", 20).await;
        emq.sweep_down_to("key:bare", 0).await;
    }
    assert_eq!(pairs[0].ours.ask("XLEN bare").await, ":0\\r\\n");

    let mut compared = 0;
    for round in 0..200 {
        compared += pairs[round % 2].agree(&Vec::from_iter((0..10).map(|_| script.read()))).await;
    }

    let (before, done) = (emq.json("info key:tail").await["archived"].as_u64(), Cell::new(false));
    let reads = async {
        for round in 0..300 {
            let commands = (0..12).map(|place| if place % 4 == 1 { script.append() } else { script.read() });
            compared += pairs[round % 2].agree(&Vec::from_iter(commands)).await;
        }
        done.set(true);
    };
    let sweeps = async {
        while !done.get() {
            emq.ok("sweep").await;
        }
    };
    tokio::join!(reads, sweeps);
    assert!(emq.json("info key:tail").await["archived"].as_u64() > before.map(|before| before + 100));
    assert!(compared > 5_000_000, "most reads were empty: {compared} bytes");
}

#[tokio::test]
async fn a_blocked_read_wakes_with_the_same_bytes() {
    let (emq, reference) = (Emq::start().await, Emq::start().await);
    let gateway = Gateway::start(&emq).await;
    let mut writer = Pair::connect(&gateway, &reference, 2).await;
    writer.agree(&[encode("XADD s 1 f v".split(' '))]).await;
    emq.sweep_down_to("key:s", 0).await;
    for (protocol, streams, append) in [
        (2, "s other 1 $", "XADD s 2 f v"),
        (3, "other s 0 $", "XADD s 3 f v"),
        (3, "s other 3 $", "XADD other 1 f v"),
    ] {
        let mut reader = Pair::connect(&gateway, &reference, protocol).await;
        for (wire, server) in [(&mut reader.ours, &emq), (&mut reader.theirs, &reference)] {
            wire.send(&format!("XREAD BLOCK 0 STREAMS {streams}")).await;
            await_blocked(server, 1).await;
        }
        writer.agree(&[encode(append.split(' '))]).await;
        assert_eq!(reader.ours.reply().await, reader.theirs.reply().await);
    }
}

#[tokio::test]
async fn replies_too_long_to_hold_are_the_same_too() {
    let (emq, reference) = (Emq::start().await, Emq::start().await);
    let gateway = Gateway::start(&emq).await;
    let mut pair = Pair::connect(&gateway, &reference, 3).await;
    let value = "v".repeat(2000);
    for start in (1..3000).step_by(1000) {
        let appends =
            (start..start + 1000).map(|id: u32| encode(["XADD", "s", &id.to_string(), "f", &value]));
        pair.agree(&Vec::from_iter(appends)).await;
        emq.sweep_down_to("key:s", 1200).await;
    }
    for read in ["XRANGE s 7 +", "XREVRANGE s + - COUNT 2900", "XREAD COUNT 2500 STREAMS s s 0 900"] {
        assert!(pair.agree(&[encode(read.split(' '))]).await > 5_000_000);
    }
}
