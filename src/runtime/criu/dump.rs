//! `checkpoint`: has CRIU write a container's processes to disk.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use rust_criu::rust_criu_protobuf::rpc::{Criu_page_server_info, Criu_req_type};
use rustix::fs::OFlags;
use rustix::io::FdFlags;

use super::protections::{self, ensure_keepable};
use super::rpc::Criu;
use super::{DESCRIPTORS, EXTERNAL_NAMESPACES, Options, any_path, given, mounts, text};
use crate::runtime::cgroup::View;
use crate::runtime::state::{Container, Status};
use crate::spec::{Namespace, non_empty};
use crate::support::files;
use crate::sys;

#[derive(clap::Args)]
pub struct Dump {
    #[command(flatten)]
    options: Options,
    /// An earlier pre-dump to build on, relative to --image-path
    #[arg(long, value_name = "DIR", value_parser = any_path)]
    parent_path: Option<PathBuf>,
    /// Leave the container running afterwards
    #[arg(long)]
    leave_running: bool,
    /// Save only the memory, and leave the container running
    #[arg(long)]
    pre_dump: bool,
    /// Leave out TCP connections that are not yet established
    #[arg(long)]
    tcp_skip_in_flight: bool,
    /// Link deleted files back where that is possible
    #[arg(long)]
    link_remap: bool,
    /// Descriptor that gets a zero byte once --lazy-pages is ready
    #[arg(long, value_name = "FD", default_value_t = -1, allow_negative_numbers = true)]
    status_fd: i32,
    /// Send the memory to this page server, or with --lazy-pages serve it there
    #[arg(long, value_name = "ADDRESS:PORT")]
    page_server: Option<String>,
}

impl Dump {
    pub fn ends_container(&self) -> bool {
        !self.leave_running && !self.pre_dump
    }

    fn parent(&self) -> Result<Option<String>> {
        let Some(parent) = given(&self.parent_path) else {
            return Ok(None);
        };
        ensure!(parent.is_relative(), "--parent-path must be relative");
        let path = self.options.images().join(parent);
        ensure!(
            path.is_dir(),
            "invalid --parent-path: {} is not a directory",
            path.display()
        );
        text(parent).map(Some)
    }

    fn status_file(&self) -> Result<Option<File>> {
        let number = self.status_fd;
        if number == -1 || !self.options.lazy_pages {
            return Ok(None);
        }
        let file = sys::descriptors::take_inherited(number).with_context(|| {
            format!("invalid --status-fd {number}: it is not open, or is below 3")
        })?;
        ensure!(
            rustix::fs::fcntl_getfl(&file)? & OFlags::ACCMODE != OFlags::RDONLY,
            "invalid --status-fd {number}: it is not writable"
        );
        rustix::io::fcntl_setfd(&file, FdFlags::CLOEXEC)?;
        Ok(Some(file.into()))
    }
}

fn page_server(given: &str) -> Result<Criu_page_server_info> {
    let (address, port) = given
        .rsplit_once(':')
        .and_then(|(address, port)| Some((address, port.parse::<u16>().ok()?)))
        .filter(|(address, port)| !address.is_empty() && *port != 0)
        .with_context(|| format!("invalid --page-server {given:?}: use ADDRESS:PORT"))?;
    Ok(Criu_page_server_info {
        address: Some(address.trim_matches(['[', ']']).into()),
        port: Some(port.into()),
        ..Criu_page_server_info::default()
    })
}

fn freezer(cgroup: &View) -> Option<&PathBuf> {
    match cgroup {
        View::Unified(own) => own.as_ref(),
        View::Split(all) => all
            .iter()
            .find(|it| it.name == "freezer")
            .map(|it| &it.path),
    }
}

/// If this fails, the container goes on as it was.
pub fn checkpoint(container: &Container, dump: &Dump) -> Result<()> {
    let init = match (container.running()?, container.status()?) {
        (Some(init), Status::Running | Status::Paused) => init,
        (_, status) => bail!("container cannot be checkpointed in {status} state"),
    };
    let plan = container.plan()?;
    ensure_keepable(&plan)?;
    let mut status_file = dump.status_file()?;
    let cgroup = container.cgroup()?.view();

    let mut request = dump.options.for_criu(&plan)?;
    request.ps = non_empty(&dump.page_server)
        .map(page_server)
        .transpose()?
        .into();
    let directories = dump.options.open_directories()?;
    directories.name_in(&mut request);
    request.pid = Some(init.pid);
    request.leave_running = Some(dump.leave_running);
    request.tcp_skip_in_flight = Some(dump.tcp_skip_in_flight);
    request.link_remap = Some(dump.link_remap);
    request.parent_img = dump.parent()?;
    request.track_mem = request.parent_img.as_ref().map(|_| true);
    request.freeze_cgroup = freezer(&cgroup).map(|path| text(path)).transpose()?;
    request.ext_mnt = mounts::for_dump(&plan.spec, &cgroup, &init)?;
    for (kind, name, key) in EXTERNAL_NAMESPACES {
        if let Namespace::Joined(_) = plan.spec.namespace(kind) {
            let inode = std::fs::metadata(format!("/proc/{}/ns/{name}", init.pid))?.ino();
            request.external.push(format!("{name}[{inode}]:{key}"));
        }
    }

    let task = match dump.pre_dump {
        true => Criu_req_type::PRE_DUMP,
        false => Criu_req_type::DUMP,
    };
    let criu = Criu::start([(); 3].map(|()| Stdio::null()), Vec::new())?;
    criu.call(task, request, dump.options.work(), |stage, _| {
        // Not earlier, or a failure could leave these to vouch for an older checkpoint's images.
        if stage.script() == "post-dump" {
            save_streams(container, dump.options.images())?;
            protections::save(&plan, container, dump.options.images(), init.pid)?;
        }
        if let Some(mut file) = status_file.take_if(|_| stage.script() == "status-ready") {
            file.write_all(&[0]).context("write to --status-fd")?;
        }
        Ok(())
    })
}

fn save_streams(container: &Container, images: &Path) -> Result<()> {
    let name = |pipe: Option<u64>| pipe.map_or(String::new(), |inode| format!("pipe:[{inode}]"));
    let path = images.join(DESCRIPTORS);
    files::replace(
        &path,
        &serde_json::to_vec(&container.state.pipes.map(name))?,
    )
    .with_context(|| format!("write {}", path.display()))
}
