//! Makes up the commands. Idle times are either nothing or an hour, so that no reply depends on how fast the test runs.

use std::collections::HashMap;

use fastrand::Rng;

use crate::gateway::value::Value;

/// These are archived with a live tail, archived with none, under a pattern, and not archived.
const STREAMS: [&str; 4] = ["tail", "bare", "room:a", "plain"];
const HOUR_MS: &str = "3600000";

pub struct Script {
    pub seed: u64,
    random: Rng,
    has_redis_8: bool,
    last_ms: u64,
    /// The ids of each stream, and those that have been delivered from it.
    ids: HashMap<String, Vec<String>>,
    delivered: HashMap<String, Vec<String>>,
    pub appended: HashMap<String, usize>,
    is_in_transaction: bool,
    queued: Vec<String>,
}

/// Returns the command for the server that never trims. On the stream with no policy, trims are real.
pub fn without_trim(command: &str) -> String {
    let mut words: Vec<_> = command.split(' ').collect();
    if let Some(place) =
        words.iter().position(|word| matches!(*word, "MAXLEN" | "MINID")).filter(|_| words[1] != "plain")
    {
        let threshold = place + 1 + usize::from(matches!(words[place + 1], "~" | "="));
        if words[threshold].ends_with(|letter: char| letter.is_ascii_digit()) {
            words[threshold] = if words[place] == "MAXLEN" { "1000000" } else { "0" };
        }
    }
    words.join(" ")
}

impl Script {
    pub fn new(seed: u64, has_redis_8: bool) -> Self {
        Self {
            seed,
            random: Rng::with_seed(seed),
            has_redis_8,
            last_ms: 0,
            ids: HashMap::new(),
            delivered: HashMap::new(),
            appended: HashMap::new(),
            is_in_transaction: false,
            queued: Vec::new(),
        }
    }

    /// Learns from a reply which ids there are, so that later commands mostly name real ones.
    pub fn take_note(&mut self, command: &str, reply: &Value) {
        let words: Vec<_> = command.split(' ').collect();
        match words[0] {
            "MULTI" => self.is_in_transaction = true,
            "EXEC" | "DISCARD" => {
                self.is_in_transaction = false;
                for (command, result) in std::mem::take(&mut self.queued).iter().zip(&reply.items) {
                    self.take_note(command, result);
                }
            }
            _ if self.is_in_transaction => self.queued.push(command.to_owned()),
            "XADD" if !reply.is_error() && reply.text().contains('-') && reply.text() != "-1" => {
                self.ids.entry(words[1].to_owned()).or_default().push(reply.text());
                *self.appended.entry(words[1].to_owned()).or_default() += 1;
            }
            "XREADGROUP" if !reply.items.is_empty() => {
                let key_and_entries =
                    if reply.items[0].items.is_empty() { &reply.items } else { &reply.items[0].items };
                let ids = key_and_entries[1].items.iter().map(|entry| entry.items[0].text());
                self.delivered.entry(key_and_entries[0].text()).or_default().extend(ids);
            }
            _ => {}
        }
    }

    pub fn opening(&mut self) -> Vec<String> {
        STREAMS.iter().map(|key| format!("XGROUP CREATE {key} g 0 MKSTREAM")).collect()
    }

