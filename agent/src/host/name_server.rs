//! Asks one name server, which the machine's resolver need not use.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    time::Duration,
};

use anyhow::{Result, ensure};
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Whether it has an address for the name. `None` if it is silent or declines to say.
pub fn knows(server: SocketAddr, name: &str) -> Option<bool> {
    // A datagram may be lost.
    let has = |kind| ask(server, name, kind).or_else(|_| ask(server, name, kind)).ok();
    Some(has(TYPE::A)? || has(TYPE::AAAA)?)
}

fn ask(server: SocketAddr, name: &str, kind: TYPE) -> Result<bool> {
    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(Name::new(name)?, kind.into(), CLASS::IN.into(), false));
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.connect(server)?;
    socket.send(&query.build_bytes_vec()?)?;
    let mut answer = [0; 4096];
    let length = socket.recv(&mut answer)?;
    let reply = Packet::parse(&answer[..length])?;
    ensure!(reply.id() == query.id() && matches!(reply.rcode(), RCODE::NoError | RCODE::NameError));
    // Only an answer with many addresses is cut short.
    Ok(reply.has_flags(PacketFlag::TRUNCATION) || reply.answers.iter().any(|record| record.rdata.type_code() == kind))
}

#[cfg(test)]
mod tests {
    use simple_dns::{ResourceRecord, rdata::RData};

    use super::*;

    #[test]
    fn a_server_that_knows_no_such_name_differs_from_one_that_will_not_say() {
        for (code, has_address, expected) in
            [(RCODE::NoError, true, Some(true)), (RCODE::NameError, false, Some(false)), (RCODE::Refused, false, None)]
        {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            let address = socket.local_addr().unwrap();
            std::thread::spawn(move || {
                let mut buffer = [0; 512];
                while let Ok((length, client)) = socket.recv_from(&mut buffer) {
                    let mut reply = Packet::new_reply(Packet::parse(&buffer[..length]).unwrap().id());
                    *reply.rcode_mut() = code;
                    let data = RData::A(Ipv4Addr::LOCALHOST.into());
                    let record = ResourceRecord::new(Name::new("dc1.lab.test").unwrap(), CLASS::IN, 60, data);
                    reply.answers.extend(has_address.then_some(record));
                    socket.send_to(&reply.build_bytes_vec().unwrap(), client).unwrap();
                }
            });
            assert_eq!(knows(address, "dc1.lab.test"), expected);
        }
    }
}
