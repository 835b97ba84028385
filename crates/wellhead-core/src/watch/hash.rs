//! Turns an encoded key into the 128 bits that are remembered of it.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// How keys are hashed. Two keys with one hash count as the same key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum KeyHash {
    /// Murmur3 x64 128 with seed 0. Fast, but whoever chooses the keys can make them collide.
    #[default]
    Murmur3,
    /// The first 128 bits of SHA-256, for keys that strangers choose.
    Sha256,
}

impl KeyHash {
    /// The hash of `key`, whose big-endian bytes are the digest as it is usually printed.
    ///
    /// ```
    /// use wellhead_core::watch::KeyHash;
    ///
    /// assert_eq!(KeyHash::Murmur3.of(b""), 0);
    /// ```
    #[doc(hidden)]
    pub fn of(self, key: &[u8]) -> u128 {
        match self {
            Self::Murmur3 => {
                let (h1, h2) = mur3::murmurhash3_x64_128(key, 0);
                u128::from(h1) << 64 | u128::from(h2)
            }
            Self::Sha256 => {
                let digest = Sha256::digest(key);
                u128::from_be_bytes(std::array::from_fn(|i| digest[i]))
            }
        }
    }
}
