//! Child processes that never outlive their test.

use std::ops::{Deref, DerefMut};
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::Command;

use crate::PATIENCE;

const ROLE: &str = "TESTKIT_ROLE";

/// A process that is killed on drop. It derefs to tokio's child, for the pipes.
pub struct Child {
    inner: tokio::process::Child,
    pid: u32,
}

impl Child {
    /// Starts a command, std's or tokio's.
    pub fn spawn(command: impl Into<Command>) -> Self {
        let mut command = command.into();
        let inner = command.spawn().unwrap_or_else(|cause| panic!("cannot start {command:?}: {cause}"));
        Self { pid: inner.id().expect("a new child has a pid"), inner }
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The most memory that it has had resident so far, in bytes. It needs Linux.
    pub fn peak_memory(&self) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.pid)).expect("a process's status");
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse::<u64>().ok());
        peak.expect("a running process") * 1024
    }

    /// Sends a signal, unless the process has been waited for and its id may be another's.
    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.inner.id() {
            kill(Pid::from_raw(pid.cast_signed()), signal).expect("our own child takes signals");
        }
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        while self.is_running() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Whether it has yet to exit.
    pub fn is_running(&mut self) -> bool {
        matches!(self.inner.try_wait(), Ok(None))
    }

    /// Waits for it to exit. Panics after five minutes.
    pub async fn wait(&mut self) -> ExitStatus {
        let exit = tokio::time::timeout(5 * PATIENCE, self.inner.wait()).await;
        exit.expect("the child exits in time").expect("our own child can be waited for")
    }
}

impl Deref for Child {
    type Target = tokio::process::Child;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl DerefMut for Child {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.inner
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A command that runs the current test again in a new process, where [`role`] gives `role`.
///
/// Call it on the test's own thread, whose name is the test's.
pub fn respawn(role: &str) -> Command {
    let thread = std::thread::current();
    let test = thread.name().filter(|name| !name.starts_with("tokio-")).expect("the test's own thread");
    let mut command = Command::new(std::env::current_exe().expect("the test binary's path"));
    command.args([test, "--exact", "--nocapture", "--include-ignored"]).env(ROLE, role);
    command
}

/// The role given to [`respawn`], or `None` in the test's first process.
pub fn role() -> Option<String> {
    std::env::var(ROLE).ok()
}
