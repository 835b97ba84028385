//! The settings of every property test.

use proptest::test_runner::{Config, RngSeed};

pub fn config() -> Config {
    Config {
        cases: 512,
        rng_seed: RngSeed::Fixed(0x5EED),
        failure_persistence: None,
        ..Config::default()
    }
}
