//! Fuzz targets for this crate's parsers.

use std::{collections::BTreeSet, fmt::Display, str::FromStr};

use prost::Message;

use crate::{
    spec::*,
    v1::{Roster, RosterRun},
    *,
};

/// What is accepted is stored as text, so that text must read back as itself, and stay on one line.
fn reads_back<T: FromStr + Display>(text: &str) {
    let Ok(shown) = text.parse().map(|value: T| value.to_string()) else { return };
    let again = shown.parse().map(|value: T| value.to_string()).ok();
    assert_eq!(again.as_ref(), Some(&shown), "{}", std::any::type_name::<T>());
    assert!(!shown.contains(['\0', '\n']), "{}", std::any::type_name::<T>());
}

macro_rules! all_read_back {
    ($($kind:ty),+) => { |text| { $(reads_back::<$kind>(text);)+ } };
}

#[test]
fn fuzz_names() {
    muster_fuzz::text(
        &["gpu01", "Lab.Example.org", "/srv/a b/", "net.ipv4.ip_forward", "getty@1.service", "libc6:i386", "a b"],
        all_read_back!(
            AbsolutePath,
            AccountName,
            ComputerName,
            DnsName,
            Label,
            Line,
            LocalName,
            ModuleName,
            NodeName,
            PackageName,
            SecretName,
            SysctlName,
            UnitName
        ),
    );
}

#[test]
fn fuzz_addresses() {
    muster_fuzz::text(
        &["[fd00::1]:80", "ldaps://a.org:636", "nfs1:/srv", "//a/b/c", "10.0.0.1@tcp:10.0.0.2@o2ib1:/fs", "60-70"],
        all_read_back!(Host, Endpoint, LdapUrl, NfsSource, SmbSource, LustreSource, PortRange),
    );
}

#[test]
fn fuzz_values() {
    muster_fuzz::text(
        &[
            "0o640",
            "1.5T",
            "50%",
            "vers=4.2,ro",
            "/dev/disk/by-id/nvme[1-9]n*",
            "1:2.3-*",
            "files:/etc/a",
            "services.a",
            "hooks.b",
            "ready",
        ],
        all_read_back!(Mode, Size, MountOptions, DevicePattern, PackageState, After),
    );
}

#[test]
fn fuzz_device_patterns() {
    muster_fuzz::text(&["nvme[!0a-c]n?*\nnvme1n1", "lun0\nlun0"], |text| {
        let (glob, name) = text.split_once('\n').unwrap_or((text, text));
        let Ok(pattern) = format!("/dev/disk/{glob}").parse::<DevicePattern>() else { return };
        assert!(pattern.matches(name) == (glob == name) || glob.contains(['*', '?', '[', '/']));
    });
}

#[test]
fn fuzz_nodesets() {
    muster_fuzz::text(
        &["cpu[001-010,12],login1", "r[1-2]n[8-11]-ib", "n[1-9/2]!n3^n[4-5]&n[1-7]", "n9999999999999999999,n1"],
        |text| {
            let Ok(names) = nodeset::expand(text) else { return };
            let names: BTreeSet<_> = names.into_iter().filter(|name| name.parse::<NodeName>().is_ok()).collect();
            if !names.is_empty() {
                let folded = nodeset::fold(names.iter().map(String::as_str));
                assert_eq!(nodeset::expand(&folded).map(BTreeSet::from_iter), Ok(names));
            }
        },
    );
}

#[test]
fn fuzz_rosters() {
    let run = RosterRun { first_name: "cpu098".into(), first_address: "10.0.0.254".into(), count: 4 };
    muster_fuzz::bytes(&[&Roster { digest: Vec::new(), runs: vec![run] }.encode_to_vec()], |bytes| {
        let Some(entries) = Roster::decode(bytes).ok().and_then(|roster| roster.entries().ok()) else { return };
        assert_eq!(Roster::fold(entries.iter().map(|(name, address)| (name, *address))).entries().unwrap(), entries);
    });
}

#[test]
fn fuzz_plain_text() {
    muster_fuzz::text(&["a\x1b[2J\u{9b}b\u{202e}", "a line that is over the limit"], |text| {
        let plain = plain_text(text, 20);
        assert!(plain.chars().count() <= 20 && !plain.contains(char::is_control));
    });
}
