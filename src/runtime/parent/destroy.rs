//! Ending a container, and removing all that was made for it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::ContainerState;

use crate::runtime::hooks;
use crate::runtime::state::{Container, report};
use crate::support::error;

const PATIENCE: Duration = Duration::from_secs(10);

/// Sends SIGKILL to every process, also those that outlived the first.
pub fn kill_all(container: &Container) -> Result<()> {
    let init = container.running()?;
    init.iter()
        .try_for_each(|init| init.signal(libc::SIGKILL))?;
    let (Some(cgroup), Some(_)) = (&container.state.cgroup, container.state.init) else {
        return Ok(());
    };
    // A frozen process of cgroup v1 does not die until it is thawed.
    if !container.state.owns_pid_namespace || (init.is_some() && cgroup.is_frozen()?) {
        cgroup.signal_all(libc::SIGKILL)?;
    }
    Ok(())
}

/// Kills the container and waits until it is gone.
pub fn stop(container: &Container) -> Result<()> {
    kill_all(container)?;
    if let Some(init) = container.running()? {
        ensure!(
            init.ends_within(PATIENCE)?,
            "process {} is still running {PATIENCE:?} after SIGKILL",
            init.pid
        );
    }
    Ok(())
}

/// The container must be locked. If this fails, its state stays, so that it can be tried again.
pub fn destroy(container: Container) -> Result<()> {
    remove(container, true)
}

/// The same for an unlocked container, which another command may have deleted meanwhile.
pub fn lock_and_destroy(mut container: Container) -> Result<()> {
    match container.lock() {
        Err(_) if container.is_removed() => Ok(()),
        locked => locked.and_then(|()| destroy(container)),
    }
}

/// As [`destroy`], for a container that `create` could not finish.
pub fn abandon(container: Container) -> Result<()> {
    remove(container, false)
}

fn remove(container: Container, was_created: bool) -> Result<()> {
    if container.is_removed() {
        return Ok(());
    }
    let state = &container.state;
    stop(&container)?;
    state
        .cgroup
        .iter()
        .try_for_each(|cgroup| cgroup.destroy())?;
    for group in state.resctrl.iter().filter(|group| group.exists()) {
        std::fs::remove_dir(group).with_context(|| format!("remove {}", group.display()))?;
    }
    state
        .network
        .iter()
        .try_for_each(|network| network.release())?;
    if was_created {
        // A report is never a reason to keep a container.
        report::close(&container).unwrap_or_else(|failure| {
            log::warn!("write the report: {}", error::describe(&failure))
        });
    }
    state
        .overlay
        .iter()
        .try_for_each(|overlay| overlay.release())?;

    let stopped = state.for_hooks(ContainerState::Stopped);
    let poststop = state.init.map_or(Vec::new(), |_| state.poststop.clone());
    container.remove()?;
    // The spec has every one of these run, whichever fails.
    for hook in poststop.chunks(1) {
        hooks::run("poststop", hook, &stopped, hooks::Options::default())
            .unwrap_or_else(|failure| log::warn!("{}", error::describe(&failure)));
    }
    Ok(())
}
