//! Runs a source or a poll function with no Beam: read, hand over, commit, acknowledge.

mod pool;
mod read;
mod slow_polls;
mod watch;
mod watermarks;

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use wellhead_core::{Error, ErrorKind, Result};

use crate::engine::{Bundle, Clock, SharedSession, Stage};
use crate::state::{CommitPolicy, Session, State};
use crate::status::{End, Monitor};

pub use read::{Batch, ReadOptions};
pub use watch::Found;

/// Reads splits or polls inputs on threads, and calls your handler on the calling thread.
///
/// When the handler returns `Ok`, its work counts as done: the position is stored, and then the
/// source is acknowledged. An error ends the run with neither, so the next run gets the same again.
///
/// ```
/// use std::time::Duration;
/// use wellhead::driver::Driver;
/// use wellhead::state::State;
/// use wellhead::watch::{PollFn, Promise, RawBytes, Round, WatchSpec};
///
/// struct Letters;
///
/// impl PollFn for Letters {
///     type Input = &'static str;
///     type Output = Vec<u8>;
///
///     fn state_id(&self) -> Option<String> {
///         Some("letters".into())
///     }
///
///     fn poll(&self, word: &&str, round: &mut Round<'_, Vec<u8>>) -> wellhead::Result<Promise> {
///         for letter in word.bytes() {
///             round.offer(&[letter], round.time(), || vec![letter]);
///         }
///         Ok(Promise::Complete)
///     }
/// }
///
/// let folder = tempfile::tempdir()?;
/// let driver = Driver::new().with_state(State::new(folder.path().join("state.db"), "demo"));
/// let (spec, mut outputs) = (WatchSpec::every(Duration::from_secs(1)), 0);
/// for _run in 0..2 {
///     driver.watch(&Letters, &["hello"], &spec, &RawBytes, |found| {
///         outputs += found.outputs().len();
///         Ok(())
///     })?;
/// }
/// assert_eq!(outputs, 4);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Driver {
    state: Option<State>,
    threads: usize,
    stop: Stop,
    monitor: Monitor,
}

/// Asks a [`Driver`] to stop. What it has read by then is still handed over and committed.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Asks for the stop, from any thread.
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether it has been asked for.
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Default for Driver {
    fn default() -> Self {
        Self::new()
    }
}

impl Driver {
    /// A driver that stores nothing, with at most one thread for each core.
    pub fn new() -> Self {
        Self {
            state: None,
            threads: std::thread::available_parallelism().map_or(1, NonZero::get),
            stop: Stop::default(),
            monitor: Monitor::default(),
        }
    }

    /// Carries on from `state`, and keeps it up to date. The source or poll function needs a
    /// `state_id`.
    #[must_use]
    pub fn with_state(mut self, state: State) -> Self {
        self.state = Some(state);
        self
    }

    /// Reads or polls on at most this many threads. Each may hold one batch in memory.
    #[must_use]
    pub fn with_threads(mut self, threads: usize) -> Self {
        self.threads = threads.max(1);
        self
    }

    /// What stops this driver's runs.
    pub fn stop(&self) -> Stop {
        self.stop.clone()
    }

    /// What follows this driver's runs.
    #[doc(hidden)]
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// The session, for a run that may yet be refused.
    fn open<T>(&self, id: Option<&str>) -> Result<Option<SharedSession>> {
        let Some(state) = &self.state else {
            return Ok(None);
        };
        let id = id.ok_or_else(|| {
            let name = std::any::type_name::<T>();
            let message = format!("{name} must implement state_id() to be run with a state file");
            Error::new(ErrorKind::Configuration, message)
        })?;
        let mut session = Session::open(state, id, None, CommitPolicy::Fused)?;
        session.report_to(self.monitor.clone(), Vec::new())?;
        Ok(Some(SharedSession::new(session)))
    }

    /// Calls `run` with the session, and reports how that has ended before it lets go of the name.
    fn reporting<T>(
        &self,
        id: Option<&str>,
        run: impl FnOnce(Option<&SharedSession>) -> Result<()>,
    ) -> Result<()> {
        let session = self.open::<T>(id)?;
        let outcome = run(session.as_ref());
        match &outcome {
            Ok(()) if self.stop.is_requested() => self.monitor.end(End::Stopped),
            Ok(()) => self.monitor.end(End::Finished),
            Err(error) => self.monitor.fail(error),
        }
        outcome
    }

    /// The stage of a run that has passed its checks. A file that takes no write fails it at once.
    fn stage_of(&self, session: Option<&SharedSession>) -> Result<Arc<Stage>> {
        session.map(|it| it.with(Session::prepare)).transpose()?;
        let mut stage = Stage::own(Clock::System, session.cloned());
        stage.monitor = self.monitor.clone();
        Ok(Arc::new(stage))
    }
}

/// Stores and acknowledges the turn of `bundle`, whose records have been handled.
fn commit(bundle: Bundle) -> Result<()> {
    for acks in bundle.finish().commit()? {
        for error in acks.run().failed {
            log::warn!("An acknowledgement failed, so its records may come again: {error}");
        }
    }
    Ok(())
}