    pub fn pipeline(&mut self) -> Vec<String> {
        let key = self.pick(&STREAMS);
        let appends = Vec::from_iter((0..self.random.usize(..8)).map(|_| self.append(key)));
        let length = self.random.usize(1..7);
        let others = Vec::from_iter((0..length).map(|_| self.other(key)));
        let ending = if self.random.u8(..10) == 0 { "DISCARD" } else { "EXEC" };
        let in_transaction =
            |commands: Vec<_>| [vec!["MULTI".to_owned()], commands, vec![ending.to_owned()]].concat();

        match self.random.u16(..400) {
            0 => vec![
                format!("{} room:a absent", self.pick(&["DEL", "UNLINK"])),
                "EXISTS room:a".to_owned(),
                self.append("room:a"),
            ],
            1 => [
                in_transaction(vec!["DEL room:a".to_owned(), "XRANGE room:a - +".to_owned()]),
                vec![self.append("room:a")],
            ]
            .concat(),
            2..100 => in_transaction([appends, others].concat()),
            // These do not see what the same transaction appends behind them.
            100..140 => {
                let isolated = [self.range_read(key), self.ack(key), self.delete(key), self.range_read(key)];
                in_transaction([&isolated[..], &appends].concat())
            }
            _ => {
                let mut commands = [appends.clone(), others].concat();
                self.random.shuffle(&mut commands);
                // The appends must keep the order of their ids.
                let mut appends = appends.into_iter();
                commands
                    .into_iter()
                    .map(
                        |command| if command.starts_with("XADD") { appends.next().unwrap() } else { command },
                    )
                    .collect()
            }
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn maybe(&mut self, one_in: u8, words: &str) -> String {
        if self.random.u8(..one_in) == 0 { format!(" {words}") } else { String::new() }
    }

    fn count(&mut self) -> String {
        let count = if self.random.u8(..25) == 0 {
            self.pick(&["0", "-1", "x"]).to_owned()
        } else {
            self.random.u8(1..25).to_string()
        };
        if self.random.u8(..5) == 0 { String::new() } else { format!(" COUNT {count}") }
    }

    fn group(&mut self) -> &'static str {
        self.pick(&["g", "g", "g", "g", "streams", "streams", "a:{b}/\u{e9}"])
    }

    fn consumer(&mut self) -> &'static str {
        self.pick(&["ann", "bo", "c:{1}"])
    }

    fn id(&mut self, key: &str) -> String {
        let known = if self.random.u8(..3) > 0 { self.delivered.get(key) } else { self.ids.get(key) };
        let known = known.map_or(&[][..], Vec::as_slice);
        let recent = &known[known.len().saturating_sub(if self.random.bool() { 25 } else { 400 })..];
        match self.random.u8(..40) {
            0 => self.pick(&["0", "0-0", "x", "-", "+", "$", "1-x"]).to_owned(),
            1..4 => self.random.u64(..self.last_ms + 1).to_string(),
            _ => self.random.choice(recent).cloned().unwrap_or("1-1".to_owned()),
        }
    }

    fn ids(&mut self, key: &str) -> Vec<String> {
        (0..self.random.usize(1..6)).map(|_| self.id(key)).collect()
    }

    fn trim(&mut self, key: &str) -> String {
        let threshold = if self.random.bool() {
            ("MAXLEN", self.random.u8(..30).to_string())
        } else {
            ("MINID", self.id(key))
        };
        let (sign, limit) = self.pick(&[
            ("", ""),
            ("", ""),
            (" =", ""),
            (" ~", ""),
            (" ~", ""),
            (" ~", " LIMIT 50"),
            ("", " LIMIT 5"),
        ]);
        let references =
            if self.has_redis_8 { self.pick(&["", "", " KEEPREF", " DELREF", " ACKED"]) } else { "" };
        format!("{}{sign} {}{limit}{references}", threshold.0, threshold.1)
    }

    fn append(&mut self, key: &str) -> String {
        self.last_ms += self.random.u64(1..3);
        let trim = self.trim(key);
        let trim = self.maybe(if key == "plain" { 40 } else { 3 }, &trim);
        format!("XADD {key}{trim} {}-{} payload {}", self.last_ms, self.random.u8(..2), self.random.u16(..))
    }

