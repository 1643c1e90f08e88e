//! The firewall's reports of packets that it refused.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use netlink_packet_core::NlasIterator;

use super::judge::Judge;
use crate::protect::network::Answer;
use crate::support::netlink::{Attributes, Messages, Socket};

const SUBSYSTEM: u16 = (libc::NFNL_SUBSYS_ULOG as u16) << 8;
/// Enough for an IPv6 header and the ports.
const COPIED: u32 = 64;

pub fn subscribe(socket: &Socket, group: u16) -> Result<()> {
    let mode = [
        &COPIED.to_be_bytes()[..],
        &[libc::NFULNL_COPY_PACKET as u8, 0],
    ]
    .concat();
    let config = Attributes::default()
        .bytes(
            libc::NFULA_CFG_CMD as u16,
            &[libc::NFULNL_CFG_CMD_BIND as u8],
        )
        .bytes(libc::NFULA_CFG_MODE as u16, &mode)
        .number(libc::NFULA_CFG_QTHRESH as u16, 1);
    let mut request = Messages::default();
    request.push(
        SUBSYSTEM | libc::NFULNL_MSG_CONFIG as u16,
        0,
        &config.for_netfilter(0, group),
    );
    socket
        .tell(&request)
        .context("subscribe to the firewall's log (the kernel must have nfnetlink_log)")
}

pub fn record(socket: &Socket, judge: &Judge) {
    // The only error is that reports were lost in a flood.
    let _ = socket.drain(|kind, payload| {
        if kind != SUBSYSTEM | libc::NFULNL_MSG_PACKET as u16 {
            return;
        }
        let mut attributes =
            NlasIterator::new(payload.get(4..).unwrap_or_default()).map_while(Result::ok);
        let packet = attributes.find(|attribute| attribute.kind() == libc::NFULA_PAYLOAD as u16);
        if let Some((what, answer)) = packet.and_then(|packet| explain(judge, packet.value())) {
            judge.record(what, answer);
        }
    });
}

fn explain(judge: &Judge, packet: &[u8]) -> Option<(String, Answer)> {
    let (address, protocol, transport) = destination(packet)?;
    let port = transport.get(2..4).and_then(|port| port.try_into().ok());
    let to = SocketAddr::new(address, port.map_or(0, u16::from_be_bytes));
    let what = match i32::from(protocol) {
        libc::IPPROTO_TCP => {
            // Stragglers of a connection that has ended are no attempt to connect.
            let opens = transport.get(13)? & 0x02 != 0;
            let answer = judge.connection(to);
            return (opens && !answer.allowed).then(|| (format!("{to}/tcp"), answer));
        }
        libc::IPPROTO_UDP => format!("{to}/udp"),
        libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => format!("{address}/icmp"),
        _ => address.to_string(),
    };
    let answer = judge.rules.address(address);
    if answer.allowed || judge.firewall.upstream_is_ours && answer.remedy.is_some() {
        return Some((
            what,
            Answer::refuse(
                "with network rules, a sandbox carries only TCP and DNS",
                None,
            ),
        ));
    }
    Some((what, answer))
}

/// The destination address, the protocol and what follows the IP header.
fn destination(packet: &[u8]) -> Option<(IpAddr, u8, &[u8])> {
    let first = packet.first()?;
    if first >> 4 == 4 {
        let address: [u8; 4] = packet.get(16..20)?.try_into().ok()?;
        return Some((
            address.into(),
            *packet.get(9)?,
            packet.get(usize::from(first & 0xf) * 4..)?,
        ));
    }
    let address: [u8; 16] = packet.get(24..40)?.try_into().ok()?;
    Some((address.into(), *packet.get(6)?, packet.get(40..)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_packet_is_read_within_its_bounds(packet in prop::collection::vec(any::<u8>(), 0..64)) {
            if let Some((_, _, transport)) = super::destination(&packet) {
                prop_assert!(packet.len() >= 20 && packet.ends_with(transport));
            }
        }
    }
}
