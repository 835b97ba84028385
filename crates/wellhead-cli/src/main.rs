//! The `wellhead` command.

use std::process::ExitCode;

/// Before `main`, Rust puts `/dev/null` in the place of a closed standard output, and it would pass
/// for one that the user chose. This runs earlier, and fills the place with one that takes no write.
#[cfg(target_os = "linux")]
#[used]
#[allow(unsafe_code)]
// SAFETY: the loader calls what is in this section, and the function needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
static KEEP_CLOSED: extern "C" fn() = {
    extern "C" fn keep_closed() {
        use std::os::fd::AsRawFd;
        while let Ok(file) = std::fs::File::open("/dev/null")
            && file.as_raw_fd() <= 1
        {
            std::mem::forget(file);
        }
    }
    keep_closed
};

fn main() -> ExitCode {
    wellhead_cli::run(std::env::args_os()).into()
}
