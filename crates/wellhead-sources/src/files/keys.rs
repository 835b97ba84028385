//! The keys by which files count as seen. Their bytes are a stored format.

use wellhead_core::watch::{Dedup, Round};

use super::{Found, Novelty, as_path, found};

/// Every key under which the file at `path` may have been seen. Only that of its path is known of a
/// file that is not on a local disk.
pub fn keys_of(path: &[u8]) -> Vec<Vec<u8>> {
    use KeyForm::{Identity, IdentityAndVersion, Path, Time, Version};
    let Ok(metadata) = as_path(path).metadata() else {
        return vec![path.to_vec()];
    };
    let (forms, file) = (
        [Path, Identity, Time, Version, IdentityAndVersion],
        found(path, &metadata),
    );
    forms.map(|form| form.key(path, &file)).into()
}

/// What a key holds beside the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyForm {
    /// Nothing.
    Path,
    /// Which file it is, so that another of the same name is new.
    Identity,
    /// The modification time. The first release stored these, and they are only looked up.
    Time,
    /// The modification time, the size and the ETag.
    Version,
    /// All of that.
    IdentityAndVersion,
}

impl KeyForm {
    pub(super) fn of(novelty: Novelty, dedup: Dedup) -> Self {
        match (novelty, dedup) {
            (Novelty::Path, Dedup::WhileListed) => Self::Identity,
            (Novelty::Path, _) => Self::Path,
            (_, Dedup::WhileListed) => Self::IdentityAndVersion,
            _ => Self::Version,
        }
    }

    pub(super) fn key<F>(self, path: &[u8], found: &Found<F>) -> Vec<u8> {
        let (version, birth) = match self {
            Self::Path => return path.to_vec(),
            Self::Time => return [path, &found.modified.micros().to_le_bytes()].concat(),
            // Without a time of birth, a changed file cannot be told from another one.
            Self::Identity => (found.birth.is_none(), found.birth),
            Self::Version => (true, None),
            Self::IdentityAndVersion => (true, found.birth),
        };
        let mut key = Vec::with_capacity(path.len() + 64);
        key.extend_from_slice(path);
        if version {
            key.extend_from_slice(b"\0v");
            key.extend(found.modified.micros().to_le_bytes());
            key.extend(found.size.to_le_bytes());
            key.extend(found.etag.unwrap_or(0).to_le_bytes());
        }
        if let Some(birth) = birth {
            key.extend_from_slice(b"\0b");
            key.extend(birth.inode.to_le_bytes());
            key.extend(birth.time.micros().to_le_bytes());
        }
        key
    }

    /// The forms that the same state may hold, from an earlier release or another retention.
    fn others(self) -> &'static [Self] {
        match self {
            Self::Path => &[Self::Identity],
            Self::Identity => &[Self::Path],
            Self::Time => &[],
            Self::Version => &[Self::Time, Self::IdentityAndVersion],
            Self::IdentityAndVersion => &[Self::Time, Self::Version],
        }
    }

    /// The key of a file, unless that was seen. One that was seen under another form is remembered
    /// under this one from now on.
    pub(super) fn unseen_key<F>(
        self,
        path: &[u8],
        found: &Found<F>,
        round: &mut Round<'_, F>,
    ) -> Option<Vec<u8>> {
        let key = self.key(path, found);
        let seen = round.offer_again(&key)
            || round.follows_outputs()
                && (self.others().iter())
                    .any(|other| round.replace_key(&other.key(path, found), &key, found.modified));
        (!seen).then_some(key)
    }
}
