use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::cli::options::Global;
use crate::runtime::criu;
use crate::runtime::parent::{self, Attachment, Created, Request};
use crate::runtime::state::validate_id;
use crate::spec::Config;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    restore: criu::Restore,
    /// Directory that holds config.json
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// Socket that receives the master of the container's terminal
    #[arg(long, value_name = "PATH")]
    console_socket: Option<PathBuf>,
    /// File to write the process's id to
    #[arg(long, value_name = "PATH")]
    pid_file: Option<PathBuf>,
    /// Return once the container is running
    #[arg(short, long)]
    detach: bool,
    /// Leave the container's orphaned processes to the host's init
    #[arg(long)]
    no_subreaper: bool,
    // containerd writes `-no-subreaper` with one dash, which reads as `-n` with a value.
    #[arg(short = 'n', hide = true, value_parser = ["o-subreaper"])]
    no_subreaper_with_one_dash: Option<String>,
    /// Ignored: CRIU always uses pivot_root
    #[arg(long)]
    no_pivot: bool,
    /// A name for the container, unique under --root
    id: String,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    validate_id(&args.id)?;
    let no_subreaper = args.no_subreaper || args.no_subreaper_with_one_dash.is_some();
    if !args.detach && !no_subreaper {
        nix::sys::prctl::set_child_subreaper(true)?;
    }
    let mut config = Config::load(&args.bundle)?;
    let settings = global.settings(&config.annotations)?;
    let hardening = global.harden(&mut config, settings)?;
    let request = Request {
        id: &args.id,
        root: &global.root(),
        attachment: &Attachment {
            console_socket: args.console_socket,
            pid_file: args.pid_file,
            ..Attachment::default()
        },
        detach: args.detach,
        systemd_cgroup: global.systemd_cgroup,
        rootless_cgroup: global.rootless_cgroup(),
        no_pivot: args.no_pivot,
        no_new_keyring: false,
        is_sandbox: false,
    };
    let Created {
        container,
        init,
        foreground,
    } = criu::restore(&request, &args.restore, config, hardening)?;
    let Some(foreground) = foreground else {
        return Ok(ExitCode::SUCCESS);
    };
    container.unlock()?;
    let status = foreground.attend(&init, || drop(parent::kill_all(&container)));
    // Another checkpoint, or `delete`, may have removed it meanwhile.
    parent::lock_and_destroy(container)?;
    status.map(ExitCode::from)
}
