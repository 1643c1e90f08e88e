//! The snapshot that a container sees, and the way back for its edits.

use std::fs;

use construct_runc::tested::ephemeral::Obstacle::*;
use construct_runc::tested::secrets::{MAX_TEXT_BYTES, MaskStyle, Options, Reason};

use crate::changes_support::{World, contents, obstacles, shell, with_mounts};

const DOTENV: &str = "printf 'PORT=1\\r\\nDB_PASSWORD=planted-4711-one\\r\\nAPI_KEY=\"planted 2\"\\r\\n' > .env; chmod 600 .env";

fn styles() -> [Options; 2] {
    [MaskStyle::Hash, MaskStyle::Fixed].map(|mask_style| Options {
        mask_style,
        ..Options::default()
    })
}

#[test]
fn neither_the_container_nor_the_set_holds_a_secret() {
    with_mounts(|| {
        let setup = format!(
            "{DOTENV}; git init -q; git add .; git commit -qm planted; echo .env > .gitignore
             echo 'connecting with planted-4711-one' > debug.log
             mkdir conf; echo TOKEN=planted3 > conf/local; ln -s conf/local .env.local
             printf 'b0VIM\\0 A_SECRET=planted4' > .env.swp; echo planted5 > id.p12; mkfifo pipe
             printf 'PASSWORD=planted6' | iconv -t utf-16 > windows.env"
        );
        let world = World::hiding(&setup, Options::default());
        let seen = world.container(|view| {
            world.host("cp .env .env~; echo NEW_SECRET=planted7 >> .gitignore");
            shell(
                view,
                "echo DEBUG=1 >> .env; ls -A | xargs; ! grep -r planted .",
            )
        });
        assert_eq!(seen, ".env .env.local .gitignore conf debug.log");
        shell(&world.beside("data"), "! grep -r -D skip planted .");
        assert!(
            !String::from_utf8(world.patch(false))
                .unwrap()
                .contains("planted")
        );
        assert_eq!(
            world.set().hidden().unwrap().lines(),
            [
                "redacted  .env: DB_PASSWORD, API_KEY",
                "redacted  conf/local: TOKEN",
                "redacted  debug.log: a secret of another file",
                "hidden    .env.swp: may hold secrets, and is binary or UTF-16",
                "hidden    .git: git's history",
                "hidden    id.p12: a key store",
                "hidden    pipe: a socket, pipe or device",
                "hidden    windows.env: may hold secrets, and is binary or UTF-16",
            ]
        );
    });
}

#[test]
fn everything_else_is_copied_exactly() {
    with_mounts(|| {
        let setup = "mkdir -p a/b empty; echo x > a/b/f; chmod 750 a/b/f; chmod 555 a/b; ln -s /nowhere link
                     head -c 3000000 /dev/urandom > big.bin; seq 500000 > big.txt; : > zero; touch -d 2001-02-03 a/b/f a";
        let world = World::hiding(setup, Options::default());
        let times = "find . -printf '%p %T@\\n' | sort | tail -n +2";
        world.container(|view| {
            assert!(contents(view) == contents(&world.project));
            assert_eq!(shell(view, times), world.host(times));
        });
        assert!(!world.is_kept());
    });
}

#[test]
fn what_cannot_be_scanned_is_hidden_and_reported_even_when_reports_are_off() {
    let world = World::hiding(
        DOTENV,
        Options {
            report: false,
            ..Options::default()
        },
    );
    fs::write(
        world.project.join("huge.log"),
        vec![b'x'; MAX_TEXT_BYTES + 1],
    )
    .unwrap();
    fs::write(
        world.project.join("many.env"),
        "PASSWORD=x\n".repeat(20_001),
    )
    .unwrap();
    let overlay = world.prepare("id").unwrap();
    assert_eq!(overlay.hidden().unwrap().hidden[0].reason, Reason::TooLarge);
    assert_eq!(
        overlay.notices(),
        [
            "hidden from the container: huge.log (text of more than 32 MiB), many.env (holds too many secrets to redact)"
        ]
    );
    assert!(!world.beside("data/changes/id/snapshot/huge.log").exists());
}

