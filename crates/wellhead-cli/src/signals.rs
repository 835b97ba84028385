//! Catches SIGINT and SIGTERM, for the command and for Python's pipelines: the first asks for a stop,
//! and a second one kills. The handler needs no thread to be responsive.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::time::Instant;

/// `timeout` sends its signal to the process and then to its group, and that counts as one.
const SAME_WITHIN_MILLIS: u64 = 100;

static EPOCH: OnceLock<Instant> = OnceLock::new();
/// A child that is forked has the handler too, and nothing that would heed it.
static PROCESS: AtomicU32 = AtomicU32::new(0);
/// The first signal and its time, or zeros.
static NUMBER: AtomicI32 = AtomicI32::new(0);
static MILLIS: AtomicU64 = AtomicU64::new(0);

/// What a caught signal calls. It does only what a signal handler may.
pub extern "C" fn on_signal(number: c_int) {
    let now = EPOCH.get().map_or(0, |it| it.elapsed().as_millis() as u64) + 1;
    let first = MILLIS.compare_exchange(0, now, SeqCst, SeqCst);
    let is_second = first.is_err_and(|then| now.saturating_sub(then) > SAME_WITHIN_MILLIS);
    if is_second || PROCESS.load(SeqCst) != std::process::id() {
        // SAFETY: both calls are allowed in a signal handler, and touch no memory.
        unsafe {
            libc::signal(number, libc::SIG_DFL);
            libc::raise(number);
        }
    } else if first.is_ok() {
        NUMBER.store(number, SeqCst);
    }
}

/// Replaces the handler of the signal `number`.
pub fn catch(number: c_int) -> io::Result<()> {
    EPOCH.get_or_init(Instant::now);
    PROCESS.store(std::process::id(), SeqCst);
    // SAFETY: the handler has the signature that is expected, and is safe at any moment.
    match unsafe { libc::signal(number, on_signal as *const () as libc::sighandler_t) } {
        libc::SIG_ERR => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// The signal that has asked for a stop, if one has.
pub fn received() -> Option<c_int> {
    Some(NUMBER.load(SeqCst)).filter(|&number| number != 0)
}

/// Has the next signal count as the first.
pub fn forget() {
    NUMBER.store(0, SeqCst);
    MILLIS.store(0, SeqCst);
}

/// Ends the process at once, with no thread's clean-up.
pub(crate) fn exit(code: u8) -> ! {
    // SAFETY: it does not return.
    unsafe { libc::_exit(code.into()) }
}
