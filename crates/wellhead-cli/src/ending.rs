//! Stops the driver on SIGINT or SIGTERM, or when nobody reads the output any more.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use wellhead::driver::Stop;

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// The signal that has asked for the end, or zero.
#[derive(Clone)]
pub(crate) struct Ending(Arc<AtomicUsize>);

fn output_is_closed() -> bool {
    let output = io::stdout();
    let mut watched = [PollFd::new(&output, PollFlags::empty())];
    let looked = poll(&mut watched, Some(&Timespec::default()));
    looked.is_ok()
        && watched[0]
            .revents()
            .intersects(PollFlags::ERR | PollFlags::HUP)
}

impl Ending {
    /// The first signal lets the work in hand finish, and a second one kills.
    pub(crate) fn install(stop: Stop) -> io::Result<Self> {
        let (ending, signalled) = (Self(Arc::default()), Arc::new(AtomicBool::new(false)));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&signalled))?;
            flag::register(signal, Arc::clone(&signalled))?;
            flag::register_usize(signal, Arc::clone(&ending.0), signal as usize)?;
        }
        let watcher = ending.clone();
        // With no new files there is no write to fail, so `| head -1` would wait for ever.
        std::thread::Builder::new().spawn(move || {
            loop {
                std::thread::sleep(LOOK_EVERY);
                if watcher.exit_code().is_some() || output_is_closed() {
                    return stop.request();
                }
            }
        })?;
        Ok(ending)
    }

    /// The code that a shell gives a program which this signal has ended, if one has come.
    pub(crate) fn exit_code(&self) -> Option<u8> {
        let signal = self.0.load(Ordering::SeqCst);
        (signal != 0).then(|| 128 + signal as u8)
    }
}
