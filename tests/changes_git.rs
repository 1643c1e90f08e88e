//! What `apply` brings back of a repository, and what it holds.

mod changes_support;

use changes_support::{TREE, World, contents, obstacles, with_mounts};
use construct_runc::tested::ephemeral::Obstacle::*;

#[test]
fn commits_are_applied_and_control_files_are_not() {
    with_mounts(|| {
        let world = World::new(&format!(
            "{TREE}; git init -q; mkdir githooks; git config core.hooksPath githooks; git config include.path ../shared.cfg
             echo : > lint; ln -s ../lint githooks/pre-push; git add .; git commit -qm one"
        ));
        let config = world.host("cat .git/config");
        world.inside(
            "echo more >> a; git commit -qam two; git gc -q; git config core.pager x
             echo x > .git/hooks/post-merge; echo x > githooks/pre-commit; echo x > lint; echo '#' > shared.cfg
             git init -q nested; git init -q --bare bare; echo 'gitdir: ../bare' > src/.git; mkdir .GIT
             mkdir .git/rebase-merge; echo 'exec x' > .git/rebase-merge/git-rebase-todo; echo ../bare > .git/commondir",
        );
        let applied = world.apply();
        let (paths, reasons): (Vec<_>, Vec<_>) = obstacles(&applied.review).into_iter().unzip();
        assert!(
            reasons.iter().all(|reason| *reason == GitControl),
            "{reasons:?}"
        );
        assert_eq!(
            paths.join(" "),
            ".GIT .git/commondir .git/config .git/hooks/post-merge .git/rebase-merge bare/HEAD githooks/pre-commit lint nested/.git shared.cfg src/.git"
        );
        assert_eq!(world.host("cat .git/config"), config);
        assert_eq!(
            world.host("git fsck; git log --format=%s; git status -suno"),
            "two\none"
        );
    });
}

#[test]
fn a_linked_worktree_has_the_hooks_that_its_repository_names() {
    const REPOSITORY: &str = "git init -q; git config core.hooksPath githooks; mkdir githooks
        echo : > githooks/pre-push; git add .; git commit -qm one; git worktree add -q";
    with_mounts(|| {
        for (setup, top) in [
            (format!("{REPOSITORY} linked"), "linked/"),
            (
                format!("mkdir ../main; cd ../main; {REPOSITORY} ../project"),
                "",
            ),
        ] {
            let world = World::new(&setup);
            world.inside(&format!(
                "echo x > {top}githooks/pre-commit; echo x > {top}other"
            ));
            let hook = format!("{top}githooks/pre-commit");
            assert_eq!(obstacles(&world.apply().review), [(&*hook, GitControl)]);
            assert_eq!(world.host(&format!("cat {top}other")), "x");
        }
    });
}

#[test]
fn a_hook_is_held_however_the_config_leads_to_it() {
    const LONG_CHAIN: &str = "git config include.path 0; cd .git
        for n in $(seq 0 299); do printf '[include]\npath = %s\n' $((n + 1)) > $n; done
        printf '[core]\nhooksPath = githooks\n' > 300";
    const HOOK: &str = "mkdir -p githooks; echo x > githooks/pre-commit";
    with_mounts(|| {
        for (setup, change, held) in [
            (LONG_CHAIN, HOOK, "githooks"),
            (
                "ln -s b a; ln -s githooks b; git config core.hooksPath a",
                HOOK,
                "githooks",
            ),
            (
                "mkdir h; ln -s b a; ln -s h b; git config core.hooksPath a",
                "rm b; mkdir b; echo x > b/pre-commit",
                "b",
            ),
            (
                "git config core.hooksPath .",
                "echo x > pre-commit",
                "pre-commit",
            ),
        ] {
            let world = World::new(&format!("mkdir src; git init -q; {setup}"));
            world.inside(&format!("{change}; echo x > src/other"));
            assert_eq!(obstacles(&world.apply().review), [(held, GitControl)]);
            assert_eq!(world.host("cat src/other"), "x");
        }
    });
}

#[test]
fn nothing_is_applied_where_the_config_is_too_long_to_read() {
    with_mounts(|| {
        let world = World::new("git init -q; yes '#' | head -c 5000000 >> .git/config");
        world.inside("echo x > any");
        assert_eq!(obstacles(&world.apply().review), [("any", GitControl)]);
    });
}

#[test]
fn history_is_applied_whole_or_not_at_all() {
    with_mounts(|| {
        let world = World::new(&format!(
            "{TREE}; git init -q; git add .; git commit -qm one"
        ));
        world.inside("echo more >> a; git commit -qam inside; git tag inside");
        world.host("echo more >> b; git commit -qam host");
        let repository = contents(&world.project.join(".git"));
        assert!(world.apply().kept);
        assert_eq!(contents(&world.project.join(".git")), repository);
        assert_eq!(world.host("git status -s"), " M a");
    });
}

#[test]
fn a_removed_repository_survives() {
    with_mounts(|| {
        for script in ["rm -rf .git", "rm -rf .git; git init -q", "mv .git stash"] {
            let world = World::new(&format!(
                "{TREE}; git init -q; git add .; git commit -qm one"
            ));
            let repository = contents(&world.project.join(".git"));
            world.inside(script);
            world.apply_some(&[], true);
            assert_eq!(
                contents(&world.project.join(".git")),
                repository,
                "{script}"
            );
        }
    });
}

#[test]
fn the_git_directory_can_be_hidden_without_a_snapshot() {
    with_mounts(|| {
        let world = World {
            hide_git_dir: true,
            ..World::new("git init -q; echo a > a")
        };
        assert_eq!(world.inside("ls -A"), "a");
        assert!(!world.is_kept());
    });
}
