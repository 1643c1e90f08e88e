//! One rule: conditions, then actions. Every expression works on the first register.

use std::net::IpAddr;

use ipnet::IpNet;

use super::abi::*;
use super::{data, with};
use crate::support::netlink::Attributes;

const REGISTER: u32 = libc::NFT_REG_1 as u32;
const LOOPBACK_INDEX: u32 = 1;
const NETWORK_HEADER: u32 = libc::NFT_PAYLOAD_NETWORK_HEADER as u32;
const TRANSPORT_HEADER: u32 = libc::NFT_PAYLOAD_TRANSPORT_HEADER as u32;
const UDP_HEADER: u32 = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() {
            Self::V4
        } else {
            Self::V6
        }
    }

    /// Sets come in pairs, one for each family.
    pub(super) fn set(self, name: &str) -> String {
        format!("{name}{}", if self == Self::V4 { 4 } else { 6 })
    }

    /// The offset of the source address, which the destination follows, and the length of each.
    fn layout(self) -> (u32, u32) {
        match self {
            Self::V4 => (12, 4),
            Self::V6 => (8, 16),
        }
    }
}

pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

#[derive(Clone, Default)]
pub struct Rule(pub(super) Attributes);

/// Building blocks.
impl Rule {
    fn then(self, name: &str, attributes: Attributes) -> Self {
        let named = with().text(NFTA_EXPR_NAME, name);
        let expression = named.nested(NFTA_EXPR_DATA, &attributes);
        Self(self.0.nested(NFTA_LIST_ELEM, &expression))
    }

    fn load_meta(self, key: i32) -> Self {
        let target = with().number(NFTA_META_DREG, REGISTER);
        self.then("meta", target.number(NFTA_META_KEY, key as u32))
    }

    fn load_conntrack(self, key: i32) -> Self {
        let target = with().number(NFTA_CT_DREG, REGISTER);
        self.then("ct", target.number(NFTA_CT_KEY, key as u32))
    }

    fn load_packet(self, header: u32, offset: u32, length: u32) -> Self {
        let field = with()
            .number(NFTA_PAYLOAD_DREG, REGISTER)
            .number(NFTA_PAYLOAD_BASE, header)
            .number(NFTA_PAYLOAD_OFFSET, offset);
        self.then("payload", field.number(NFTA_PAYLOAD_LEN, length))
    }

    fn load_value(self, value: &[u8]) -> Self {
        self.immediate(REGISTER, &data(value))
    }

    fn immediate(self, register: u32, value: &Attributes) -> Self {
        let target = with().number(NFTA_IMMEDIATE_DREG, register);
        self.then("immediate", target.nested(NFTA_IMMEDIATE_DATA, value))
    }

    fn load_destination(self, family: Family) -> Self {
        let (source, length) = family.layout();
        self.family(family)
            .load_packet(NETWORK_HEADER, source + length, length)
    }

    fn masked(self, mask: &[u8]) -> Self {
        let operands = with()
            .number(NFTA_BITWISE_SREG, REGISTER)
            .number(NFTA_BITWISE_DREG, REGISTER)
            .number(NFTA_BITWISE_LEN, mask.len() as u32)
            .nested(NFTA_BITWISE_MASK, &data(mask))
            .nested(NFTA_BITWISE_XOR, &data(&vec![0; mask.len()]));
        self.then("bitwise", operands)
    }

    fn compare(self, operator: i32, value: &[u8]) -> Self {
        let operands = with()
            .number(NFTA_CMP_SREG, REGISTER)
            .number(NFTA_CMP_OP, operator as u32);
        self.then("cmp", operands.nested(NFTA_CMP_DATA, &data(value)))
    }

    fn equals(self, value: &[u8]) -> Self {
        self.compare(libc::NFT_CMP_EQ, value)
    }

    fn verdict(self, verdict: Attributes) -> Self {
        let verdict = with().nested(NFTA_DATA_VERDICT, &verdict);
        self.immediate(libc::NFT_REG_VERDICT as u32, &verdict)
    }
}

