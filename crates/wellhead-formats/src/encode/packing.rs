//! Compresses a file as it is written.

use std::io::{self, BufWriter, Write};

/// Higher levels of xz take up to 94 MiB for each open file.
const XZ_LEVEL: u32 = 1;

/// A kind of compression.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the variants are named for their formats")]
pub enum Packing {
    None,
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    Snappy,
}

const KINDS: [(&str, Packing, &str); 6] = [
    ("none", Packing::None, ""),
    ("gzip", Packing::Gzip, ".gz"),
    ("zstd", Packing::Zstd, ".zst"),
    ("bzip2", Packing::Bzip2, ".bz2"),
    ("xz", Packing::Xz, ".xz"),
    ("snappy", Packing::Snappy, ""),
];

impl Packing {
    /// The kind that Python calls `name`.
    pub fn named(name: &str) -> Option<Self> {
        KINDS.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    pub(super) fn suffix(self) -> &'static str {
        KINDS.iter().find(|it| it.1 == self).map_or("", |it| it.2)
    }
}

/// It writes one member, because some readers stop after the first.
pub(super) enum Packer<W: Write> {
    None(W),
    Gzip(flate2::write::GzEncoder<W>),
    Zstd(zstd::Encoder<'static, W>),
    Bzip2(bzip2::write::BzEncoder<W>),
    Xz(liblzma::write::XzEncoder<W>),
}

impl<W: Write> Packer<W> {
    pub(super) fn new(packing: Option<Packing>, out: W) -> io::Result<BufWriter<Self>> {
        let packer = match packing {
            Some(Packing::Gzip) => Self::Gzip(flate2::write::GzEncoder::new(out, <_>::default())),
            Some(Packing::Zstd) => {
                let mut encoder = zstd::Encoder::new(out, 0)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
            Some(Packing::Bzip2) => Self::Bzip2(bzip2::write::BzEncoder::new(out, <_>::default())),
            Some(Packing::Xz) => Self::Xz(liblzma::write::XzEncoder::new(out, XZ_LEVEL)),
            _ => Self::None(out),
        };
        Ok(BufWriter::with_capacity(64 << 10, packer))
    }

    pub(super) fn finish(self) -> io::Result<W> {
        match self {
            Self::None(out) => Ok(out),
            Self::Gzip(packer) => packer.finish(),
            Self::Zstd(packer) => packer.finish(),
            Self::Bzip2(packer) => packer.finish(),
            Self::Xz(packer) => packer.finish(),
        }
    }
}

impl<W: Write> Write for Packer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::None(out) => out.write(bytes),
            Self::Gzip(packer) => packer.write(bytes),
            Self::Zstd(packer) => packer.write(bytes),
            Self::Bzip2(packer) => packer.write(bytes),
            Self::Xz(packer) => packer.write(bytes),
        }
    }

    /// Only a finished file is of use.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
