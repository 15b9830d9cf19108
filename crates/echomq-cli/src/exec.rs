//! `--exec`: long-lived children that take one JSON line and answer with one verdict.
//!
//! A child that dies, hangs or answers nonsense is killed, and the next item starts a new one.

use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::failure::{Result, failure};
use crate::output::notice;

const MAX_ANSWER: u64 = 64 << 10;
/// How long a child has to exit by itself once a pipe has closed.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub enum Answer {
    Ok,
    Retry(String),
    Dead(String),
}

impl Answer {
    fn parse(line: &str) -> Option<Self> {
        let line = line.strip_suffix('\n')?.trim();
        match line.split_once(' ').unwrap_or((line, "")) {
            ("ok", "") => Some(Self::Ok),
            ("retry", reason) => Some(Self::Retry(reason.to_owned())),
            ("dead", reason) => Some(Self::Dead(reason.to_owned())),
            _ => None,
        }
    }
}

/// As many children as there are items in hand at once.
pub struct Children {
    command: String,
    patience: Duration,
    idle: Mutex<Vec<Worker>>,
}

impl Children {
    pub fn new(command: String, patience: Duration) -> Self {
        Self { command, patience, idle: Mutex::default() }
    }

    /// Fails only if the command cannot run at all, since retrying would then bury every item.
    pub async fn ask(&self, line: &[u8]) -> Result<Answer> {
        let mut worker = match self.take_idle() {
            Some(worker) => worker,
            None => Worker::start(&self.command)?,
        };
        let reason = match timeout(self.patience, worker.exchange(line)).await {
            Err(_) => {
                format!("the handler gave no answer in {:?} (--timeout); does it flush?", self.patience)
            }
            Ok(Ok(text)) if !text.is_empty() => match Answer::parse(&text) {
                Some(answer) => {
                    self.idle().push(worker);
                    return Ok(answer);
                }
                None => format!("the handler answered {text:.80?} instead of ok, retry or dead"),
            },
            Ok(_) => match timeout(GRACE, worker.process.0.wait()).await {
                Ok(Ok(status)) if matches!(status.code(), Some(126 | 127)) => {
                    return Err(failure!(Usage, "the shell cannot run --exec {:?}", self.command));
                }
                Ok(Ok(status)) => format!("the handler ended with {status}"),
                _ => "the handler closed its pipe".to_owned(),
            },
        };
        notice(format_args!("{reason}; restarting it"));
        Ok(Answer::Retry(reason))
    }

    /// Closes each child's stdin, and gives it a moment to finish.
    pub async fn close(&self) {
        let processes: Vec<_> = self.idle().drain(..).map(|worker| worker.process).collect();
        for mut process in processes {
            if timeout(GRACE, process.0.wait()).await.is_err() {
                notice("the handler did not exit at the end of its input; killing it");
            }
        }
    }

    /// One that exited while idle must not cost the next item an attempt.
    fn take_idle(&self) -> Option<Worker> {
        let mut idle = self.idle();
        idle.retain_mut(|worker| matches!(worker.process.0.try_wait(), Ok(None)));
        idle.pop()
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Worker>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Worker {
    process: ProcessGroup,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Worker {
    fn start(command: &str) -> Result<Self> {
        let mut shell = Command::new("sh");
        // In a group of its own it misses the terminal's Ctrl-C, and so can finish what it has in hand.
        shell.args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut child = shell.spawn().map_err(|cause| failure!(Failed, "cannot start sh: {cause}"))?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (input, output) = pipes.ok_or_else(|| failure!(Failed, "the handler has no pipes"))?;
        Ok(Self { process: ProcessGroup(child), input, output: BufReader::new(output) })
    }

    async fn exchange(&mut self, line: &[u8]) -> std::io::Result<String> {
        self.input.write_all(line).await?;
        let mut answer = Vec::new();
        (&mut self.output).take(MAX_ANSWER).read_until(b'\n', &mut answer).await?;
        Ok(String::from_utf8_lossy(&answer).into_owned())
    }
}

/// A shell and whatever it started, killed together on drop.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        match self.0.id().map(|id| killpg(Pid::from_raw(id.cast_signed()), Signal::SIGKILL)) {
            None | Some(Ok(()) | Err(Errno::ESRCH)) => {}
            Some(Err(cause)) => notice(format_args!("cannot stop the handler: {cause}")),
        }
    }
}
