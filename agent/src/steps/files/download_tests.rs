//! Downloads, in a sandbox and from `file:` URLs.

use std::{
    fs,
    io::Write,
    os::unix::fs::{PermissionsExt, symlink},
};

use aws_lc_rs::digest;
use serde_json::json;
use tar::EntryType::{self, Char, Directory, Link, Regular, Symlink};

use crate::testing::{Run, Sandbox, update};

/// Each member has a name, a type, and its content or its target. The `tar` crate would refuse some of these names.
fn tar(members: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, kind, text) in members {
        let (mut header, content) = (tar::Header::new_gnu(), if *kind == Regular { *text } else { "" });
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if *kind != Regular {
            header.as_old_mut().linkname[..text.len()].copy_from_slice(text.as_bytes());
        }
        header.set_entry_type(*kind);
        header.set_size(content.len() as u64);
        header.set_mode(0o6777);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

fn fetch(sandbox: &Sandbox, served: &[u8], sha256: &str, unpack: bool, strip: u32) -> Run {
    fs::write(sandbox.path("/served"), served).unwrap();
    let download = json!({"url": "file:///served", "sha256": sha256, "unpack": unpack, "strip": strip});
    sandbox.converge(update(json!({"files": {"/opt/t": {"download": download}}})))
}

fn unpack(sandbox: &Sandbox, archive: &[u8]) -> Run {
    fetch(sandbox, archive, &sha256(archive), true, 0)
}

/// Everything beneath the directory, each file with its text.
fn tree(sandbox: &Sandbox, directory: &str) -> Vec<String> {
    let entries = glob::glob(&format!("{}/**/*", sandbox.path(directory).display())).unwrap().map(Result::unwrap);
    let line = |path: std::path::PathBuf| {
        let text = fs::read_to_string(&path).map(|text| format!("={text}")).unwrap_or_default();
        format!("{}{text}", path.strip_prefix(sandbox.path(directory)).unwrap().display())
    };
    entries.map(line).collect()
}

#[test]
fn an_archive_is_unpacked_repaired_replaced_and_taken_away() {
    let sandbox = Sandbox::new();
    sandbox.put("/opt/t/a", "theirs");
    let first = tar(&[
        ("./", Directory, ""),
        ("a", Regular, "1"),
        ("d/b", Regular, "2"),
        ("l", Symlink, "a"),
        ("h", Link, "a"),
    ]);
    unpack(&sandbox, &first);
    let whole = ["a=1", "d", "d/b=2", "h=1", "l=1"];
    assert_eq!(tree(&sandbox, "/opt/t"), whole);
    assert_eq!(sandbox.path("/opt/t/a").metadata().unwrap().permissions().mode() & 0o7777, 0o755);
    assert_eq!(unpack(&sandbox, &first).changes, 0);

    // A repair needs no server.
    sandbox.put("/opt/t/a", "edited");
    fs::remove_dir_all(sandbox.path("/opt/t/d")).unwrap();
    assert_eq!(fetch(&sandbox, b"gone", &sha256(&first), true, 0).changes, 1);
    assert_eq!(tree(&sandbox, "/opt/t"), whole);
    assert!(tree(&sandbox, "/var/lib/muster-agent/kept").iter().any(|line| line.ends_with("=edited")));

    sandbox.put("/opt/t/data", "users'");
    unpack(&sandbox, &tar(&[("d", Regular, "now a file"), ("l/x", Regular, "now in a directory")]));
    assert_eq!(tree(&sandbox, "/opt/t"), ["a=theirs", "d=now a file", "data=users'", "l", "l/x=now in a directory"]);
    sandbox.converge(update(json!({})));
    assert_eq!(tree(&sandbox, "/opt/t"), ["a=theirs", "data=users'"]);
}

#[test]
fn a_wrong_checksum_changes_nothing() {
    let (old, new) = (tar(&[("a", Regular, "1")]), tar(&[("a", Regular, "2")]));
    for is_unpacked in [true, false] {
        let sandbox = Sandbox::new();
        let detail = fetch(&sandbox, &new, &sha256(b"other"), is_unpacked, 0).step("/opt/t").detail.clone();
        assert!(detail.contains("checksum is wrong") && detail.contains(&sha256(&new)), "{detail}");
        assert!(!sandbox.path("/opt").exists());

        fetch(&sandbox, &old, &sha256(&old), is_unpacked, 0);
        let before = tree(&sandbox, "/opt");
        fetch(&sandbox, &new, &sha256(b"other"), is_unpacked, 0);
        assert!(!before.is_empty() && tree(&sandbox, "/opt") == before);
        sandbox.converge(update(json!({})));
        assert!(!sandbox.path("/opt").exists());
    }
}

#[test]
fn an_archive_that_would_leave_its_directory_writes_nothing() {
    for (members, cause) in [
        (&[("../out/x", Regular, "x")][..], "outside the directory"),
        (&[("/opt/out/x", Regular, "x")], "outside the directory"),
        (&[("l", Symlink, "../out"), ("l/x", Regular, "x")], "through /opt/t/l"),
        (&[("planted/x", Regular, "x")], "must be a directory"),
        (&[("h", Link, "../out/kept")], "outside the directory"),
        (&[("l", Symlink, "../out/kept"), ("h", Link, "l")], "hard link"),
        (&[("null", Char, "")], "device"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.put("/opt/out/kept", "kept");
        fs::create_dir(sandbox.path("/opt/t")).unwrap();
        symlink("../out", sandbox.path("/opt/t/planted")).unwrap();
        let before = tree(&sandbox, "/opt");
        let run = unpack(&sandbox, &tar(&[&[("first", Regular, "1")], members].concat()));
        assert!(run.step("/opt/t").detail.contains(cause), "{:?}", run.step("/opt/t"));
        assert_eq!(tree(&sandbox, "/opt"), before);
    }
}

#[test]
fn each_format_gives_the_same_files_and_a_truncated_one_none() {
    let plain = tar(&[("tool-1.0/bin/x", Regular, "x")]);
    let through = |program: &str| {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(&plain).unwrap();
        std::process::Command::new(program).arg("-c").arg(file.path()).output().unwrap().stdout
    };
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    zip.start_file("tool-1.0/bin/x", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(b"x").unwrap();
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
    bzip2.write_all(&plain).unwrap();
    let zstd = zstd::encode_all(&plain[..], 0).unwrap();
    for archive in [through("gzip"), through("xz"), bzip2.finish().unwrap(), zstd, zip.finish().unwrap().into_inner()] {
        let (sandbox, half) = (Sandbox::new(), &archive[..archive.len() / 2]);
        assert!(fetch(&sandbox, half, &sha256(half), true, 1).step("/opt/t").detail.contains("unpack"));
        assert!(!sandbox.path("/opt").exists());
        fetch(&sandbox, &archive, &sha256(&archive), true, 1);
        assert_eq!(tree(&sandbox, "/opt/t"), ["bin", "bin/x=x"]);
    }
}
