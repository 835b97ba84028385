//! A state file with bytes changed is refused, or still gives every name, position and count of keys.

#![no_main]

use std::sync::LazyLock;

use tempfile::TempDir;
use wellhead::state::JobSummary;

const FIXTURE: &[u8] = include_bytes!("../../tests/fixtures/state-v1.db");

fn contents(file: &[u8]) -> wellhead::Result<Vec<JobSummary>> {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    let path = FOLDER.path().join("state.db");
    std::fs::write(&path, file).unwrap();
    let mut jobs = wellhead::state::list(&path)?;
    // These have no checksum. A run compares them with its own, or only shows them.
    for job in &mut jobs {
        job.source.clear();
        job.parts.iter_mut().for_each(|part| part.label.clear());
    }
    Ok(jobs)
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
