//! A network between agents and their controller, which can go wrong.

use std::{
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use anyhow::Result;
use muster_proto::lock;

use super::{Cluster, free_address};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    None,
    /// The handshake and the request arrive. The reply does not.
    DropReplies,
    /// Nothing arrives, and no connection is closed.
    Silence,
    /// A connection ends once the controller has sent this many bytes on it.
    CutAfter(usize),
}

struct Shared {
    fault: Mutex<Fault>,
    sockets: Mutex<Vec<Weak<TcpStream>>>,
    /// Silent connections, which must never send a FIN.
    abandoned: Mutex<Vec<Arc<TcpStream>>>,
    bytes_down: AtomicUsize,
}

pub struct Proxy(Arc<Shared>);

impl Proxy {
    /// Inventories that are written from now on send nodes through the proxy.
    pub fn before(cluster: &mut Cluster) -> Result<Self> {
        let (proxy, address) = Self::to(cluster.address)?;
        cluster.controller = format!("{{addresses: ['{address}']}}");
        Ok(proxy)
    }

    /// Also returns where it listens.
    pub fn to(upstream: SocketAddr) -> Result<(Self, SocketAddr)> {
        let listener = TcpListener::bind(free_address())?;
        let (address, (sockets, abandoned, bytes_down)) = (listener.local_addr()?, Default::default());
        let shared = Arc::new(Shared { fault: Fault::None.into(), sockets, abandoned, bytes_down });
        let accepting = shared.clone();
        thread::spawn(move || listener.incoming().flatten().for_each(|agent| drop(accepting.join(agent, upstream))));
        Ok((Self(shared), address))
    }

    pub fn set(&self, fault: Fault) {
        *lock(&self.0.fault) = fault;
    }

    pub fn cut_connections(&self) {
        for socket in lock(&self.0.sockets).drain(..).filter_map(|socket| socket.upgrade()) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// What the controller has sent since the last call.
    pub fn take_bytes_down(&self) -> usize {
        self.0.bytes_down.swap(0, Ordering::SeqCst)
    }
}

impl Shared {
    fn join(self: &Arc<Self>, agent: TcpStream, upstream: SocketAddr) -> Result<()> {
        let ends = [Arc::new(agent), Arc::new(TcpStream::connect(upstream)?)];
        ends.iter().try_for_each(|end| end.set_nodelay(true))?;
        lock(&self.sockets).extend(ends.iter().map(Arc::downgrade));
        let bytes_up = Arc::new(AtomicUsize::new(0));
        for is_down in [false, true] {
            let (shared, ends, bytes_up) = (self.clone(), ends.clone(), bytes_up.clone());
            thread::spawn(move || shared.carry(ends, is_down, &bytes_up));
        }
        Ok(())
    }

    fn carry(&self, ends: [Arc<TcpStream>; 2], is_down: bool, bytes_up: &AtomicUsize) {
        let (mut from, mut to) = (&*ends[usize::from(is_down)], &*ends[usize::from(!is_down)]);
        let (mut buffer, mut carried, mut hello_bytes) = ([0; 16_384], 0, None);
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            carried += length;
            let counter = if is_down { &self.bytes_down } else { bytes_up };
            counter.fetch_add(length, Ordering::SeqCst);
            // The controller's half of the handshake is all that it sends before the agent speaks a second time.
            let up = bytes_up.load(Ordering::SeqCst);
            let is_reply = is_down && up > *hello_bytes.get_or_insert(up);
            let fault = *lock(&self.fault);
            match fault {
                Fault::Silence => {}
                Fault::DropReplies if is_reply => {}
                Fault::CutAfter(limit) if is_down && carried > limit => break,
                _ if to.write_all(&buffer[..length]).is_err() => break,
                _ => {}
            }
        }
        if *lock(&self.fault) == Fault::Silence {
            return lock(&self.abandoned).extend(ends);
        }
        ends.iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
    }
}
