//! A state file with bytes changed is refused, or is listed just as before.

#![no_main]

use std::sync::LazyLock;

use tempfile::TempDir;
use wellhead::state::JobSummary;

const FIXTURE: &[u8] = include_bytes!("../../tests/fixtures/state-v1.db");

fn contents(file: &[u8]) -> wellhead::Result<Vec<JobSummary>> {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    let path = FOLDER.path().join("state.db");
    std::fs::write(&path, file).unwrap();
    wellhead::state::list(&path)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    static WHOLE: LazyLock<Vec<JobSummary>> = LazyLock::new(|| contents(FIXTURE).unwrap());
    // Most of a page is unused. Its cells lie at its end, and their places at its start.
    let mut file = FIXTURE.to_vec();
    for &[page, place, byte] in bytes.as_chunks().0.iter().take(4) {
        let start = usize::from(page >> 1) % (file.len() / 4096) * 4096;
        let within = if page & 1 == 0 {
            usize::from(place)
        } else {
            4095 - usize::from(place)
        };
        file[start + within] = byte;
    }
    if let Ok(found) = contents(&file) {
        assert_eq!(found, *WHOLE);
    }
});
