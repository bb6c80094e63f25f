//! The sandbox's resolver. A query is never passed on as it came: its one question is judged, asked
//! anew, and answered with only what the sandbox may reach.

mod message;
mod upstream;

use std::net::Ipv4Addr;
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, Metadata, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::A;
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};
use tokio::net::TcpStream;

pub use self::message::PORT;
use self::message::{LONGEST_TTL, address_record, receive, send};
use crate::policy::Port;
use crate::rule::is_host_name;
use crate::{Egress, Protocol, address};

/// Stands for the host's loopback.
const HOST_NAME: &str = "host.arenite.internal";

/// Between the queries of one connection.
const IDLE: Duration = Duration::from_secs(10);

/// How long the machine's own name servers have, for a name that its proxy could look up instead.
const BEFORE_STAND_IN: Duration = Duration::from_secs(2);

#[derive(PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
}

/// Answers the queries on a connection, until it ends or falls silent.
pub async fn serve(egress: &Egress, mut stream: TcpStream) {
    while let Ok(Ok(query)) = tokio::time::timeout(IDLE, receive(&mut stream)).await {
        let Some(answer) = answer(egress, &query, Transport::Tcp).await else { return };
        if send(&mut stream, &answer).await.is_err() {
            return;
        }
    }
}

/// `None` if the bytes are not a query.
pub async fn answer(egress: &Egress, bytes: &[u8], transport: Transport) -> Option<Vec<u8>> {
    // Names can point at each other, so a long message could unpack to far more. No query is long.
    let query = Message::from_vec(bytes.get(..bytes.len().min(1500))?).ok()?;
    if query.metadata.message_type != MessageType::Query {
        return None;
    }
    let found = match query.queries.as_slice() {
        [question] if query.metadata.op_code == OpCode::Query && question.query_class == DNSClass::IN => {
            resolve(egress, question).await
        }
        _ => Err(ResponseCode::NotImp),
    };
    let mut response = Message::response(query.metadata.id, OpCode::Query);
    response.metadata = Metadata::response_from_request(&query.metadata);
    response.metadata.recursion_available = true;
    response.metadata.response_code = found.as_ref().err().copied().unwrap_or(ResponseCode::NoError);
    response.add_queries(query.queries.first().cloned()).add_answers(found.unwrap_or_default());
    let whole = response.to_vec().ok()?;
    if transport == Transport::Udp && whole.len() > query.max_payload().into() {
        return response.truncate().to_vec().ok();
    }
    Some(whole)
}

/// A dot or any other odd byte within a label comes out escaped, and so fits no rule.
fn text(name: &Name) -> String {
    let text = name.to_ascii().to_ascii_lowercase();
    text.strip_suffix('.').unwrap_or(&text).into()
}

/// Looks `name` up as the sandbox would, so that its addresses become known.
pub async fn learn(egress: &Egress, name: &str) {
    if let Ok(name) = Name::from_ascii(format!("{name}.")) {
        let _ = resolve(egress, &Query::query(name, RecordType::A)).await;
    }
}

async fn resolve(egress: &Egress, question: &Query) -> Result<Vec<Record>, ResponseCode> {
    let name = text(&question.name);
    let refuse = |reason: String| {
        egress.refuse(Protocol::Dns, &name, reason);
        ResponseCode::NXDomain
    };
    if let Some(records) = resolve_in_group(egress, &name, question) {
        return Ok(records);
    }
    let kind = question.query_type;
    // Programs look up their own and their peers' addresses unasked, which is not worth a record.
    let unremarkable = kind == RecordType::PTR || kind == RecordType::AAAA;
    if !is_host_name(&name)
        || reversed(&name).is_some_and(|address| egress.gateway.check_public(address).is_err())
    {
        return Err(ResponseCode::NXDomain);
    }
    egress
        .ask(|policy| policy.judge_name(&name, Port::Any))
        .map_err(|reason| if unremarkable { ResponseCode::NXDomain } else { refuse(reason) })?;
    let records = match kind {
        RecordType::A if name == HOST_NAME => vec![address_record(&question.name, Ipv4Addr::LOCALHOST)],
        // A sandbox has no IPv6, and the last two carry addresses and keys that hide a hello's name.
        RecordType::AAAA | RecordType::HTTPS | RecordType::SVCB => return Ok(Vec::new()),
        RecordType::PTR if name.ends_with(".ip6.arpa") => return Err(ResponseCode::NXDomain),
        RecordType::ANY | RecordType::AXFR | RecordType::IXFR => return Err(ResponseCode::NotImp),
        RecordType::A if egress.proxy_may_look_up(&name) => {
            return resolve_or_stand_in(egress, &name, question).await;
        }
        _ => look_up(egress, &name, question).await?,
    };
    filter_records(egress, &name, kind, records).map_err(refuse)
}

