//! Whether each engine's config names this program, and if so, whether a browser works under it.

use std::env;
use std::path::Path;

use anyhow::Result;

use super::{Finding, engine_trial};
use crate::NAME;
use crate::setup::install::{Change, Engine, NAMES, Site, is_this_program};
use crate::support::error::describe;

pub fn examine() -> Vec<(&'static str, Finding)> {
    let mut findings = Vec::new();
    for engine in Engine::ALL {
        let finding = registration(engine).unwrap_or_else(|error| {
            Finding::warning(
                describe(&error),
                "correct that, or run this with sudo if you may not read the file",
            )
        });
        findings.push((engine.name(), finding));
        // Whatever else is amiss, the runtime that the engine does have can be tried.
        let registered =
            Site::new(Some(engine), None, None).and_then(|site| engine.registered(&site));
        if let Some(runtime) = registered.iter().flatten().find(|it| it.name == NAME) {
            let name = match engine {
                Engine::Docker => "docker browser",
                Engine::Podman => "podman browser",
                Engine::Containerd => "containerd browser",
                Engine::Crio => "crio browser",
            };
            findings.push((name, engine_trial::run(engine, &runtime.path)));
        }
    }
    findings
}

fn program_is_installed(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    // Daemons are often outside an ordinary user's PATH.
    let mut directories =
        env::split_paths(&path).chain(["/usr/sbin".into(), "/usr/local/sbin".into()]);
    directories.any(|directory| directory.join(name).is_file())
}

fn registration(engine: Engine) -> Result<Finding> {
    let daemon = if engine == Engine::Docker {
        "dockerd"
    } else {
        engine.name()
    };
    let site = Site::new(Some(engine), None, None)?;
    let is_bundled = site.generating_service().is_some();
    if !is_bundled && !program_is_installed(daemon) {
        return Ok(Finding::skipped("not installed"));
    }
    let sudo = if site.user.is_some() { "" } else { "sudo " };
    let reload = engine
        .reload_command(&site, false)
        .map(|command| format!(", then `{command}`"));
    let remedy = format!(
        "run `{sudo}construct-runc install {}`{}",
        engine.name(),
        reload.unwrap_or_default()
    );
    let problem = |detail: String| Ok(Finding::warning(detail, &remedy));

    let runtimes = engine.registered(&site)?;
    let Some(first) = runtimes.first() else {
        if engine == Engine::Containerd && !is_bundled && !program_is_installed("kubelet") {
            return Ok(Finding::skipped(
                "not registered, which only Kubernetes needs",
            ));
        }
        return problem("not registered".into());
    };
    if let Some(name) = NAMES
        .iter()
        .find(|name| runtimes.iter().all(|known| known.name != **name))
    {
        return problem(format!("{name} is not registered"));
    }
    for runtime in &runtimes {
        let (name, path) = (runtime.name, Path::new(&runtime.path));
        if !path.exists() {
            return problem(format!(
                "{name} is {}, which does not exist",
                path.display()
            ));
        }
        if !is_this_program(path) {
            return problem(format!(
                "{name} is {}, which is another build or program",
                path.display()
            ));
        }
        // The file's name picks the profile.
        if !path.ends_with(name) {
            return problem(format!(
                "{name} is {}, whose name picks another profile",
                path.display()
            ));
        }
    }
    if engine == Engine::Containerd {
        let plan = engine.plan_install(&site, Some(first.path.as_ref()))?;
        if let Some(note) = plan.notes.first() {
            return Ok(Finding::warning(
                "registered, but its CRI plugin is disabled",
                note,
            ));
        }
        if plan
            .changes
            .iter()
            .any(|change| matches!(change, Change::Edit { .. }))
        {
            return problem(
                "the handlers are out of date: SystemdCgroup must match the default runtime's"
                    .into(),
            );
        }
    }
    Ok(Finding::ok(format!("registered as {}", first.path)))
}
