//! Routing tables: which addresses are the host's, and a way out of an empty namespace.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP, Parseable};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage};
use netlink_packet_route::link::{LinkFlags, LinkMessage};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteType, RouteVia,
};

use crate::support::netlink::{Messages, Socket, append};

const LOOPBACK_INDEX: u32 = 1;

/// The addresses of a namespace that no engine connects: the dummy address of RFC 7600, and a
/// unique local one. Without them, resolver libraries take the family to be unusable.
pub const STAND_INS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 8)),
    IpAddr::V6(Ipv6Addr::new(0xfd63, 0x6f6e, 0x7374, 0, 0, 0, 0, 8)),
];

fn request(kind: u16, flags: u16, message: &impl netlink_packet_core::Emitable) -> Messages {
    let (mut request, mut payload) = (Messages::default(), Vec::new());
    append(&mut payload, message);
    request.push(kind, flags, &payload);
    request
}

/// Routes everything to loopback, so that packets get as far as the firewall.
pub fn route_to_loopback() -> io::Result<()> {
    let socket = Socket::route()?;
    let mut link = LinkMessage::default();
    link.header.index = LOOPBACK_INDEX;
    link.header.flags = LinkFlags::Up;
    link.header.change_mask = LinkFlags::Up;
    socket.tell(&request(libc::RTM_NEWLINK, 0, &link))?;
    let [v4, v6] = STAND_INS;
    add_default(&socket, v4, AddressFamily::Inet, 32, RouteType::Unicast)?;
    // The kernel turns any other IPv6 route through loopback into a refusal.
    match add_default(&socket, v6, AddressFamily::Inet6, 128, RouteType::Local) {
        Err(off) if matches!(off.raw_os_error(), Some(libc::EOPNOTSUPP | libc::EACCES)) => Ok(()),
        other => other,
    }
}

fn add_default(
    socket: &Socket,
    own: IpAddr,
    family: AddressFamily,
    bits: u8,
    kind: RouteType,
) -> io::Result<()> {
    let mut address = AddressMessage::default();
    address.header.family = family;
    address.header.prefix_len = bits;
    address.header.flags = AddressHeaderFlags::Nodad;
    address.header.index = LOOPBACK_INDEX;
    address.attributes.push(AddressAttribute::Local(own));
    socket.tell(&request(libc::RTM_NEWADDR, NLM_F_CREATE, &address))?;

    let mut route = RouteMessage::default();
    route.header.address_family = family;
    route.header.table = RouteHeader::RT_TABLE_MAIN;
    route.header.protocol = RouteProtocol::Static;
    route.header.kind = kind;
    route.attributes.push(RouteAttribute::Oif(LOOPBACK_INDEX));
    socket.tell(&request(libc::RTM_NEWROUTE, NLM_F_CREATE, &route))
}

/// Adds the local addresses and the gateways of the socket's namespace.
pub fn own_and_gateways(socket: &Socket, found: &mut HashSet<IpAddr>) -> io::Result<()> {
    let dump = request(libc::RTM_GETROUTE, NLM_F_DUMP, &RouteMessage::default());
    socket.ask(&dump, |kind, payload| {
        if kind == libc::RTM_NEWROUTE
            && let Ok(route) = RouteMessage::parse(payload)
        {
            collect(
                &route.attributes,
                route.header.kind == RouteType::Local,
                found,
            );
        }
    })
}

fn collect(attributes: &[RouteAttribute], local: bool, found: &mut HashSet<IpAddr>) {
    let ip = |address: &RouteAddress| match *address {
        RouteAddress::Inet(address) => Some(IpAddr::from(address)),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    };
    for attribute in attributes {
        match attribute {
            RouteAttribute::Destination(address) if local => found.extend(ip(address)),
            RouteAttribute::Gateway(address) => found.extend(ip(address)),
            RouteAttribute::Via(RouteVia::Inet6(address)) => found.extend([IpAddr::from(*address)]),
            RouteAttribute::MultiPath(hops) => {
                hops.iter()
                    .for_each(|hop| collect(&hop.attributes, false, found));
            }
            _ => {}
        }
    }
}