/// Conditions.
impl Rule {
    pub fn family(self, family: Family) -> Self {
        let number = match family {
            Family::V4 => libc::NFPROTO_IPV4,
            Family::V6 => libc::NFPROTO_IPV6,
        };
        self.load_meta(libc::NFT_META_NFPROTO)
            .equals(&[number as u8])
    }

    pub fn protocol(self, protocol: i32) -> Self {
        self.load_meta(libc::NFT_META_L4PROTO)
            .equals(&[protocol as u8])
    }

    pub fn arrives_on_loopback(self) -> Self {
        self.load_meta(libc::NFT_META_IIF)
            .equals(&LOOPBACK_INDEX.to_ne_bytes())
    }

    pub fn leaves_by_loopback(self) -> Self {
        self.load_meta(libc::NFT_META_OIF)
            .equals(&LOOPBACK_INDEX.to_ne_bytes())
    }

    pub fn marked(self, mark: u32) -> Self {
        self.load_meta(libc::NFT_META_MARK)
            .equals(&mark.to_ne_bytes())
    }

    pub fn source(self, address: IpAddr) -> Self {
        let family = Family::of(address);
        let (source, length) = family.layout();
        self.family(family)
            .load_packet(NETWORK_HEADER, source, length)
            .equals(&octets(address))
    }

    /// The source address is none of this namespace's.
    pub fn foreign_source(self) -> Self {
        let lookup = with()
            .number(NFTA_FIB_DREG, REGISTER)
            .number(NFTA_FIB_RESULT, NFT_FIB_RESULT_ADDRTYPE)
            .number(NFTA_FIB_FLAGS, NFTA_FIB_F_SADDR);
        self.then("fib", lookup)
            .compare(libc::NFT_CMP_NEQ, &u32::from(libc::RTN_LOCAL).to_ne_bytes())
    }

    pub fn destination(self, net: impl Into<IpNet>) -> Self {
        let net = net.into();
        self.load_destination(Family::of(net.addr()))
            .masked(&octets(net.netmask()))
            .equals(&octets(net.network()))
    }

    pub fn destination_in(self, set: &str, family: Family) -> Self {
        let set = with().text(NFTA_LOOKUP_SET, &family.set(set));
        self.load_destination(family)
            .then("lookup", set.number(NFTA_LOOKUP_SREG, REGISTER))
    }

    pub fn source_port(self, protocol: i32, port: u16) -> Self {
        self.protocol(protocol)
            .load_packet(TRANSPORT_HEADER, 0, 2)
            .equals(&port.to_be_bytes())
    }

    pub fn port(self, protocol: i32, port: u16) -> Self {
        self.protocol(protocol)
            .load_packet(TRANSPORT_HEADER, 2, 2)
            .equals(&port.to_be_bytes())
    }

    /// The UDP payload holds these bytes, at most 16, at this offset.
    pub fn carries(self, offset: usize, bytes: &[u8]) -> Self {
        self.load_packet(
            TRANSPORT_HEADER,
            UDP_HEADER + offset as u32,
            bytes.len() as u32,
        )
        .equals(bytes)
    }

    /// Multicast listener and neighbour discovery, which the kernel sends and no socket can.
    pub fn ipv6_upkeep(self) -> Self {
        self.family(Family::V6)
            .protocol(libc::IPPROTO_ICMPV6)
            .load_packet(TRANSPORT_HEADER, 0, 1)
            .compare(libc::NFT_CMP_GTE, &[130])
            .compare(libc::NFT_CMP_LTE, &[143])
    }

    /// The packet answers a connection that the other side opened, or it does not.
    pub fn replying(self, reply: bool) -> Self {
        self.load_conntrack(libc::NFT_CT_DIRECTION)
            .equals(&[reply.into()])
    }

    pub fn not_redirected(self) -> Self {
        self.load_conntrack(libc::NFT_CT_STATUS)
            .masked(&IPS_DST_NAT.to_ne_bytes())
            .equals(&[0; 4])
    }