#[test]
fn deny_paths_beat_allow_paths() {
    let options = Options {
        allow_paths: vec!["./fixtures".into(), "*.example".into()],
        deny_paths: vec!["fixtures/real.*".into(), "notes/".into()],
        ..Options::default()
    };
    let setup = "mkdir fixtures notes; for f in fixtures/.env fixtures/real.txt .env.example notes/todo other.txt; do echo 'password = x' > $f; done";
    let world = World::hiding(setup, options);
    let report = world.prepare("id").unwrap().hidden().unwrap();
    assert_eq!(
        report.lines(),
        [
            "redacted  fixtures/real.txt: password",
            "redacted  notes/todo: password"
        ]
    );
}

#[test]
fn an_edited_file_comes_back_with_its_real_values() {
    with_mounts(|| {
        for options in styles() {
            let world = World::hiding(
                &format!("{DOTENV}; echo '{{\"password\": 123456}}' > c.json"),
                options,
            );
            world.inside("tac .env | sed s/PORT=1/PORT=2/ > t; cat t > .env; rm t; sed -i 's/}/, \"a\": 1}/' c.json; echo x > later");
            assert!(world.apply_some(&[".env", "c.json"], false).kept);
            assert_eq!(world.listing(), ["A later"]);
            assert!(!world.apply().kept);
            assert_eq!(
                world.host("cat .env c.json; stat -c %a .env"),
                "API_KEY=\"planted 2\"\r\nDB_PASSWORD=planted-4711-one\r\nPORT=2\r\n{\"password\": 123456, \"a\": 1}\n600"
            );
        }
    });
}

#[test]
fn a_value_returns_only_to_its_own_file() {
    with_mounts(|| {
        for options in styles() {
            let world = World::hiding(
                &format!("{DOTENV}; echo text > README; echo OTHER_SECRET=planted3 > other.env"),
                options,
            );
            world.inside(
                "cat .env >> README; cp .env copy.env; cp .env other.env; cp .env late.env",
            );
            world.host("echo LATE_SECRET=real > late.env");
            assert_eq!(
                obstacles(&world.apply_some(&[], true).review),
                [
                    ("README", UnknownPlaceholder(3)),
                    ("late.env", UnknownPlaceholder(2)),
                    ("other.env", UnknownPlaceholder(2))
                ]
            );
            assert_eq!(
                world.host("grep -rl planted . | sort | xargs; cat other.env"),
                "./.env ./other.env\nOTHER_SECRET=planted3"
            );
        }
    });
}

#[test]
fn a_moved_file_keeps_its_values() {
    with_mounts(|| {
        let world = World::hiding(&format!("mkdir app; cd app; {DOTENV}"), Options::default());
        let real = world.host("cat app/.env");
        world.inside("mv app server");
        assert!(!world.apply().kept);
        assert_eq!(world.host("test ! -e app; cat server/.env"), real);
    });
}

#[test]
fn secrets_are_not_lost_unseen() {
    with_mounts(|| {
        let world = World::hiding(
            &format!(
                "{DOTENV}; cp .env a.env; cp .env b.env; mkdir keys; echo key > keys/id.p12; echo key > id.jks"
            ),
            Options::default(),
        );
        world.inside("rm -r .env keys; echo X=1 >> a.env; sed -i 's/REDACTED_./REDACTED_/' b.env; echo mine > id.jks");
        world.host("echo ROTATED_SECRET=new >> a.env");
        let before = contents(&world.project);
        let mut expected = vec![
            (".env", DeletesSecrets),
            ("a.env", SecretsChanged),
            ("b.env", UnknownPlaceholder(2)),
            ("id.jks", Hidden),
            ("keys", NotEmpty),
        ];
        assert_eq!(obstacles(&world.apply().review), expected);
        assert_eq!(contents(&world.project), before);
        expected.remove(0);
        assert_eq!(obstacles(&world.apply_some(&[], true).review), expected);
    });
}

#[test]
fn a_value_rotated_on_the_host_is_a_conflict() {
    with_mounts(|| {
        let world = World::hiding(DOTENV, Options::default());
        world.inside("echo X=1 >> .env");
        world.host("sed -i s/4711/0815/ .env");
        assert_eq!(obstacles(&world.apply().review), [(".env", ChangedOnHost)]);
        world.apply_some(&[], true);
        assert_eq!(world.host("grep -c -e 0815 -e X=1 .env"), "2");
    });
}
