use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::cli::options::Global;
use crate::runtime::parent::{self, Attachment, Created, Request};
use crate::runtime::state::validate_id;
use crate::spec::Config;

#[derive(clap::Args)]
pub struct Args {
    /// Directory that holds config.json
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    #[command(flatten)]
    attachment: Attachment,
    /// Move the root instead of using pivot_root, as a rootfs on a ramdisk needs
    #[arg(long)]
    no_pivot: bool,
    /// Keep the caller's session keyring
    #[arg(long)]
    no_new_keyring: bool,
    /// A name for the container, unique under --root
    id: String,
}

pub fn run(args: Args, global: &Global) -> Result<ExitCode> {
    create(&args, global, true).map(|_| ExitCode::SUCCESS)
}

pub fn create(args: &Args, global: &Global, detach: bool) -> Result<Created> {
    validate_id(&args.id)?;
    // Sealing may start the program over, so it comes before any other work.
    parent::seal::ensure()?;
    if global.systemd_cgroup {
        crate::runtime::cgroup::greet_systemd(global.rootless_cgroup());
    }
    let mut config = Config::load(&args.bundle)?;
    let settings = global.settings(&config.annotations)?;
    log::debug!(
        "create {} under the profile {}",
        args.id,
        settings
            .as_ref()
            .map_or("off", |settings| &settings.profile)
    );
    let hardening = global.harden(&mut config, settings)?;
    let request = Request {
        id: &args.id,
        root: &global.root(),
        attachment: &args.attachment,
        detach,
        systemd_cgroup: global.systemd_cgroup,
        rootless_cgroup: global.rootless_cgroup(),
        no_pivot: args.no_pivot,
        no_new_keyring: args.no_new_keyring,
        is_sandbox: false,
    };
    parent::create(&request, config, hardening)
}