async fn look_up(egress: &Egress, name: &str, question: &Query) -> Result<Vec<Record>, ResponseCode> {
    let _turn = egress.lookups.acquire().await;
    let _slot = egress.gateway.slots.try_acquire().map_err(|_| ResponseCode::ServFail)?;
    upstream::look_up(name, question).await
}

/// Behind a proxy, a machine often cannot look outside names up. The sandbox then gets an address that stands in
/// for the name, and the proxy is given the name.
async fn resolve_or_stand_in(
    egress: &Egress,
    name: &str,
    question: &Query,
) -> Result<Vec<Record>, ResponseCode> {
    let has_stand_in = egress.resolved().has_stand_in(name);
    if !has_stand_in
        && let Ok(Ok(records)) = tokio::time::timeout(BEFORE_STAND_IN, look_up(egress, name, question)).await
        && !records.is_empty()
    {
        return filter_records(egress, name, RecordType::A, records).map_err(|reason| {
            egress.refuse(Protocol::Dns, name, reason);
            ResponseCode::NXDomain
        });
    }
    Ok(vec![address_record(&question.name, egress.resolved().add_stand_in(name))])
}

/// `None` unless the name is one of the group's. No question about such a name leaves the machine.
fn resolve_in_group(egress: &Egress, name: &str, question: &Query) -> Option<Vec<Record>> {
    let addresses = egress.peers.get()?.resolve(name);
    if addresses.is_empty() {
        return None;
    }
    if question.query_type != RecordType::A {
        return Some(Vec::new());
    }
    Some(addresses.into_iter().map(|address| address_record(&question.name, address)).collect())
}

/// The address that a name below `in-addr.arpa` asks about.
fn reversed(name: &str) -> Option<Ipv4Addr> {
    let backwards: Ipv4Addr = name.strip_suffix(".in-addr.arpa")?.parse().ok()?;
    Some(Ipv4Addr::from_bits(backwards.to_bits().swap_bytes()))
}

/// Drops the addresses that the sandbox may not reach, and remembers the others. Fails if that leaves none.
fn filter_records(
    egress: &Egress,
    name: &str,
    kind: RecordType,
    records: Vec<Record>,
) -> Result<Vec<Record>, String> {
    let mut kept = Vec::new();
    let mut objection = None;
    for mut record in records {
        record.ttl = record.ttl.min(LONGEST_TTL);
        match &mut record.data {
            RData::CNAME(alias) => egress.ask(|policy| policy.judge_alias(&text(alias), Port::Any))?,
            RData::A(A(found)) if kind == RecordType::A => {
                let closed = |what| format!("it resolves to {what}, which only --allow-private opens");
                let judged = egress.gateway.check_public(*found).map_err(closed).and_then(|()| {
                    egress.ask(|policy| policy.judge_address((*found).into(), Port::Any, &[name.into()]))
                });
                if let Err(reason) = judged {
                    objection = Some(reason);
                    continue;
                }
                egress.resolved().add(*found, name);
                *found = address::inside(*found);
            }
            other if other.record_type() == kind => {}
            _ => continue,
        }
        kept.push(record);
    }
    match objection {
        Some(reason) if !kept.iter().any(|record| record.record_type() == kind) => Err(reason),
        _ => Ok(kept),
    }
}
