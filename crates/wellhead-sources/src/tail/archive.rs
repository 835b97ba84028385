//! Tells an archive by its first bytes, and unpacks it.

use std::io::{self, BufReader, Read};

use liblzma::stream::{CONCATENATED, Stream};

/// The most memory that unpacking xz may take. `xz -9` needs 65 MiB. zstd has its own limit of 128.
const XZ_MEMORY: u64 = 256 << 20;

pub(super) type Unpacker = Box<dyn Read + Send + Sync>;

#[derive(Clone, Copy)]
enum Packing {
    Gzip,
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
pub(super) fn may_begin_one(head: &[u8]) -> bool {
    (STARTS.iter()).any(|(start, _)| head.len() < start.len() && agrees(start, head))
}

fn packing_of(head: &[u8]) -> Option<Packing> {
    let is_it = |(start, _): &&(&[u8], Packing)| head.len() >= start.len() && agrees(start, head);
    STARTS.iter().find(is_it).map(|&(_, packing)| packing)
}

pub(super) fn begins_one(head: &[u8]) -> bool {
    packing_of(head).is_some()
}

/// What unpacks all members of `file`, if its `head` is an archive's.
pub(super) fn unpacker(
    head: &[u8],
    file: impl Read + Send + Sync + 'static,
) -> io::Result<Option<Unpacker>> {
    let Some(packing) = packing_of(head) else {
        return Ok(None);
    };
    let file = BufReader::with_capacity(32 << 10, file);
    Ok(Some(match packing {
        Packing::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        Packing::Zstd => Box::new(zstd::Decoder::with_buffer(file)?),
        Packing::Xz => Box::new(liblzma::bufread::XzDecoder::new_stream(
            file,
            Stream::new_stream_decoder(XZ_MEMORY, CONCATENATED)?,
        )),
        Packing::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
        Packing::Other(kind) => {
            return Err(io::Error::other(format!(
                "it is {kind} archive, and only gzip, zstd, xz and bzip2 are unpacked"
            )));
        }
    }))
}
