//! What the client mounts, while all is well.

use std::fs;

use anyhow::{Result, ensure};
use muster_tests::command::{Run, printed};
use muster_tests::lab::Lab;
use muster_tests::lab::cluster::{CLIENT, SERVER};
use muster_tests::lab::directory::{self, LOGIN_GROUP, MEMBER, OUTSIDER};

use crate::site::{self, SMB_PASSWORD, expect};

pub fn each_kind_is_written_to(lab: &Lab) -> Result<()> {
    let script = r#"
        v3="/mnt/lab-data v3"
        echo three >"$v3/file"; mkdir "$v3/project"; echo memory >"$v3/memory/file"
        echo smb >/archive/file; echo bound >/mnt/tmp/file; cat /scratch/tmp/file
        for point in /home "$v3" /archive; do findmnt -nt nfs,nfs4,cifs -o FSTYPE,OPTIONS "$point" | grep -oE '^\w+|,vers=(4.2|3)'; done | xargs
        findmnt -no FSTYPE,SIZE "$v3/memory" | xargs
        systemctl is-enabled "$(systemd-escape --path --suffix=mount "$v3/")" archive.automount | xargs
        stat --format '%U %a' /etc/muster/smb-*.credentials"#;
    expect(
        lab.vm(&CLIENT).sudo(script),
        "bound\nnfs4 ,vers=4.2 nfs ,vers=3 cifs ,vers=3\ntmpfs 16M\nenabled enabled\nroot 600\n",
    )?;
    expect(
        lab.vm(&SERVER).sudo("cat /srv/data/lab/file /srv/old/thesis; ls /srv/data/lab/memory"),
        "three\nten years of work\n",
    )?;
    expect(Ok(fs::read_to_string(lab.path("archive/file"))?), "smb\n")?;

    let public = lab.vm(&CLIENT).sudo("journalctl --boot; cat /proc/mounts /etc/systemd/system/archive.mount")?;
    let shown = lab.controller().text(&["spec", CLIENT.name])? + &lab.controller().text(&["show", CLIENT.name])?;
    ensure!(!(public + &shown).contains(SMB_PASSWORD), "the SMB password is in a log, a unit or a report");
    Ok(())
}

pub fn optional_failure_is_shown(lab: &Lab) -> Result<()> {
    site::until_step(lab, &CLIENT, "mounts /lustre", "failed", "no Lustre module is installed for the running kernel")?;
    let status = lab.controller().text(&["status"])?;
    ensure!(status.contains("2 ready") && status.contains("mounts /lustre (not required): "), "it shows {status}");
    Ok(())
}

pub fn first_login_finds_a_home(lab: &Lab) -> Result<()> {
    let client = lab.vm(&CLIENT);
    client.sudo("ls /home; if mkdir /home/squashed; then exit 1; fi")?;
    let script = "pwd; stat --format '%U %a' .; ls .profile; echo four >notes
        dd if=/dev/zero of=big bs=1M count=9 conv=fsync 2>&1 | grep -om1 'quota exceeded'; rm big";
    expect(client.ssh().as_user(&MEMBER).arg(script).text(), "/home/alice\nalice 700\n.profile\nquota exceeded\n")?;
    expect(lab.vm(&SERVER).sudo("cat /srv/home/alice/notes"), "four\n")?;

    directory::samba_tool(lab, &["group", "addmembers", LOGIN_GROUP, OUTSIDER.name]).run()?;
    expect(client.ssh().as_user(&OUTSIDER).arg("pwd").text(), "/home/bob\n")?;
    expect(client.sudo("useradd --uid 70001 visitor; su --login visitor --command pwd"), "/home/visitor\n")
}

pub fn group_counts_on_a_server_that_has_not_joined(lab: &Lab) -> Result<()> {
    let gid = lab.vm(&CLIENT).sudo("getent group 'lab users' | cut -d: -f3")?;
    lab.vm(&SERVER).sudo(&format!("install -d -m 2770 -g {} /srv/home/team", gid.trim()))?;
    lab.vm(&CLIENT).ssh().as_user(&MEMBER).arg("echo shared >/home/team/file").run()?;

    let login = lab.vm(&SERVER).ssh().as_user(&MEMBER).arg("true").outcome()?;
    // The brackets list the methods that the server offers.
    ensure!(printed(&login).contains("Permission denied (publickey)"), "the server offers more than keys: {login:?}");
    Ok(())
}

pub fn stale_mount_is_replaced(lab: &Lab) -> Result<()> {
    let client = lab.vm(&CLIENT);
    // The tmpfs has been dropped by now. Its mount point stays, since other nodes may have a mount on it.
    expect(client.sudo("grep -c v3/memory /proc/mounts || true; ls -A '/mnt/lab-data v3/memory'"), "0\n")?;
    lab.vm(&SERVER).sudo("cd /srv/data/lab; rmdir project; mkdir project; echo new >project/file")?;
    client.wait_until("the mount is stale", "(stat --file-system /mnt/project 2>&1 || true) | grep Stale")?;
    site::look_for_drift(lab, &CLIENT)?;
    expect(client.wait_until("it is mounted again", "cat /mnt/project/file"), "new\n")
}
