//! Random edits under an overlay, then `apply`, equal the same edits made directly.

mod changes_support;

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use changes_support::{World, contents, obstacles, with_mounts};
use construct_runc::tested::ephemeral::Selection;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// A place, chosen among those that exist when the edit is made, so that few edits fail.
#[derive(Clone, Debug)]
struct Pick(usize, Option<&'static str>);

#[derive(Clone, Debug)]
enum Edit {
    Write(Pick, Vec<u8>),
    Append(Pick),
    Directory(Pick),
    Link(Pick, &'static str),
    HardLink(Pick, Pick),
    Mode(Pick, u32),
    Remove(Pick),
    Rename(Pick, Pick),
}

fn edit() -> impl Strategy<Value = Edit> {
    let old = || (0..64usize).prop_map(|index| Pick(index, None));
    let any = || {
        (0..64usize, prop::sample::select(&["a", "b", "c d"][..]))
            .prop_map(|(index, name)| Pick(index, Some(name)))
    };
    prop_oneof![
        4 => (any(), vec(prop::sample::select(&[0, b'x', b'\n', 0xff][..]), 0..4)).prop_map(|(at, bytes)| Edit::Write(at, bytes)),
        1 => old().prop_map(Edit::Append),
        4 => any().prop_map(Edit::Directory),
        1 => (any(), prop::sample::select(&["a", "../b", "/nowhere", "a/"][..])).prop_map(|(at, target)| Edit::Link(at, target)),
        1 => (old(), any()).prop_map(|(from, to)| Edit::HardLink(from, to)),
        1 => (old(), prop::sample::select(&[0o700, 0o755, 0o555][..])).prop_map(|(at, mode)| Edit::Mode(at, mode)),
        2 => old().prop_map(Edit::Remove),
        4 => (old(), any()).prop_map(|(from, to)| Edit::Rename(from, to)),
    ]
}

fn perform(root: &Path, edit: &Edit) -> io::Result<()> {
    let existing: Vec<_> = contents(root)
        .into_keys()
        .map(|path| root.join(path))
        .collect();
    let resolve = |Pick(index, name): &Pick| {
        let directories = existing
            .iter()
            .filter(|path| path.is_dir() && !path.is_symlink());
        let choices: Vec<PathBuf> = match name {
            Some(name) => directories
                .map(|path| path.join(name))
                .chain([root.join(name)])
                .collect(),
            None => existing.clone(),
        };
        choices
            .get(index % choices.len().max(1))
            .cloned()
            .ok_or(io::Error::other("empty"))
    };
    let no_link = |pick| {
        resolve(pick).and_then(|path| {
            if path.is_symlink() {
                Err(io::Error::other("link"))
            } else {
                Ok(path)
            }
        })
    };
    match edit {
        Edit::Write(at, bytes) => fs::write(no_link(at)?, bytes),
        Edit::Append(at) => fs::File::options()
            .append(true)
            .open(no_link(at)?)?
            .write_all(b"more\n"),
        Edit::Directory(at) => fs::create_dir(resolve(at)?),
        Edit::Link(at, target) => symlink(target, resolve(at)?),
        Edit::HardLink(from, to) => fs::hard_link(no_link(from)?, resolve(to)?),
        Edit::Mode(at, mode) => {
            fs::set_permissions(no_link(at)?, fs::Permissions::from_mode(*mode))
        }
        Edit::Remove(at) => resolve(at)
            .and_then(|path| fs::remove_file(&path).or_else(|_| fs::remove_dir_all(path))),
        Edit::Rename(from, to) => {
            let (from, to) = (resolve(from)?, resolve(to)?);
            fs::rename(&from, &to).or_else(|error| match error.kind() {
                // Without root, an overlay cannot rename a directory of the project.
                io::ErrorKind::CrossesDevices => Command::new("mv")
                    .arg("-T")
                    .args([from, to])
                    .output()
                    .map(drop),
                _ => Err(error),
            })
        }
    }
}

fn check(hide_secrets: bool) {
    let seed = std::env::var("PROPTEST_RNG_SEED").map_or(6, |seed| seed.parse().unwrap());
    let cases = std::env::var("PROPTEST_CASES").map_or(48, |cases| cases.parse().unwrap());
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    };
    let inputs = (
        vec(edit(), 0..30),
        vec(edit(), 0..20),
        vec(0..64usize, 0..3),
    );
    let outcome = TestRunner::new(config).run(&inputs, |(setup, edits, first)| {
        let world = World {
            secrets: hide_secrets.then(Default::default),
            ..World::new("mkdir ../direct")
        };
        let direct = world.beside("direct");
        let perform_all =
            |root: &Path, edits: &[Edit]| edits.iter().for_each(|edit| drop(perform(root, edit)));
        // Editing one name of a file of the project leaves its other names behind, as the manual says.
        let setup: Vec<_> = setup
            .into_iter()
            .filter(|edit| !matches!(edit, Edit::HardLink(..)))
            .collect();
        perform_all(&world.project, &setup);
        perform_all(&direct, &setup);
        let before = contents(&world.project);

        world.container(|view| perform_all(view, &edits));
        perform_all(&direct, &edits);
        prop_assert_eq!(&contents(&world.project), &before);
        prop_assert_eq!(world.is_kept(), contents(&direct) != before);

        // Applying a few paths first leaves what an interruption would.
        for index in first {
            if world.is_kept() {
                let paths: Vec<_> = world
                    .set()
                    .review()
                    .unwrap()
                    .items()
                    .map(|item| item.path().to_owned())
                    .collect();
                let paths = &paths[index % paths.len()..][..1];
                world
                    .set()
                    .apply(&Selection {
                        paths,
                        force: false,
                    })
                    .unwrap();
            }
        }
        if world.is_kept() {
            world.patch(false);
            let applied = world.apply();
            prop_assert_eq!(obstacles(&applied.review), []);
        }
        prop_assert_eq!(contents(&world.project), contents(&direct));
        prop_assert!(!world.is_kept());
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn over_the_project() {
    with_mounts(|| check(false));
}

#[test]
fn over_a_snapshot() {
    with_mounts(|| check(true));
}
