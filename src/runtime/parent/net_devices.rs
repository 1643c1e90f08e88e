//! Moves the network interfaces in `linux.netDevices` into the container.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use libcontainer::network::address::AddressClient;
use libcontainer::network::link::LinkClient;
use libcontainer::network::network_device::{
    dev_change_net_namespace, resolve_device_name, setup_addresses_in_network_namespace,
};
use libcontainer::network::wrapper::create_network_client;
use nix::sched::CloneFlags;
use oci_spec::runtime::LinuxNetDevice;

use crate::spec::Config;
use crate::support::process::Running;
use crate::support::thread;

pub fn hand_over(config: &Config, init: &Running) -> Result<()> {
    config
        .linux
        .net_devices()
        .iter()
        .flatten()
        .try_for_each(|(name, device)| {
            hand_over_one(name, device, init)
                .with_context(|| format!("move the network device {name}"))
        })
}

fn hand_over_one(name: &str, device: &LinuxNetDevice, init: &Running) -> Result<()> {
    let namespace = File::open(format!("/proc/{}/ns/net", init.pid))?;
    let interfaces = || {
        thread::within(
            init.pidfd.as_fd(),
            CloneFlags::CLONE_NEWNET,
            interface_indices,
        )
    };
    let before = interfaces()?;
    // The kernel drops an interface's addresses when it changes namespace.
    let addresses = dev_change_net_namespace(name, namespace.as_raw_fd(), device)?;
    // It may also change its index, and it chooses the name if that is a template such as `eth%d`.
    let index = interfaces()?
        .into_iter()
        .find(|index| !before.contains(index));
    let index = index.context("it did not arrive in the container")?;
    let name = resolve_device_name(device, name);
    thread::within(init.pidfd.as_fd(), CloneFlags::CLONE_NEWNET, || {
        let mut links = LinkClient::new(create_network_client())?;
        setup_addresses_in_network_namespace(
            &addresses,
            index,
            name,
            &mut AddressClient::new(create_network_client())?,
        )?;
        Ok(links.set_up(index)?)
    })
}

fn interface_indices() -> Result<Vec<u32>> {
    let interfaces = nix::net::if_::if_nameindex()?;
    Ok(interfaces.iter().map(|it| it.index()).collect())
}
