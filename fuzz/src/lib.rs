//! What the fuzz targets share.

/// `body` in a valid frame of `kind`. A fuzzer would never get past the checksum by itself.
pub fn framed(kind: u8, body: &[u8]) -> Vec<u8> {
    let mut frame = [&[b'W', b'H', kind, 1], body].concat();
    frame.extend(crc32fast::hash(&frame).to_le_bytes());
    frame
}
