//! The part of nftables' netlink protocol that the firewall needs.
//!
//! Attribute numbers are those of `linux/netfilter/nf_tables.h`.

mod rule;

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};

use crate::support::netlink::{Attributes, Messages};

pub use rule::{Family, Rule, octets};

const SUBSYSTEM: u16 = libc::NFNL_SUBSYS_NFTABLES as u16;
const TABLE_OWNED: u32 = 2;

#[derive(Clone, Copy)]
pub enum Hook {
    Input = 1,
    Output = 3,
    Postrouting = 4,
}

/// Changes to tables of the `inet` family, which take effect together or not at all.
pub struct Batch {
    request: Messages,
    table: String,
    sets: u32,
}

impl Batch {
    pub fn begin() -> Self {
        let mut batch = Self {
            request: Messages::default(),
            table: String::new(),
            sets: 0,
        };
        batch.boundary(libc::NFNL_MSG_BATCH_BEGIN);
        batch
    }

    pub fn end(mut self) -> Messages {
        self.boundary(libc::NFNL_MSG_BATCH_END);
        self.request
    }

    fn boundary(&mut self, kind: i32) {
        let payload = Attributes::default().for_netfilter(0, SUBSYSTEM);
        self.request.push(kind as u16, 0, &payload);
    }

    fn push(&mut self, kind: i32, flags: u16, attributes: Attributes) {
        let payload = attributes.for_netfilter(libc::NFPROTO_INET as u8, 0);
        self.request
            .push(SUBSYSTEM << 8 | kind as u16, flags, &payload);
    }

    fn in_table(&self) -> Attributes {
        Attributes::default().text(1, &self.table)
    }

    /// Adds the table that later calls fill. An owned one goes when the sending socket closes.
    pub fn table(&mut self, name: String, owned: bool) {
        self.table = name;
        let table = self
            .in_table()
            .number(2, if owned { TABLE_OWNED } else { 0 });
        self.push(libc::NFT_MSG_NEWTABLE, NLM_F_CREATE | NLM_F_EXCL, table);
    }

    /// Deletes the table, provided that it has this chain.
    pub fn delete_table(&mut self, name: String, chain: &str) {
        self.table = name;
        self.push(libc::NFT_MSG_DELCHAIN, 0, self.in_table().text(3, chain));
        self.push(libc::NFT_MSG_DELTABLE, 0, self.in_table());
    }

    /// Adds a chain that other chains go to.
    pub fn chain(&mut self, name: &str, rules: &[Rule]) {
        self.fill(name, self.in_table().text(3, name), rules);
    }

    /// Adds a chain of type `filter` or `nat` that sees packets and accepts what no rule decides.
    pub fn hooked_chain(
        &mut self,
        name: &str,
        kind: &str,
        hook: Hook,
        priority: i32,
        rules: &[Rule],
    ) {
        let hook = Attributes::default()
            .number(1, hook as u32)
            .number(2, priority as u32);
        let chain = self.in_table().text(3, name).nested(4, &hook).text(7, kind);
        self.fill(name, chain, rules);
    }

    fn fill(&mut self, name: &str, chain: Attributes, rules: &[Rule]) {
        self.push(libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, chain);
        for rule in rules {
            let rule = self.in_table().text(2, name).nested(4, &rule.0);
            self.push(libc::NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, rule);
        }
    }

    fn set(&mut self, name: &str, family: Family, flags: i32) -> Attributes {
        self.sets += 1;
        let (key_type, key_length) = match family {
            Family::V4 => (7, 4),
            Family::V6 => (8, 16),
        };
        self.in_table()
            .text(2, &family.set(name))
            .number(3, flags as u32)
            .number(4, key_type)
            .number(5, key_length)
            .number(10, self.sets)
    }

    /// Adds a set of addresses that rules fill.
    pub fn growing_set(&mut self, name: &str, family: Family, size: u32, lifetime: Duration) {
        let set = self
            .set(name, family, libc::NFT_SET_TIMEOUT | libc::NFT_SET_EVAL)
            .nested(9, &Attributes::default().number(1, size))
            .bytes(11, &(lifetime.as_millis() as u64).to_be_bytes());
        self.push(libc::NFT_MSG_NEWSET, NLM_F_CREATE, set);
    }

    /// Adds a set of the ranges in this family, and says whether there are any.
    pub fn range_set(&mut self, name: &str, family: Family, nets: &[IpNet]) -> bool {
        let nets = nets.iter().filter(|net| Family::of(net.addr()) == family);
        let nets = IpNet::aggregate(&nets.copied().collect());
        if nets.is_empty() {
            return false;
        }
        let set = self.set(name, family, libc::NFT_SET_INTERVAL);
        self.push(libc::NFT_MSG_NEWSET, NLM_F_CREATE, set);
        // An error quotes the message, and has to fit one datagram.
        for nets in nets.chunks(250) {
            let mut elements = Attributes::default();
            for net in nets {
                elements = elements.nested(1, &element(net.network()));
                if let Some(end) = successor(net.broadcast()) {
                    elements = elements.nested(
                        1,
                        &element(end).number(3, libc::NFT_SET_ELEM_INTERVAL_END as u32),
                    );
                }
            }
            let list = self
                .in_table()
                .text(2, &family.set(name))
                .nested(3, &elements);
            self.push(libc::NFT_MSG_NEWSETELEM, NLM_F_CREATE, list);
        }
        true
    }
}

fn element(address: IpAddr) -> Attributes {
    Attributes::default().nested(1, &Attributes::default().bytes(1, &octets(address)))
}

fn successor(address: IpAddr) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(address) => address.to_bits().checked_add(1)?.to_be_bytes().into(),
        IpAddr::V6(address) => address.to_bits().checked_add(1)?.to_be_bytes().into(),
    })
}
