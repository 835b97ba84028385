//! Tells an archive by its first bytes, and unpacks it.

use std::io::{self, BufReader, Read};

use liblzma::stream::{CONCATENATED, Stream};

/// The most memory that unpacking xz may take. `xz -9` needs 65 MiB. zstd has its own limit of 128.
const XZ_MEMORY: u64 = 256 << 20;

/// Gives the bytes that an archive holds.
pub type Unpacker = Box<dyn Read + Send + Sync>;

/// A kind of compression.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Packing {
    Gzip,
    Zlib,
    Lzma,
    Zstd,
    Xz,
    Bzip2,
    Other(&'static str),
}

/// A `?` stands for any byte.
const STARTS: [(&[u8], Packing); 9] = [
    (b"\x1f\x8b\x08", Packing::Gzip),
    (b"\x28\xb5\x2f\xfd", Packing::Zstd),
    // `pzstd` starts with a frame that holds no data.
    (b"\x50\x2a\x4d\x18", Packing::Zstd),
    (b"\xfd7zXZ\0", Packing::Xz),
    (b"BZh?1AY&SY", Packing::Bzip2),
    (b"BZh?\x17rE8P\x90", Packing::Bzip2),
    (b"\x04\x22\x4d\x18", Packing::Other("an LZ4")),
    (b"PK\x03\x04", Packing::Other("a zip")),
    (b"\x1f\x9d", Packing::Other("a .Z")),
];

fn agrees(start: &[u8], head: &[u8]) -> bool {
    (start.iter().zip(head)).all(|(wanted, byte)| wanted == byte || *wanted == b'?')
}

/// Whether a file that holds only `head` so far may turn out to be an archive.
pub fn may_begin_one(head: &[u8]) -> bool {
    (STARTS.iter()).any(|(start, _)| head.len() < start.len() && agrees(start, head))
}

fn packing_of(head: &[u8]) -> Option<Packing> {
    let is_it = |(start, _): &&(&[u8], Packing)| head.len() >= start.len() && agrees(start, head);
    STARTS.iter().find(is_it).map(|&(_, packing)| packing)
}

/// Whether a file that starts with `head` is an archive.
pub fn begins_one(head: &[u8]) -> bool {
    packing_of(head).is_some()
}

/// What unpacks all members of `file`, if its `head` is an archive's.
pub fn unpacker(
    head: &[u8],
    file: impl Read + Send + Sync + 'static,
) -> io::Result<Option<Unpacker>> {
    packing_of(head).map(|it| it.unpack(file)).transpose()
}

impl Packing {
    /// That of a file with this `name` and `head`. Two kinds have no sure start, and go by the name.
    pub(crate) fn of(name: &[u8], head: &[u8]) -> Option<Self> {
        let by_name = match name {
            _ if head.is_empty() => None,
            _ if name.ends_with(b".deflate") => Some(Self::Zlib),
            _ if name.ends_with(b".lzma") => Some(Self::Lzma),
            _ => None,
        };
        packing_of(head).or(by_name)
    }

    pub(crate) fn unpack(self, file: impl Read + Send + Sync + 'static) -> io::Result<Unpacker> {
        let file = BufReader::with_capacity(32 << 10, file);
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(file)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(file)?),
            Self::Xz | Self::Lzma => Box::new(liblzma::bufread::XzDecoder::new_stream(
                file,
                Stream::new_auto_decoder(XZ_MEMORY, CONCATENATED)?,
            )),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
            Self::Other(kind) => {
                return Err(io::Error::other(format!(
                    "it is {kind} archive, and only gzip, zstd, xz and bzip2 are unpacked"
                )));
            }
        })
    }
}