    fn other(&mut self, key: &str) -> String {
        let key = if self.random.u8(..6) == 0 {
            self.pick(&["tail", "bare", "room:a", "plain", "room:none"])
        } else {
            key
        };
        let (group, consumer) = (self.group(), self.consumer());
        match self.random.u8(..100) {
            0..25 => self.group_read(key),
            25..37 => self.ack(key),
            37..46 => self.delete(key),
            46..54 => self.range_read(key),
            54..58 => format!("XPENDING {key} {group}"),
            58..65 => {
                let start = if self.random.bool() {
                    "-".to_owned()
                } else {
                    format!("{}{}", self.pick(&["", "("]), self.id(key))
                };
                let (idle, consumer) = (self.maybe(4, &format!("IDLE {HOUR_MS}")), self.maybe(2, consumer));
                format!("XPENDING {key} {group}{idle} {start} + {}{consumer}", self.pick(&[0, 1, 7, 1000]))
            }
            65..72 => {
                let options =
                    [self.maybe(3, "IDLE 7200000"), self.maybe(6, "TIME 5"), self.maybe(6, "RETRYCOUNT 9")];
                let flags = [self.maybe(6, "FORCE"), self.maybe(3, "JUSTID")];
                let (min_idle, ids) = (self.pick(&["0", "0", HOUR_MS]), self.ids(key).join(" "));
                format!(
                    "XCLAIM {key} {group} {consumer} {min_idle} {ids}{}{}",
                    options.concat(),
                    flags.concat()
                )
            }
            72..79 => {
                let start = if self.random.bool() { "0".to_owned() } else { self.id(key) };
                let min_idle = self.pick(&["0", HOUR_MS]);
                format!(
                    "XAUTOCLAIM {key} {group} {consumer} {min_idle} {start}{}{}",
                    self.count(),
                    self.maybe(3, "JUSTID")
                )
            }
            79..84 => format!("XINFO GROUPS {key}"),
            84..86 => format!("XINFO CONSUMERS {key} {group}"),
            86..88 => format!("XINFO STREAM {key}"),
            88..90 => format!("XINFO STREAM {key} FULL{}", self.count()),
            90..92 if key != "plain" => format!("XTRIM {key} {}", self.trim(key)),
            90..93 => format!("XLEN {key}"),
            _ => self.group_change(key),
        }
    }

    fn group_read(&mut self, key: &str) -> String {
        let mut keys = vec![key];
        keys.extend((self.random.u8(..5) == 0).then(|| self.pick(&STREAMS)).filter(|other| *other != key));
        let mut id_for = |key| match self.random.u8(..10) {
            0 => "0".to_owned(),
            1 => self.id(key),
            _ => ">".to_owned(),
        };
        let ids = Vec::from_iter(keys.iter().map(|key| id_for(key)));
        let options = [self.count(), self.maybe(10, "NOACK"), self.maybe(15, "BLOCK 2")].concat();
        format!(
            "XREADGROUP GROUP {} {}{options} STREAMS {} {}",
            self.group(),
            self.consumer(),
            keys.join(" "),
            ids.join(" ")
        )
    }

    fn ack(&mut self, key: &str) -> String {
        format!("XACK {key} {} {}", self.group(), self.ids(key).join(" "))
    }

    fn delete(&mut self, key: &str) -> String {
        format!("XDEL {key} {}", self.ids(key).join(" "))
    }

    fn range_read(&mut self, key: &str) -> String {
        let (start, count) = (if self.random.bool() { "0".to_owned() } else { self.id(key) }, self.count());
        match self.random.u8(..3) {
            0 => format!("XRANGE {key} {start} +{count}"),
            1 => format!("XREVRANGE {key} + {start}{count}"),
            _ => format!("XREAD{count} STREAMS {key} {start}"),
        }
    }

    fn group_change(&mut self, key: &str) -> String {
        let (group, consumer) = (self.group(), self.consumer());
        let start = match self.random.u8(..4) {
            0 => "0".to_owned(),
            1 => "$".to_owned(),
            _ => self.id(key),
        };
        let ids = self.ids(key);
        let references = self.pick(&["", " KEEPREF", " DELREF", " ACKED", " ACKED"]);
        match self.random.u8(..if self.has_redis_8 { 20 } else { 10 }) {
            0..4 => format!("XGROUP CREATE {key} {group} {start}"),
            // The greatest id would put the group beyond all that the test can append.
            4..6 => format!("XGROUP SETID {key} {group} {}", start.replace('+', "$")),
            6 if group != "g" => format!("XGROUP DESTROY {key} {group}"),
            6..8 => format!("XGROUP CREATECONSUMER {key} {group} {consumer}"),
            8..10 => format!("XGROUP DELCONSUMER {key} {group} {consumer}"),
            10..15 => format!("XDELEX {key}{references} IDS {} {}", ids.len(), ids.join(" ")),
            _ => format!("XACKDEL {key} {group}{references} IDS {} {}", ids.len(), ids.join(" ")),
        }
    }
}
