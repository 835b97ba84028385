//! Stops the driver on SIGINT or SIGTERM, or when nobody reads the output any more.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use wellhead::driver::Stop;
use wellhead::system::lock;

use crate::signals;

const LOOK_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
pub(crate) struct Ending {
    /// While this is set there is no work in hand, so a signal need not wait for a connection.
    is_starting: Arc<Mutex<bool>>,
}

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
        signals::catch(libc::SIGINT)?;
        signals::catch(libc::SIGTERM)?;
        let ending = Self::default();
        let watcher = ending.clone();
        // With no new files there is no write to fail, so `| head -1` would wait for ever.
        std::thread::Builder::new().spawn(move || {
            loop {
                std::thread::sleep(LOOK_EVERY);
                if let (Some(code), true) = (watcher.exit_code(), *lock(&watcher.is_starting)) {
                    signals::exit(code);
                }
                if watcher.exit_code().is_some() || output_is_closed() {
                    return stop.request();
                }
            }
        })?;
        Ok(ending)
    }

    /// Says whether a signal may end the process at once.
    pub(crate) fn set_starting(&self, is_starting: bool) {
        *lock(&self.is_starting) = is_starting;
    }

    /// The code that a shell gives a program which this signal has ended, if one has come.
    pub(crate) fn exit_code(&self) -> Option<u8> {
        signals::received().map(|signal| 128 + signal as u8)
    }
}
