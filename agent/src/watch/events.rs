//! Hears from systemd and the kernel that something has changed. It costs nothing until then.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{ErrorKind, Read, Seek, SeekFrom},
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags, poll};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_stream::StreamExt;
use zbus::{Connection, MessageStream};

const SYSTEMD: &str = "org.freedesktop.systemd1";
const UNITS: &str = "/org/freedesktop/systemd1/unit";
const KERNEL_LOG: &str = "/dev/kmsg";
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
/// How often to look in place of listening, while that is impossible.
const FALLBACK: Duration = Duration::from_secs(3);
/// One change comes as several events, and another program may undo each repair.
const SETTLING: Duration = Duration::from_millis(300);
/// Each login makes a unit of a new name.
const MAX_REMEMBERED: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    Unit(String),
    /// Events may have been missed.
    AnyUnit,
    Mounts,
    Hostname,
    /// The kernel has given up waiting for a file server.
    SilentServer,
}

type Sender = mpsc::UnboundedSender<Event>;

pub fn listen() -> mpsc::UnboundedReceiver<Event> {
    let (sender, events) = mpsc::unbounded_channel();
    follow_file("/proc/self/mountinfo", Event::Mounts, sender.clone());
    // Google's network hooks set the instance's name whenever a link comes up, and have no switch.
    follow_file("/proc/sys/kernel/hostname", Event::Hostname, sender.clone());
    follow_kernel_log(sender.clone());
    tokio::spawn(follow_systemd(sender));
    events
}

fn follow_file(path: &'static str, event: Event, sender: Sender) {
    let follow = move || {
        loop {
            // It is opened before the event is sent, so that no change falls between a look and the next wait.
            let file = File::open(path);
            if sender.send(event.clone()).is_err() {
                return;
            }
            // The kernel flags a change of these files as priority data.
            let has_changed = file.is_ok_and(|file| poll(&mut [PollFd::new(&file, PollFlags::PRI)], None).is_ok());
            thread::sleep(if has_changed { SETTLING } else { FALLBACK });
        }
    };
    spawn(path, follow);
}

/// A container has no such log, and no network mounts of its own.
fn follow_kernel_log(sender: Sender) {
    let Ok(mut log) = File::open(KERNEL_LOG) else { return };
    let follow = move || {
        // Each read gives one record, and fails if that does not fit.
        let mut record = vec![0; 8192];
        let mut skips = true;
        while !std::mem::take(&mut skips) || log.seek(SeekFrom::End(0)).is_ok() {
            match log.read(&mut record) {
                Ok(length @ 1..) if !tells_of_a_silent_server(&String::from_utf8_lossy(&record[..length])) => {}
                Ok(1..) if sender.send(Event::SilentServer).is_ok() => {
                    // Every process that waits adds a line.
                    thread::sleep(FALLBACK);
                    skips = true;
                }
                // Records were overwritten.
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::Interrupted) => {}
                _ => return,
            }
        }
    };
    spawn(KERNEL_LOG, follow);
}

/// In the words of the clients of NFS, SMB and Lustre.
fn tells_of_a_silent_server(record: &str) -> bool {
    let signs = [["nfs: server", "not responding"], ["CIFS", "has not responded"], ["Lustre", "was lost"]];
    signs.iter().any(|words| words.iter().all(|word| record.contains(word)))
}

fn spawn(path: &str, follow: impl FnOnce() + Send + 'static) {
    if let Err(error) = thread::Builder::new().name("watch".into()).spawn(follow) {
        tracing::warn!("cannot watch {path}, so a change is noticed only with other drift: {error}");
    }
}

async fn follow_systemd(sender: Sender) {
    let mut has_warned = false;
    loop {
        let ended = match timeout(CONNECT_DEADLINE, subscribe()).await.map_err(Into::into).flatten() {
            Ok(signals) => {
                has_warned = false;
                relay(signals, &sender).await
            }
            Err(error) => Err(error),
        };
        if sender.send(Event::AnyUnit).is_err() {
            return;
        }
        if let Err(error) = ended
            && !std::mem::replace(&mut has_warned, true)
        {
            tracing::warn!("cannot listen to systemd over D-Bus, so it is asked every few seconds: {error:#}");
        }
        sleep(FALLBACK).await;
    }
}

async fn subscribe() -> Result<MessageStream> {
    let bus = Connection::system().await?;
    // First, since a stream that nobody reads would hold up the reply.
    bus.call_method(
        Some(SYSTEMD),
        "/org/freedesktop/systemd1",
        Some("org.freedesktop.systemd1.Manager"),
        "Subscribe",
        &(),
    )
    .await?;
    let rule = format!(
        "type='signal',sender='{SYSTEMD}',member='PropertiesChanged',path_namespace='{UNITS}',arg0='{SYSTEMD}.Unit'"
    );
    Ok(MessageStream::for_match_rule(rule.as_str(), &bus, None).await?)
}

async fn relay(mut signals: MessageStream, sender: &Sender) -> Result<()> {
    sender.send(Event::AnyUnit)?;
    // systemd may announce a unit that has not changed, as when it is loaded to be looked at.
    let mut last = BTreeMap::new();
    while let Some(signal) = signals.try_next().await? {
        let Some(unit) = signal.header().path().and_then(|path| unit_at(path.as_str())) else { continue };
        if last.len() > MAX_REMEMBERED {
            last.clear();
        }
        let properties = signal.body().data().to_vec();
        if last.insert(unit.clone(), properties.clone()) != Some(properties) {
            sender.send(Event::Unit(unit))?;
        }
    }
    bail!("the bus has closed the connection")
}

/// In an object's path, `_` and two hexadecimal digits stand for a byte.
fn unit_at(path: &str) -> Option<String> {
    let mut parts = path.strip_prefix(UNITS)?.strip_prefix('/')?.split('_');
    let mut name = Vec::from(parts.next()?);
    for part in parts {
        let (code, rest) = part.split_at_checked(2)?;
        name.push(u8::from_str_radix(code, 16).ok()?);
        name.extend(rest.bytes());
    }
    String::from_utf8(name).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_silent_server_is_news_from_the_kernel() {
        assert!(tells_of_a_silent_server("5,812,9100,-;nfs: server files1 not responding, still trying\n"));
        assert!(!tells_of_a_silent_server("5,813,9200,-;nfs: server files1 OK\n"));
    }

    #[test]
    fn a_path_names_its_unit() {
        let unit = |label: &str| unit_at(&format!("{UNITS}/{label}"));
        assert_eq!(unit("_33d_2dworker_40a_5fb_2eservice").unwrap(), "3d-worker@a_b.service");
        assert_eq!([unit("a_2"), unit("a_zz"), unit("_é")], [None, None, None]);
    }
}
