//! Standard error: messages, and a status line that makes way for them.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr};
use std::sync::atomic::{AtomicBool, Ordering};

static STATUS_SHOWN: AtomicBool = AtomicBool::new(false);

// A failure to write here has nowhere to be reported, and is no reason to stop.

pub(crate) fn say(message: impl Display) {
    clear_status();
    let _ = writeln!(stderr(), "wellhead: {message}");
}

/// Replaces the status line, if there is a terminal to show it.
pub(crate) fn show_status(status: impl Display) {
    if stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb") {
        let _ = write!(stderr(), "\r\x1b[K{status}");
        STATUS_SHOWN.store(true, Ordering::Relaxed);
    }
}

/// Call this before anything else is written to the terminal.
pub(crate) fn clear_status() {
    if STATUS_SHOWN.swap(false, Ordering::Relaxed) {
        let _ = write!(stderr(), "\r\x1b[K");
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
