//! Hiding secrets. Every secret here is made up.

#[path = "../changes_support/mod.rs"]
mod changes_support;
mod formats;
mod masker;
mod snapshot;

use construct_runc::tested::secrets::{MaskStyle, Masker, Options};

fn fixed() -> Masker {
    Masker::new(Options {
        mask_style: MaskStyle::Fixed,
        ..Options::default()
    })
    .unwrap()
}

/// Letters and digits that look random.
fn noise(length: usize) -> String {
    (0..length)
        .map(|index| char::from(b"aZ3kQ7mX2pL5vB4nT6wRc"[index * 8 % 21]))
        .collect()
}
