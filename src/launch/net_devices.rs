//! Moves the network interfaces in `linux.netDevices` into the container.

use std::fs::File;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use libcontainer::network::address::AddressClient;
use libcontainer::network::link::LinkClient;
use libcontainer::network::network_device::{
    dev_change_net_namespace, resolve_device_name, setup_addresses_in_network_namespace,
};
use libcontainer::network::wrapper::create_network_client;
use nix::sched::CloneFlags;
use oci_spec::runtime::LinuxNetDevice;

use super::assist::within;
use crate::spec::Config;
use crate::state::Running;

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
    // The kernel drops an interface's addresses when it changes namespace.
    let addresses = dev_change_net_namespace(name, namespace.as_raw_fd(), device)?;
    let name = resolve_device_name(device, name);
    within(init, CloneFlags::CLONE_NEWNET, || {
        let mut links = LinkClient::new(create_network_client())?;
        let index = links.get_by_name(name)?.header.index;
        setup_addresses_in_network_namespace(
            &addresses,
            index,
            name,
            &mut AddressClient::new(create_network_client())?,
        )?;
        Ok(links.set_up(index)?)
    })?
}
