//! Standard error: messages, and a status line that makes way for them.

use std::fmt::Display;
use std::io::{Write, stderr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use wellhead::system::lock;

/// A backlog that is gone sooner gets no bar.
const LONG_READ: Duration = Duration::from_millis(500);

static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

// A failure to write here has nowhere to be reported, and is no reason to stop.

pub(crate) fn say(message: impl Display) {
    clear_status();
    let _ = writeln!(stderr(), "wellhead: {message}");
}

fn show(template: &str, (done, all): (u64, u64), message: String) {
    clear_status();
    let Ok(style) = ProgressStyle::with_template(template) else {
        return;
    };
    let bar = ProgressBar::new(all).with_style(style).with_position(done);
    bar.set_message(message);
    *lock(&SHOWN) = Some(bar);
}

/// Replaces the status line, if there is a terminal to show it.
pub(crate) fn show_status(status: impl Display) {
    show("{msg}", (0, 0), status.to_string());
}

/// Call this before anything else is written to the terminal.
pub(crate) fn clear_status() {
    if let Some(bar) = lock(&SHOWN).take() {
        bar.finish_and_clear();
    }
}

/// The status line of a read, which is a bar while the read is catching up.
#[derive(Default)]
pub(crate) struct Progress {
    /// Since when there has been a backlog, and the most bytes that it had.
    behind: Option<(Instant, u64)>,
}

impl Progress {
    pub(crate) fn show(&mut self, records: usize, backlog: u64) {
        let (since, most) = self.behind.unwrap_or((Instant::now(), 0));
        self.behind = (backlog > 0).then_some((since, most.max(backlog)));
        match self.behind.filter(|_| since.elapsed() >= LONG_READ) {
            Some((_, most)) => {
                let message = format!("{} left. Records: {records}", HumanBytes(backlog));
                show(
                    "{wide_bar} {percent}%, {msg}",
                    (most - backlog, most),
                    message,
                );
            }
            None => show_status(format_args!("Following. Records: {records}")),
        }
    }
}

struct Warnings;

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::Level::Warn
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            say(record.args());
        }
    }

    fn flush(&self) {}
}

/// Within Python, warnings go to its `logging` instead.
pub(crate) fn install_logger() {
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}
