//! Growing, jittered pauses between tries.

use std::time::Duration;

#[derive(Default)]
pub(crate) struct Retry {
    tries: u32,
}

impl Retry {
    pub(crate) fn next_pause(&mut self) -> Duration {
        self.tries += 1;
        match self.tries {
            1 => Duration::ZERO,
            tries => Duration::from_millis(2 << tries.min(8)).mul_f64(0.5 + fastrand::f64() / 2.0),
        }
    }

    pub(crate) async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }
}
