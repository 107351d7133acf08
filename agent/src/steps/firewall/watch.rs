//! Hears from the kernel when someone changes Muster's tables, as `nft flush ruleset` does. It costs nothing while idle.

use std::{io, os::fd::OwnedFd, thread, time::Duration};

use rustix::{
    io::Errno,
    net::{
        self, AddressFamily, RecvFlags, SocketFlags, SocketType,
        netlink::{NETFILTER, SocketAddrNetlink},
    },
};

use super::{metadata, rules};
use crate::{host::Host, state::Store};

/// The bit of NFNLGRP_NFTABLES, from linux/netfilter/nfnetlink.h.
const NFTABLES_GROUP: u32 = 1 << 6;
/// A change comes as many messages.
const SETTLING: Duration = Duration::from_millis(500);

/// Loads a table that has gone, whatever state the steps are in, unless the node is held. It then calls `changed`.
pub fn watch(host: Host, changed: impl Fn() + Send + 'static) -> io::Result<()> {
    let socket = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(NETFILTER))?;
    net::bind(&socket, &SocketAddrNetlink::new(0, NFTABLES_GROUP))?;
    let listen = move || {
        let mut buffer = vec![0; 64 << 10];
        while wait_for_change(&socket, &mut buffer).is_ok() {
            thread::sleep(SETTLING);
            while matches!(net::recv(&socket, &mut buffer[..], RecvFlags::DONTWAIT), Ok(_) | Err(Errno::NOBUFS)) {}
            let is_held = Store::at(&host).hold().is_some();
            for table in [&metadata::TABLE, &rules::TABLE].into_iter().filter(|_| !is_held) {
                if let Err(error) = table.load_if_gone(&host) {
                    tracing::warn!("{error:#}");
                }
            }
            changed();
        }
    };
    thread::Builder::new().name("nftables".into()).spawn(listen).map(drop)
}

fn wait_for_change(socket: &OwnedFd, buffer: &mut [u8]) -> Result<(), Errno> {
    // Each message names its table, and the names of both of Muster's start alike.
    let name = rules::TABLE.name.as_bytes();
    loop {
        match net::recv(socket, &mut *buffer, RecvFlags::empty()) {
            Ok((length, _)) if buffer[..length].windows(name.len()).any(|bytes| bytes == name) => return Ok(()),
            Ok(_) | Err(Errno::INTR) => {}
            // Messages were lost.
            Err(Errno::NOBUFS) => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}
