//! The part of nftables' netlink protocol that the firewall needs.

mod abi;
mod rule;

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};

use crate::support::netlink::{Attributes, Messages};

use abi::*;
pub use rule::{Family, Rule, octets};

const SUBSYSTEM: u16 = libc::NFNL_SUBSYS_NFTABLES as u16;

#[derive(Clone, Copy)]
pub enum Hook {
    Input = libc::NF_INET_LOCAL_IN as isize,
    Output = libc::NF_INET_LOCAL_OUT as isize,
    Postrouting = libc::NF_INET_POST_ROUTING as isize,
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
        let payload = with().for_netfilter(0, SUBSYSTEM);
        self.request.push(kind as u16, 0, &payload);
    }

    fn push(&mut self, kind: i32, flags: u16, attributes: Attributes) {
        let payload = attributes.for_netfilter(libc::NFPROTO_INET as u8, 0);
        self.request
            .push(SUBSYSTEM << 8 | kind as u16, flags, &payload);
    }

    fn in_table(&self, attribute: u16) -> Attributes {
        with().text(attribute, &self.table)
    }

    fn chain_named(&self, name: &str) -> Attributes {
        self.in_table(NFTA_CHAIN_TABLE).text(NFTA_CHAIN_NAME, name)
    }

    /// Adds the table that later calls fill. An owned one goes when the sending socket closes.
    pub fn table(&mut self, name: String, owned: bool) {
        self.table = name;
        let flags = if owned { NFT_TABLE_F_OWNER } else { 0 };
        let table = self
            .in_table(NFTA_TABLE_NAME)
            .number(NFTA_TABLE_FLAGS, flags);
        self.push(libc::NFT_MSG_NEWTABLE, NLM_F_CREATE | NLM_F_EXCL, table);
    }

    /// Deletes the table, provided that it has this chain.
    pub fn delete_table(&mut self, name: String, chain: &str) {
        self.table = name;
        self.push(libc::NFT_MSG_DELCHAIN, 0, self.chain_named(chain));
        self.push(libc::NFT_MSG_DELTABLE, 0, self.in_table(NFTA_TABLE_NAME));
    }

    /// Adds a chain that other chains go to.
    pub fn chain(&mut self, name: &str, rules: &[Rule]) {
        self.fill(name, self.chain_named(name), rules);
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
        let hook = with()
            .number(NFTA_HOOK_HOOKNUM, hook as u32)
            .number(NFTA_HOOK_PRIORITY, priority as u32);
        let chain = self
            .chain_named(name)
            .nested(NFTA_CHAIN_HOOK, &hook)
            .text(NFTA_CHAIN_TYPE, kind);
        self.fill(name, chain, rules);
    }

    fn fill(&mut self, name: &str, chain: Attributes, rules: &[Rule]) {
        self.push(libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, chain);
        for rule in rules {
            let rule = self
                .in_table(NFTA_RULE_TABLE)
                .text(NFTA_RULE_CHAIN, name)
                .nested(NFTA_RULE_EXPRESSIONS, &rule.0);
            self.push(libc::NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND, rule);
        }
    }

    fn set(&mut self, name: &str, family: Family, flags: i32) -> Attributes {
        self.sets += 1;
        let (key_type, key_length) = match family {
            Family::V4 => (TYPE_IPADDR, 4),
            Family::V6 => (TYPE_IP6ADDR, 16),
        };
        self.in_table(NFTA_SET_TABLE)
            .text(NFTA_SET_NAME, &family.set(name))
            .number(NFTA_SET_FLAGS, flags as u32)
            .number(NFTA_SET_KEY_TYPE, key_type)
            .number(NFTA_SET_KEY_LEN, key_length)
            .number(NFTA_SET_ID, self.sets)
    }

    /// Adds a set of addresses that rules fill.
    pub fn growing_set(&mut self, name: &str, family: Family, size: u32, lifetime: Duration) {
        let set = self
            .set(name, family, libc::NFT_SET_TIMEOUT | libc::NFT_SET_EVAL)
            .nested(NFTA_SET_DESC, &with().number(NFTA_SET_DESC_SIZE, size))
            .bytes(
                NFTA_SET_TIMEOUT,
                &(lifetime.as_millis() as u64).to_be_bytes(),
            );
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
            let mut elements = with();
            for net in nets {
                elements = elements.nested(NFTA_LIST_ELEM, &element(net.network()));
                if let Some(end) = successor(net.broadcast()) {
                    let flags = libc::NFT_SET_ELEM_INTERVAL_END as u32;
                    let end = element(end).number(NFTA_SET_ELEM_FLAGS, flags);
                    elements = elements.nested(NFTA_LIST_ELEM, &end);
                }
            }
            let list = self
                .in_table(NFTA_SET_ELEM_LIST_TABLE)
                .text(NFTA_SET_ELEM_LIST_SET, &family.set(name))
                .nested(NFTA_SET_ELEM_LIST_ELEMENTS, &elements);
            self.push(libc::NFT_MSG_NEWSETELEM, NLM_F_CREATE, list);
        }
        true
    }
}

fn with() -> Attributes {
    Attributes::default()
}

fn data(value: &[u8]) -> Attributes {
    with().bytes(NFTA_DATA_VALUE, value)
}

fn element(address: IpAddr) -> Attributes {
    with().nested(NFTA_SET_ELEM_KEY, &data(&octets(address)))
}

fn successor(address: IpAddr) -> Option<IpAddr> {
    Some(match address {
        IpAddr::V4(address) => address.to_bits().checked_add(1)?.to_be_bytes().into(),
        IpAddr::V6(address) => address.to_bits().checked_add(1)?.to_be_bytes().into(),
    })
}
