//! Reviewing and applying what was written to a real overlay.

mod changes_support;

use std::fs;

use changes_support::{ID, TREE, World, contents, obstacles, shell, with_mounts};
use construct_runc::tested::ephemeral::Obstacle::*;
use construct_runc::tested::ephemeral::Selection;

#[test]
fn the_project_is_untouched_until_apply() {
    with_mounts(|| {
        let world = World::new(TREE);
        let before = contents(&world.project);
        world.inside("rm -rf ./*; echo new > c");
        assert_eq!(contents(&world.project), before);
        assert!(!world.apply().kept);
        assert_eq!(world.host("ls -A; cat c"), "c\nnew");
        assert!(!world.is_kept());
    });
}

#[test]
fn a_set_without_changes_is_not_kept() {
    with_mounts(|| {
        let world = World::new(&format!(
            "{TREE}; git init -q; git add .; git commit -qm one"
        ));
        for script in ["cat a", "touch a src/main; echo t > t; rm t; git status"] {
            world.inside(script);
            assert_eq!(
                fs::read_dir(world.beside("data/changes")).unwrap().count(),
                0
            );
        }
    });
}

#[test]
fn the_patch_does_what_apply_does() {
    with_mounts(|| {
        let world = World::new(&format!(
            "{TREE}; printf 'l1\\r\\nl2' > crlf; cp -a . ../copy"
        ));
        world.inside(
            "echo more >> a; mv b 'b 2'; chmod +x src/main; rm -r src/deep; ln -s a link; : > empty
             printf 'l1\\r\\n\\033[2J\\377' > crlf; echo odd > \"$(printf 'n\\n\\033\\377')\"",
        );
        assert_eq!(
            world.listing(),
            [
                "M a",
                "R b -> b 2",
                "M crlf",
                "A empty",
                "A link",
                r#"A "n\n\033\377""#,
                "D src/deep/",
                "D src/deep/x",
                "M src/main"
            ]
        );
        let shown = String::from_utf8(world.patch(false)).unwrap();
        assert!(
            !shown.contains('\x1b') && shown.contains(r"+\033[2J\377"),
            "{shown}"
        );

        fs::write(world.beside("patch"), world.patch(true)).unwrap();
        shell(
            &world.beside("copy"),
            "git init -q; git apply ../patch; rm -rf .git",
        );
        world.apply();
        assert_eq!(contents(&world.project), contents(&world.beside("copy")));
    });
}

#[test]
fn what_the_host_changed_meanwhile_is_refused() {
    with_mounts(|| {
        let world = World::new(
            "for f in during after gone doomed same calm; do echo old > $f; done; mkdir d; echo old > d/gone",
        );
        world.container(|view| {
            shell(view, "for f in during after d/gone same calm both; do echo inside > $f; done; sed -i s/old/new/ gone; rm doomed");
            world.host("touch -r during ../time; echo new > during; touch -r ../time during; echo edited > doomed; echo inside > same; rm d/gone");
        });
        world.host("echo host > after; echo host > both; rm gone");
        let applied = world.apply();
        assert_eq!(
            obstacles(&applied.review),
            [
                ("after", ChangedOnHost),
                ("both", ChangedOnHost),
                ("d/gone", DeletedOnHost),
                ("doomed", ChangedOnHost),
                ("during", ChangedOnHost),
                ("gone", DeletedOnHost)
            ]
        );
        assert_eq!(
            world.host("cat after both doomed during calm; ls d"),
            "host\nhost\nedited\nnew\ninside"
        );
        assert!(
            String::from_utf8(world.patch(false))
                .unwrap()
                .contains("-host\n+inside")
        );

        assert!(world.apply_some(&["after"], true).kept);
        assert_eq!(world.host("cat after both"), "inside\nhost");
    });
}

#[test]
fn a_directory_swapped_on_the_host_is_noticed() {
    with_mounts(|| {
        let world = World::new("mkdir d other; echo mine > d/f; echo precious > other/f");
        world.container(|view| {
            shell(view, "echo inside > d/f");
            world.host("mv d d.old; mv other d");
        });
        assert_eq!(obstacles(&world.apply().review), [("d/f", ChangedOnHost)]);
    });
}

