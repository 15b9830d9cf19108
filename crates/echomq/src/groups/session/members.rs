//! Lists a group's members.

use std::time::Duration;

use super::scripts::GroupScripts;
use crate::model::error::Result;
use crate::storage::live::{LiveStream, RELEASED, WAITING};
use crate::valkey::Command;

/// One member of a group, as the server knows it. One that was killed stays listed until the group removes it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemberInfo {
    /// Its name.
    pub name: String,
    /// How many events it has and has not finished, of those that are still in memory.
    pub pending: u64,
    /// The time since the server last heard from it.
    pub idle: Duration,
}

pub(crate) async fn members(live: &LiveStream, group: &str) -> Result<Vec<MemberInfo>> {
    let scripts = GroupScripts::for_operator(live, group)?;
    scripts.require_group().await?;
    let list = Command::read("XINFO").arg("CONSUMERS").arg(live.keys.stream()).arg(&scripts.group);
    let mut members = live.call(list).await?.list(|consumer| {
        let mut consumer = consumer.record()?;
        Ok(MemberInfo {
            name: consumer.take("name").text()?,
            pending: consumer.take("pending").count()?,
            idle: Duration::from_millis(consumer.take("idle").count()?),
        })
    })?;
    // These two only hold the events that no member has.
    members.retain(|member| member.name != WAITING && member.name != RELEASED);
    Ok(members)
}
