use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::cli::options::Global;
use crate::runtime::parent::{self, Attachment, CreateOptions, Created};
use crate::runtime::state::validate_id;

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
    log::debug!("create {}", args.id);
    let (plan, first) = global.plan_bundle(&args.bundle, Some(&args.id))?;
    let options = CreateOptions {
        no_pivot: args.no_pivot,
        no_new_keyring: args.no_new_keyring,
        ..global.create_options(&args.id, &args.attachment, detach)
    };
    parent::create(&options, &plan, first)
}