#[test]
fn a_deleted_directory_keeps_what_the_host_added() {
    with_mounts(|| {
        let world = World::new(TREE);
        world.inside("rm -r src");
        world.host("echo mine > src/deep/mine");
        let expected = [
            ("src", NotEmpty),
            ("src/deep", NotEmpty),
            ("src/deep/mine", ChangedOnHost),
        ];
        assert_eq!(obstacles(&world.apply().review), expected);
        assert_eq!(world.host("find src -type f"), "src/deep/mine");
    });
}

#[test]
fn no_link_is_followed() {
    with_mounts(|| {
        let world = World::new(
            "mkdir ../outside d; echo safe > ../outside/f; echo safe > ../outside/h; ln -s ../outside out
             ln -s ../outside/f file; ln ../outside/h hard",
        );
        let outside = contents(&world.beside("outside"));
        world.inside("rm out file; mkdir out; echo x > out/f; echo x > file; echo x > d/f; chmod 777 hard; ln -s ../outside/f new");
        world.host("rmdir d; ln -s ../outside d");
        assert!(
            !String::from_utf8(world.patch(false))
                .unwrap()
                .contains("safe")
        );
        assert_eq!(
            obstacles(&world.apply().review),
            [("d", ChangedOnHost), ("d/f", NoDirectory)]
        );
        assert!(!world.apply_some(&[], true).kept);
        assert_eq!(contents(&world.beside("outside")), outside);
        assert_eq!(world.host("cat out/f file d/f"), "x\nx\nx");
    });
}

#[test]
fn a_link_target_is_compared_byte_for_byte() {
    with_mounts(|| {
        let world = World::new("ln -s a/ link");
        world.inside("ln -sf a link");
        assert_eq!(world.listing(), ["M link"]);
    });
}

#[test]
fn set_id_bits_and_special_files_stay_behind() {
    with_mounts(|| {
        let world = World::new("");
        world.inside("echo x > program; chmod 6755 program; mkfifo pipe");
        world.patch(false);
        assert_eq!(obstacles(&world.apply().review), [("pipe", Special)]);
        assert_eq!(world.host("stat -c '%n %a' *"), "program 755");
    });
}

#[test]
fn paths_select_changes() {
    with_mounts(|| {
        let world = World::new(TREE);
        world.inside("mkdir -p new/er; echo 1 > new/er/f; echo 2 > new/g; mv src lib; echo 3 > a");
        for bad in ["../project/a", "/etc", "b", ""] {
            let paths = [bad.into()];
            assert!(
                world
                    .set()
                    .apply(&Selection {
                        paths: &paths,
                        force: false
                    })
                    .is_err(),
                "{bad}"
            );
        }
        assert!(world.apply_some(&["./new/er/f", "lib/main"], false).kept);
        assert_eq!(
            world.host("find . -type f | sort | xargs; cat a"),
            "./a ./b ./lib/main ./new/er/f ./src/deep/x\none"
        );
        assert!(!world.apply().kept);
        assert_eq!(
            world.host("find . -type f | sort | xargs"),
            "./a ./b ./lib/deep/x ./lib/main ./new/er/f ./new/g"
        );
    });
}

#[test]
fn a_restart_continues_the_set() {
    with_mounts(|| {
        let mut world = World::new(TREE);
        world.inside("echo first > a");
        assert_eq!(world.inside("cat a; echo second > b"), "first");
        world.secrets = Some(Default::default());
        assert!(
            world
                .prepare(ID)
                .unwrap_err()
                .to_string()
                .contains("other settings")
        );
        assert!(!world.apply().kept);
        assert_eq!(world.host("cat a b"), "first\nsecond");
    });
}

#[test]
fn a_running_container_can_be_reviewed_but_keeps_its_set() {
    with_mounts(|| {
        let world = World::new(TREE);
        world.container(|view| {
            shell(view, "rm a");
            assert_eq!(world.listing(), ["D a"]);
            let errors = [
                world.set().apply(&Selection::default()).err(),
                world.store.discard(ID).err(),
                world.prepare(ID).err(),
            ];
            assert!(errors.iter().all(|error| {
                error
                    .as_ref()
                    .unwrap()
                    .to_string()
                    .contains("still running")
            }));
        });
        world.store.discard(ID).unwrap();
        assert!(!world.is_kept());
    });
}