    /// The socket was made in the cgroup with this id, which lies at this depth, or beneath it.
    pub fn in_cgroup(self, level: u32, id: u64) -> Self {
        let cgroup = with()
            .number(NFTA_SOCKET_KEY, NFT_SOCKET_CGROUPV2)
            .number(NFTA_SOCKET_DREG, REGISTER)
            .number(NFTA_SOCKET_LEVEL, level);
        self.then("socket", cgroup).equals(&id.to_ne_bytes())
    }

    pub fn at_most(self, each_second: u32) -> Self {
        let rate = with()
            .bytes(NFTA_LIMIT_RATE, &u64::from(each_second).to_be_bytes())
            .bytes(NFTA_LIMIT_UNIT, &1u64.to_be_bytes());
        self.then("limit", rate.number(NFTA_LIMIT_BURST, each_second))
    }
}

/// Actions.
impl Rule {
    /// Ends this chain. Later chains still see the packet.
    pub fn accept(self) -> Self {
        self.verdict(with().number(NFTA_VERDICT_CODE, libc::NF_ACCEPT as u32))
    }

    pub fn discard(self) -> Self {
        self.verdict(with().number(NFTA_VERDICT_CODE, libc::NF_DROP as u32))
    }

    pub fn go_to(self, chain: &str) -> Self {
        let go_to = with().number(NFTA_VERDICT_CODE, libc::NFT_GOTO as u32);
        self.verdict(go_to.text(NFTA_VERDICT_CHAIN, chain))
    }

    /// Drops the packet and tells the sender, so that nothing waits for a time-out.
    pub fn reject(self) -> [Self; 2] {
        let reset = with().number(NFTA_REJECT_TYPE, libc::NFT_REJECT_TCP_RST as u32);
        let unreachable = with()
            .number(NFTA_REJECT_TYPE, libc::NFT_REJECT_ICMPX_UNREACH as u32)
            .bytes(
                NFTA_REJECT_ICMP_CODE,
                &[libc::NFT_REJECT_ICMPX_PORT_UNREACH as u8],
            );
        [
            self.clone()
                .protocol(libc::IPPROTO_TCP)
                .then("reject", reset),
            self.then("reject", unreachable),
        ]
    }

    pub fn set_mark(self, mark: u32) -> Self {
        let target = with()
            .number(NFTA_META_KEY, libc::NFT_META_MARK as u32)
            .number(NFTA_META_SREG, REGISTER);
        self.load_value(&mark.to_ne_bytes()).then("meta", target)
    }

    /// Tracks the flow apart from others with the same addresses and ports.
    pub fn set_zone(self, zone: u16) -> Self {
        let target = with()
            .number(NFTA_CT_KEY, libc::NFT_CT_ZONE as u32)
            .bytes(NFTA_CT_DIRECTION, &[IP_CT_DIR_ORIGINAL])
            .number(NFTA_CT_SREG, REGISTER);
        self.load_value(&zone.to_ne_bytes()).then("ct", target)
    }

    /// Sends the flow to this port on loopback.
    pub fn redirect(self, port: u16) -> Self {
        self.load_value(&port.to_be_bytes())
            .then("redir", with().number(NFTA_REDIR_REG_PROTO_MIN, REGISTER))
    }

    /// Copies the packet to the netlink socket that is bound to the group.
    pub fn report(self, group: u16) -> Self {
        self.then("log", with().bytes(NFTA_LOG_GROUP, &group.to_be_bytes()))
    }

    /// If the UDP payload is exactly one address of the family, adds it to the set.
    pub fn remember_payload(self, set: &str, family: Family) -> Self {
        let (_, length) = family.layout();
        let update = with()
            .text(NFTA_DYNSET_SET_NAME, &family.set(set))
            .number(NFTA_DYNSET_OP, libc::NFT_DYNSET_OP_UPDATE as u32);
        self.load_packet(TRANSPORT_HEADER, 4, 2)
            .equals(&((UDP_HEADER + length) as u16).to_be_bytes())
            .load_packet(TRANSPORT_HEADER, UDP_HEADER, length)
            .then("dynset", update.number(NFTA_DYNSET_SREG_KEY, REGISTER))
    }
}
