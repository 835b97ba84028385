//! The poll function of `wellhead watch`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use wellhead::files::{EmptyMatch, FileMetadata, Lister, LocalFiles, MatchFiles, Novelty, Visit};
use wellhead::watch::{OutputCodec, PollFn, Promise, Round};
use wellhead::{Error, ErrorKind, Result};

/// Local files, less the state file and those beside it, which every commit changes.
struct Others {
    files: LocalFiles,
    state: Option<PathBuf>,
}

impl Others {
    fn is_state(&self, path: &Path) -> Option<bool> {
        let state = self.state.as_deref()?;
        let suffix = path
            .file_name()?
            .as_bytes()
            .strip_prefix(state.file_name()?.as_bytes())?;
        let ours = matches!(suffix, b"" | b"-journal")
            || (suffix.starts_with(b"-") && suffix.ends_with(b".lock"));
        let folder = |path| {
            std::path::absolute(path)
                .ok()?
                .parent()?
                .canonicalize()
                .ok()
        };
        Some(ours && folder(path)? == folder(state)?)
    }
}

impl Lister for Others {
    type File = FileMetadata;

    fn list(&self, pattern: &[u8], visit: &mut Visit<'_, FileMetadata>) -> Result<()> {
        self.files.list(pattern, &mut |path, describe| match self
            .is_state(Path::new(OsStr::from_bytes(path)))
        {
            Some(true) => Ok(()),
            _ => visit(path, describe),
        })
    }
}

pub(crate) struct Files {
    matcher: MatchFiles<Others>,
    id: String,
}

impl Files {
    pub(crate) fn new(pattern: &[u8], updates: bool, state: Option<PathBuf>) -> Self {
        let novelty = if updates {
            Novelty::Modification
        } else {
            Novelty::Path
        };
        let files = LocalFiles::default();
        let matcher = MatchFiles {
            lister: Others { files, state },
            novelty,
            empty: EmptyMatch::Allow,
        };
        let id = novelty.state_id(Some(pattern));
        Self { matcher, id }
    }
}

impl PollFn for Files {
    type Input = Vec<u8>;
    type Output = FileMetadata;

    fn state_id(&self) -> Option<String> {
        Some(self.id.clone())
    }

    fn poll(&self, pattern: &Vec<u8>, round: &mut Round<'_, FileMetadata>) -> Result<Promise> {
        self.matcher.poll(pattern, round)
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