#[test]
fn what_a_power_cut_may_have_damaged_is_applied_only_by_name() {
    with_mounts(|| {
        let world = World::new("echo whole > a");
        let holder = format!("../data/changes/{ID}/holder.json");
        let from_an_earlier_boot = format!("touch -d 2001-01-01 {holder}");
        world.inside("echo new > b");
        world.host(&from_an_earlier_boot);
        assert!(!world.apply().kept);

        world.inside(": > a");
        world.host(&format!(
            r#"echo '{{"process":[4194305,1],"user_xattrs":true}}' > {holder}"#
        ));
        world.host(&from_an_earlier_boot);
        let refusal = world.set().apply(&Selection::default()).err().unwrap();
        assert!(refusal.to_string().contains("the machine went down"));
        assert_eq!(world.host("cat a"), "whole");
        assert!(!world.apply_some(&["."], false).kept);
        assert_eq!(world.host("cat a"), "");
    });
}

#[test]
fn hostile_sizes_and_depths_cost_nothing() {
    with_mounts(|| {
        let world = World::new("truncate -s 1T same");
        world.container(|view| {
            shell(view, "truncate -s 1T sparse; echo end >> sparse; mkdir closed; touch closed/f; chmod 0 closed; rm same; truncate -s 1T same");
            let mut directory = rustix::fs::open(view, rustix::fs::OFlags::PATH, 0.into()).unwrap();
            for _ in 0..100 {
                let name = "d".repeat(200);
                rustix::fs::mkdirat(&directory, &name, 0o755.into()).unwrap();
                directory = rustix::fs::openat(&directory, &name, rustix::fs::OFlags::PATH, 0.into()).unwrap();
            }
        });
        assert!(
            String::from_utf8(world.patch(false))
                .unwrap()
                .contains("and b/sparse differ")
        );
        let reasons: Vec<_> = obstacles(&world.apply().review)
            .into_iter()
            .map(|(_, reason)| reason)
            .collect();
        assert_eq!(reasons, [Failed("its path is too long".into())]);
        assert_eq!(
            world.host("tail -c 4 sparse; du -m sparse; rm -r ddd* closed"),
            "end\n1\tsparse"
        );
        world.store.discard(ID).unwrap();
    });
}

#[test]
fn overlay_marks_written_by_the_container_mean_nothing() {
    with_mounts(|| {
        let world = World::new(TREE);
        world.container(|view| {
            shell(view, "echo y > src/y; mkdir fake");
            for prefix in ["user", "trusted"] {
                let flags = rustix::fs::XattrFlags::empty();
                let _ = rustix::fs::setxattr(
                    view.join("src"),
                    format!("{prefix}.overlay.opaque"),
                    b"y",
                    flags,
                );
                let _ = rustix::fs::setxattr(
                    view.join("fake"),
                    format!("{prefix}.overlay.redirect"),
                    b"/src",
                    flags,
                );
            }
        });
        assert_eq!(world.listing(), ["A fake/", "A src/y"]);
    });
}

#[test]
fn sets_are_found_by_a_unique_prefix_and_carry_a_version() {
    let world = World::new("");
    for id in ["abc", "abcd", "abx"] {
        world.prepare(id).unwrap();
    }
    let find = |prefix| {
        world
            .store
            .find(prefix)
            .map(|set| set.id())
            .unwrap_or_else(|error| error.to_string())
    };
    assert_eq!(
        [find("abc"), find("abcd"), find("abx")],
        ["abc", "abcd", "abx"]
    );
    assert!(find("ab").contains("ambiguous"));
    for missing in ["z", "", "..", "../changes/abc"] {
        assert!(find(missing).contains("no set of changes"));
    }
    assert!(world.prepare("../escape").is_err());
    assert_eq!(
        shell(&world.beside("data"), "stat -c %a changes changes/abc"),
        "700\n700"
    );

    fs::write(
        world.beside("data/changes/abx/set.json"),
        r#"{"version": 2}"#,
    )
    .unwrap();
    assert!(find("abx").contains("has format 2"));
    world.store.discard("abx").unwrap();
    assert_eq!(world.store.ids().unwrap(), ["abc", "abcd"]);
}
