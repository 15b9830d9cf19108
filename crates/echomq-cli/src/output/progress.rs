//! Progress bars. They show only when stderr is a terminal, and leave nothing behind.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

fn styled(bar: ProgressBar, what: &str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_message(what.to_owned()).with_finish(ProgressFinish::AndClear)
}

pub fn bytes(what: &str, total: u64) -> ProgressBar {
    styled(ProgressBar::new(total), what, "{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left")
}

pub fn events(what: &str, total: Option<u64>) -> ProgressBar {
    match total {
        Some(total) => {
            styled(ProgressBar::new(total), what, "{msg} {wide_bar} {human_pos} of {human_len}, {eta} left")
        }
        None => styled(ProgressBar::no_length(), what, "{spinner} {msg} {human_pos}"),
    }
}

pub fn spinner(what: &str) -> ProgressBar {
    let bar = styled(ProgressBar::no_length(), what, "{spinner} {msg} {elapsed}");
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}
