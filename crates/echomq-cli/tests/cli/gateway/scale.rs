//! Stock clients read a million events through the gateway, which stays small.

use std::process::Command;

use testkit::Port;

use super::{Gateway, Wire};
use crate::clients::{node_modules, node_with, python_with};
use crate::harness::{Emq, run};

const FILL: &str =
    "for n = ARGV[1] + 1, ARGV[1] + 100000 do redis.call('XADD', KEYS[1], n .. '-0', 'n', n) end";

const PYTHON: &str = r#"
import sys, valkey
client, seen = valkey.Valkey(host="127.0.0.1", port=int(sys.argv[1])), 0
while found := client.xread({"big": seen}, count=50_000):
    for entry, fields in found[0][1]:
        seen += 1
        assert (entry, fields) == (b"%d-0" % seen, {b"n": b"%d" % seen})
print(seen)
"#;

const NODE: &str = r#"
const client = new (require("iovalkey"))(Number(process.argv[1]), "127.0.0.1");
(async () => {
  let next = 1000000;
  for (let page; (page = await client.xrevrange("big", next, "-", "COUNT", 5000)).length > 0; ) {
    for (const [id, fields] of page) require("assert").equal(`${id} ${fields}`, `${next}-0 n,${next--}`);
  }
  console.log(1000000 - next);
  client.disconnect();
})();
"#;

fn script(program: std::path::PathBuf, flag: &str, text: &str, port: &Port) -> Command {
    let mut command = Command::new(program);
    command.args([flag, text, &port.number().to_string()]).env("NODE_PATH", node_modules());
    command
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "peak memory is read from /proc")]
async fn stock_clients_read_a_million_events_while_a_thousand_are_live() {
    let (Some(cli), Some(python), Some(node)) =
        (testkit::program("valkey-cli"), python_with("valkey"), node_with("iovalkey"))
    else {
        return;
    };
    let emq = Emq::start().await;
    let stock = emq.server.client().await;
    for start in (0..1_000_000).step_by(100_000) {
        stock.run::<()>(&["EVAL", FILL, "1", "big", &start.to_string()]).await;
    }
    emq.sweep_down_to("key:big", 1000).await;
    assert_eq!(stock.run::<u64>(&["XLEN", "big"]).await, 1000);
    let gateway = Gateway::start(&emq).await;

    let mut stalled: Wire = gateway.client().await;
    stalled.send("XRANGE big - +").await;

    let mut whole = Command::new(cli);
    whole.args(["-h", "127.0.0.1", "-p", &gateway.port.number().to_string(), "XRANGE", "big", "-", "+"]);
    let (whole, forwards, backwards) = tokio::join!(
        run(whole),
        run(script(python, "-c", PYTHON, &gateway.port)),
        run(script(node, "-e", NODE, &gateway.port)),
    );
    assert!(whole.ok() == (1..=1_000_000).map(|n| format!("{n}-0\nn\n{n}\n")).collect::<String>());
    assert_eq!([forwards.ok(), backwards.ok()], ["1000000\n"; 2]);

    let mebibytes = gateway.daemon.child.peak_memory() >> 20;
    println!("the gateway's peak: {mebibytes} MiB");
    assert!(mebibytes < 256);
}
