//! DNS messages: the container's query, the one that goes upstream in its place, and the reply.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, ensure};
use rustix::rand::{GetRandomFlags, getrandom};
use simple_dns::rdata::{OPT, OPTCode, RData};
use simple_dns::{CLASS, Name, OPCODE, Packet, PacketFlag, QTYPE, Question, RCODE, TYPE};

use crate::plan::network::entry;

pub const DNS_PORT: u16 = 53;
pub const DOCKER_RESOLVER: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 11));

/// A secret by which the firewall knows a query that Docker's resolver forwards for the helper.
pub type Pass = [u8; 16];
/// A query is padded so that one rule finds the pass. Rules in Linux 6.12 reach no further than
/// this, so after a very long name the pass comes later, and the query has to go over TCP.
pub const PASS_OFFSET: usize = 247;
/// An EDNS option for local use, which resolvers ignore.
const PASS_OPTION: u16 = 65_001;
pub const MAX_DATAGRAM: u16 = 4096;

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom(&mut bytes[..], GetRandomFlags::empty()).context("get random bytes")?;
    Ok(bytes)
}

/// A standard query with one question.
pub struct Query {
    id: u16,
    question: Question<'static>,
    /// The largest reply that the client takes over UDP, if it speaks EDNS.
    datagram_limit: Option<u16>,
}

impl Query {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let packet = Packet::parse(message).ok()?;
        let [question] = &packet.questions[..] else {
            return None;
        };
        let standard =
            !packet.has_flags(PacketFlag::RESPONSE) && packet.opcode() == OPCODE::StandardQuery;
        standard.then(|| Self {
            id: packet.id(),
            question: question.clone().into_owned(),
            datagram_limit: packet.opt().map(|opt| opt.udp_packet_size),
        })
    }

    /// The name asked for, if it can be a host's.
    pub fn name(&self) -> Option<String> {
        host_name(&self.question.qname)
    }

    pub fn is_reverse(&self) -> bool {
        self.question.qtype == TYPE::PTR.into()
    }

    /// Service records are withheld: they would make a browser encrypt the name in its TLS hello.
    pub fn may_be_forwarded(&self) -> bool {
        matches!(self.question.qtype, QTYPE::TYPE(kind) if kind != TYPE::HTTPS && kind != TYPE::SVCB)
    }

    /// A new query for the same name and type, so that nothing else of the container's leaves.
    pub fn upstream(&self, id: u16, pass: Option<&Pass>) -> Result<Vec<u8>> {
        let name = self.name().context("not a host name")?;
        let mut packet = Packet::new_query(id);
        packet.set_flags(PacketFlag::RECURSION_DESIRED);
        let question = Question::new(
            Name::new_unchecked(&name),
            self.question.qtype,
            CLASS::IN.into(),
            false,
        );
        packet.questions.push(question);
        let Some(pass) = pass else {
            *packet.opt_mut() = Some(edns(1232));
            return Ok(packet.build_bytes_vec()?);
        };
        *packet.opt_mut() = Some(edns(MAX_DATAGRAM));
        let option_header = 4;
        let mut data =
            vec![0; PASS_OFFSET.saturating_sub(packet.build_bytes_vec()?.len() + option_header)];
        data.extend(pass);
        let option = OPTCode {
            code: PASS_OPTION,
            data: data.into(),
        };
        packet
            .opt_mut()
            .iter_mut()
            .for_each(|opt| opt.opt_codes.push(option.clone()));
        Ok(packet.build_bytes_vec()?)
    }

    /// Reads what a resolver answered to `upstream`.
    pub fn response<'a>(&self, id: u16, message: &'a [u8]) -> Result<Response<'a>> {
        let packet = Packet::parse(message)?;
        let same =
            |q: &Question| q.qtype == self.question.qtype && host_name(&q.qname) == self.name();
        ensure!(
            packet.id() == id
                && packet.has_flags(PacketFlag::RESPONSE)
                && packet.questions.iter().all(same),
            "the answer is to another query"
        );
        Ok(Response(packet))
    }

    pub fn reply_with_code(&self, code: RCODE) -> Vec<u8> {
        self.reply(code).build_bytes_vec().unwrap_or_default()
    }

    pub fn reply_with(&self, response: Response, over_udp: bool) -> Vec<u8> {
        let mut reply = self.reply(response.0.rcode());
        reply.answers = response.0.answers;
        reply.name_servers = response.0.name_servers;
        let limit = self.datagram_limit.unwrap_or(0).clamp(512, MAX_DATAGRAM);
        let limit = usize::from(if over_udp { limit } else { u16::MAX });
        match reply.build_bytes_vec_compressed() {
            Ok(message) if message.len() <= limit => message,
            Ok(_) => {
                let mut truncated = self.reply(RCODE::NoError);
                truncated.set_flags(PacketFlag::TRUNCATION);
                truncated.build_bytes_vec().unwrap_or_default()
            }
            Err(_) => self.reply_with_code(RCODE::ServerFailure),
        }
    }

    fn reply<'a>(&self, code: RCODE) -> Packet<'a> {
        let mut reply = Packet::new_reply(self.id);
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        *reply.rcode_mut() = code;
        reply.questions.push(self.question.clone());
        *reply.opt_mut() = self.datagram_limit.map(|_| edns(MAX_DATAGRAM));
        reply
    }
}

pub struct Response<'a>(Packet<'a>);

impl Response<'_> {
    pub fn is_truncated(&self) -> bool {
        self.0.has_flags(PacketFlag::TRUNCATION)
    }

    /// Whether it settles the question, so that no other resolver need be asked.
    pub fn is_final(&self) -> bool {
        matches!(self.0.rcode(), RCODE::NoError | RCODE::NameError)
    }

    /// The names that the one asked for is an alias of.
    pub fn aliases(&self) -> impl Iterator<Item = String> {
        self.0
            .answers
            .iter()
            .filter_map(|record| match &record.rdata {
                RData::CNAME(target) => host_name(&target.0),
                _ => None,
            })
    }

    /// Shows each address to `keep`, and leaves out those that it declines.
    pub fn retain_addresses(&mut self, mut keep: impl FnMut(IpAddr) -> bool) {
        self.0.answers.retain(|record| match &record.rdata {
            RData::A(a) => keep(a.address.to_be_bytes().into()),
            RData::AAAA(aaaa) => keep(IpAddr::from(aaaa.address.to_be_bytes()).to_canonical()),
            _ => true,
        });
    }
}

fn edns<'a>(udp_packet_size: u16) -> OPT<'a> {
    OPT {
        opt_codes: Vec::new(),
        udp_packet_size,
        version: 0,
    }
}

fn host_name(name: &Name) -> Option<String> {
    // On the wire a label may hold a dot, and would then be another name than it seems.
    let labels = name.as_bytes().map(|label| {
        str::from_utf8(label)
            .ok()
            .filter(|text| !text.contains('.'))
    });
    entry::name(&labels.collect::<Option<Vec<_>>>()?.join(".")).ok()
}
