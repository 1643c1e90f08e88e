//! Checkpoint and restore, through CRIU's RPC interface.

mod dump;
mod mounts;
mod protections;
mod restore;
mod rpc;

use std::fs::{DirBuilder, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::LinuxNamespaceType as Kind;
use rust_criu::rust_criu_protobuf::rpc::{Criu_cg_mode, Criu_opts};

use crate::plan::Plan;

pub use dump::{Dump, checkpoint};
pub use restore::{Restore, restore};

/// What the standard streams were, under runc's name and in its format.
const DESCRIPTORS: &str = "descriptors.json";
const CONFIG_ANNOTATION: &str = "org.criu.config";
const DEFAULT_CONFIG: &str = "/etc/criu/runc.conf";

/// Joined namespaces that CRIU leaves out of a checkpoint: their names in /proc and in the images.
const EXTERNAL_NAMESPACES: [(Kind, &str, &str); 2] = [
    (Kind::Network, "net", "extRootNetNS"),
    (Kind::Pid, "pid", "extRootPidNS"),
];

// The flags of both commands.
#[derive(clap::Args)]
pub struct Options {
    /// Directory of the checkpoint [default: ./checkpoint]
    #[arg(long, value_name = "DIR", value_parser = any_path)]
    image_path: Option<PathBuf>,
    /// Directory for CRIU's log and work files [default: the checkpoint's]
    #[arg(long, value_name = "DIR", value_parser = any_path)]
    work_path: Option<PathBuf>,
    /// Allow open TCP connections
    #[arg(long)]
    tcp_established: bool,
    /// Allow unix sockets whose peer is outside the container
    #[arg(long)]
    ext_unix_sk: bool,
    /// Allow shell jobs
    #[arg(long)]
    shell_job: bool,
    /// Keep file locks
    #[arg(long)]
    file_locks: bool,
    /// Move memory pages on demand, through userfaultfd
    #[arg(long)]
    lazy_pages: bool,
    /// Remove repeated pages from the memory images
    #[arg(long)]
    auto_dedup: bool,
    /// How CRIU treats cgroups
    #[arg(long, value_name = "MODE", value_enum, default_value = "soft")]
    manage_cgroups_mode: CgroupsMode,
    /// Make this namespace anew, without its properties. The network namespace always is
    #[arg(long, value_name = "NAMESPACE", value_parser = ["network"])]
    empty_ns: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum CgroupsMode {
    #[value(alias = "")]
    Soft,
    Full,
    Strict,
    Ignore,
}

/// To runc an empty value is an absent flag, and clap's own parser would refuse it.
fn any_path(text: &str) -> Result<PathBuf> {
    Ok(text.into())
}

fn given(path: &Option<PathBuf>) -> Option<&Path> {
    path.as_deref().filter(|path| !path.as_os_str().is_empty())
}

/// CRIU's interface takes paths as text.
fn text(path: &Path) -> Result<String> {
    let text = path.to_str().map(Into::into);
    text.with_context(|| format!("CRIU cannot take the path {path:?}, which is not UTF-8"))
}

/// The open directories, which CRIU reaches through our descriptors.
struct Directories {
    images: File,
    work: File,
}

impl Options {
    fn images(&self) -> &Path {
        given(&self.image_path).unwrap_or(Path::new("checkpoint"))
    }

    fn work(&self) -> &Path {
        given(&self.work_path).unwrap_or(self.images())
    }

    fn open_directories(&self) -> Result<Directories> {
        // The images hold the container's memory.
        let open = |path: &Path| {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
            made.and_then(|()| File::open(path))
                .with_context(|| format!("open {}", path.display()))
        };
        Ok(Directories {
            images: open(self.images())?,
            work: open(self.work())?,
        })
    }

    fn for_criu(&self, plan: &Plan) -> Result<Criu_opts> {
        let config = &plan.spec;
        let own_config = config.annotations.get(CONFIG_ANNOTATION);
        // Some engines copy annotations from the image, and CRIU's config can name scripts to run.
        ensure!(
            own_config.is_none_or(String::is_empty) || !plan.confinement.distrusts_annotations,
            "the annotation {CONFIG_ANNOTATION} can make CRIU run programs on the host; \
             use {DEFAULT_CONFIG}, or set trust_annotations"
        );
        let mode = match self.manage_cgroups_mode {
            CgroupsMode::Soft => Criu_cg_mode::SOFT,
            CgroupsMode::Full => Criu_cg_mode::FULL,
            CgroupsMode::Strict => Criu_cg_mode::STRICT,
            CgroupsMode::Ignore => Criu_cg_mode::IGNORE,
        };
        Ok(Criu_opts {
            root: Some(text(&config.rootfs)?),
            config_file: Some(own_config.map_or(DEFAULT_CONFIG, String::as_str).to_owned())
                .filter(|file| !file.is_empty()),
            log_level: Some(4),
            notify_scripts: Some(true),
            orphan_pts_master: Some(true),
            manage_cgroups: Some(true),
            manage_cgroups_mode: Some(mode.into()),
            // The engine makes the network devices, at a restore as at a start.
            empty_ns: Some(libc::CLONE_NEWNET as u32),
            tcp_established: Some(self.tcp_established),
            ext_unix_sk: Some(self.ext_unix_sk),
            shell_job: Some(self.shell_job),
            file_locks: Some(self.file_locks),
            lazy_pages: Some(self.lazy_pages),
            auto_dedup: Some(self.auto_dedup),
            ..Criu_opts::default()
        })
    }
}

impl Directories {
    fn name_in(&self, options: &mut Criu_opts) {
        options.images_dir_fd = Some(self.images.as_raw_fd());
        options.work_dir_fd = Some(self.work.as_raw_fd());
    }
}
