//! Sixteen tasks in two processes race transfers among a hundred accounts while sweeps run.
//! No account goes below zero, the money adds up, and a past balance can be asked for.
//!
//! `cargo run --example bank`

use std::collections::BTreeMap;
use std::time::Duration;

use echomq::{Bus, Decider, Entities, EventId, Fold, Policy, Stream, Timestamp};
use serde::{Deserialize, Serialize};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ACCOUNTS: u32 = 100;
const OPENING: i64 = 100;
const TRANSFERS_PER_TASK: u32 = 100;

#[derive(Serialize, Deserialize)]
struct Moved {
    amount: i64,
}

/// The same event, with the key field that its command has added.
#[derive(Deserialize)]
struct Posting {
    account: String,
    amount: i64,
}

#[derive(Clone, Default)]
struct Account {
    balance: i64,
}

impl Decider for Account {
    type Command = i64;
    type Event = Moved;
    type Error = &'static str;

    fn decide(&self, amount: &i64) -> Result<Vec<Moved>, &'static str> {
        if self.balance + amount < 0 {
            return Err("not enough money");
        }
        Ok(vec![Moved { amount: *amount }])
    }

    fn apply(&mut self, moved: &Moved) {
        self.balance += moved.amount;
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Ledger {
    balances: BTreeMap<String, i64>,
    overdrafts: u64,
}

impl Fold for Ledger {
    const NAME: &str = "ledger";
    const VERSION: u32 = 1;
    type Event = Posting;

    fn apply(&mut self, posting: Posting, _: EventId) {
        let balance = self.balances.entry(posting.account).or_default();
        *balance += posting.amount;
        self.overdrafts += u64::from(*balance < 0);
    }
}

/// Eight tasks of random transfers. Returns how many went through.
async fn race(bank: &Stream) -> Outcome<u32> {
    let task = |accounts: Entities<Account>| async move {
        let mut made = 0;
        for _ in 0..TRANSFERS_PER_TASK {
            let from = fastrand::u32(..ACCOUNTS);
            let amount = fastrand::i64(1..=OPENING);
            let to = (from + fastrand::u32(1..ACCOUNTS)) % ACCOUNTS;
            // Both sides land together, and only if neither account has changed since it was loaded.
            let transfer =
                accounts.command_all([(from.to_string(), &-amount), (to.to_string(), &amount)]).await?;
            made += u32::from(transfer.is_ok());
        }
        Outcome::Ok(made)
    };
    let accounts = bank.entities().cached(ACCOUNTS as usize);
    let tasks: tokio::task::JoinSet<_> = (0..8).map(|_| task(accounts.clone())).collect();
    tasks.join_all().await.into_iter().sum()
}

#[tokio::main]
async fn main() -> Outcome {
    if let [_, url, archive] = &std::env::args().collect::<Vec<_>>()[..] {
        let bank = Bus::builder().url(url).archive(archive).connect().await?.stream("bank", "accounts")?;
        println!("the second process made {} transfers", race(&bank).await?);
        return Ok(());
    }
    let bus = Bus::ephemeral().await?;
    let bank = bus.stream("bank", "accounts")?;
    bank.set_policy(Policy::archive().max_len(200).key_field("account")).await?;
    let archiver = bus.archiver().tick(Duration::from_millis(100)).spawn();
    for account in (0..ACCOUNTS).map(|number| number.to_string()) {
        bank.entity::<Account>(&account).execute(&OPENING).await??;
    }

    let mut second = tokio::process::Command::new(std::env::current_exe()?);
    let mut second = second
        .args([&bus.connector().url(), bus.archive_url().unwrap_or_default()])
        .kill_on_drop(true)
        .spawn()?;
    println!("the first process made {} transfers", race(&bank).await?);
    assert!(second.wait().await?.success());

    // Note a balance at a quiet instant, then move on from it.
    let noted = bank.entity::<Account>("7").load().await?.state.balance;
    tokio::time::sleep(Duration::from_millis(20)).await;
    let instant = Timestamp::now();
    tokio::time::sleep(Duration::from_millis(20)).await;
    race(&bank).await?;
    archiver.stop().await?;

    let now = bank.fold::<Ledger>().await?.state;
    let then = bank.fold::<Ledger>().as_of(instant).await?.state;
    assert_eq!(now.overdrafts, 0);
    assert_eq!(now.balances.values().sum::<i64>(), i64::from(ACCOUNTS) * OPENING);
    assert_eq!(then.balances["7"], noted);
    assert!(now.balances != then.balances);
    let info = bank.info().await?;
    assert!(info.live < info.total);
    println!("{} events, {} of them in memory; no overdraft, and the money adds up", info.total, info.live);
    println!("account 7 has {}, and had {noted} at {instant}", now.balances["7"]);
    Ok(())
}
