//! The poll function of `wellhead watch`.

use std::os::unix::ffi::OsStrExt;

#[cfg(feature = "s3")]
use wellhead::files::s3::{self, S3Files, S3Settings};
use wellhead::files::{
    Coverage, FileMetadata, Lister, LocalFiles, MatchFiles, Novelty, Scope, Settle, Visit, resolved,
};
use wellhead::watch::{OutputCodec, PollFn, Promise, Round};
use wellhead::{Error, ErrorKind, Result};

use crate::Failure;
use crate::arguments::{SettleArguments, WatchArguments};
use crate::job::{Job, usage};

struct Storage(Box<dyn Lister<File = FileMetadata> + Sync>);

impl Storage {
    #[cfg(feature = "s3")]
    fn on_s3(pattern: &[u8]) -> Result<Self> {
        s3::check_pattern(pattern)?;
        Ok(Self(Box::new(S3Files::new(S3Settings::default()))))
    }

    #[cfg(not(feature = "s3"))]
    fn on_s3(_: &[u8]) -> Result<Self> {
        let message = "this Wellhead was built without S3. Run `make build`.";
        Err(Error::new(ErrorKind::Configuration, message))
    }
}

impl Lister for Storage {
    type File = FileMetadata;

    fn list_within(
        &self,
        pattern: &[u8],
        scope: &Scope<'_>,
        visit: &mut Visit<'_, FileMetadata>,
    ) -> Result<Coverage> {
        self.0.list_within(pattern, scope, visit)
    }

    fn exists(&self, path: &[u8]) -> Result<bool> {
        self.0.exists(path)
    }
}

pub(crate) fn settle_of(arguments: &SettleArguments) -> Result<Settle, Failure> {
    Ok(match (arguments.settle, &arguments.marker) {
        (Some(wait), _) => Settle::After(wait),
        (None, Some(name)) if name.is_empty() || name.as_bytes().contains(&b'/') => {
            return Err(Failure::Usage(format!(
                "--marker takes the name of a file, not {name:?}"
            )));
        }
        (None, Some(name)) => Settle::Marker(name.as_bytes().to_vec()),
        (None, None) => Settle::AtOnce,
    })
}

pub(crate) struct Files {
    matcher: MatchFiles<Storage>,
    id: String,
}

impl Files {
    pub(crate) fn new(job: &Job, arguments: &WatchArguments) -> Result<Self, Failure> {
        let pattern = String::from_utf8_lossy(&job.pattern);
        let storage = if pattern.starts_with("s3://") {
            Storage::on_s3(&job.pattern).map_err(usage)?
        } else if pattern.contains("://") {
            return Err(Failure::Usage(format!(
                "only local files and s3:// can be watched, not {pattern:?}"
            )));
        } else {
            Storage(Box::new(LocalFiles::default()))
        };
        let mut matcher = MatchFiles::new(storage);
        matcher.selection = job.selection.clone();
        if arguments.updates {
            matcher.novelty = Novelty::Modification;
        }
        matcher.settle = settle_of(&arguments.complete)?;
        let id = matcher.novelty.state_id(Some(&job.pattern));
        Ok(Self { matcher, id })
    }
}

impl PollFn for Files {
    type Input = Vec<u8>;
    type Output = FileMetadata;

    fn state_id(&self) -> Option<String> {
        Some(self.id.clone())
    }

    fn poll(&self, pattern: &Vec<u8>, round: &mut Round<'_, FileMetadata>) -> Result<Promise> {
        // A folder may appear while the command runs.
        self.matcher.poll(&resolved(pattern), round)
    }
}

/// The command has no cap, so it holds nothing back. A pipeline with the same name may have.
pub(crate) struct NothingHeld;

fn held_by_a_pipeline() -> Error {
    let message = "this name holds files that a pipeline's max_outputs_per_round kept back. Let \
                   that pipeline finish them, or use another --name.";
    Error::new(ErrorKind::State, message)
}

impl OutputCodec<FileMetadata> for NothingHeld {
    fn encode(&self, _: &FileMetadata) -> Result<Vec<u8>> {
        Err(held_by_a_pipeline())
    }

    fn decode(&self, _: &[u8]) -> Result<FileMetadata> {
        Err(held_by_a_pipeline())
    }
}
