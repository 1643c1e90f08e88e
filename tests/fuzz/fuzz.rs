//! Gives libFuzzer the parser that `FUZZ_PARSER` names, and puts its examples in `FUZZ_CORPUS`.
#![no_main]

#[path = "../input/parsers/mod.rs"]
mod parsers;

use std::sync::LazyLock;
use std::{env, fs};

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use parsers::{PARSERS, Parser};

static CHOSEN: LazyLock<&Parser> = LazyLock::new(|| {
    let name = env::var("FUZZ_PARSER").unwrap_or_default();
    let named = PARSERS.iter().find(|parser| parser.name == name);
    named.expect("FUZZ_PARSER names a parser")
});

fn seed_corpus() {
    if let Ok(corpus) = env::var("FUZZ_CORPUS") {
        for (number, example) in (CHOSEN.examples)().iter().enumerate() {
            fs::write(format!("{corpus}/example-{number}"), example).expect("write an example");
        }
    }
}

fuzz_target!(init: seed_corpus(), |input: &[u8]| {
    (CHOSEN.check)(input);
});

fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, dice: u32| {
    match parsers::mutate::json(&buffer[..size], dice.into()) {
        Some(json) if json.len() <= most => {
            buffer[..json.len()].copy_from_slice(&json);
            json.len()
        }
        _ => fuzzer_mutate(buffer, size, most),
    }
});
