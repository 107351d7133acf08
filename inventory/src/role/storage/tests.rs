//! Storage as users write it, from text to specs or to errors.

use std::sync::Arc;

use muster_proto::Spec;
use serde_json::json;

use crate::{Resolver, Source};

const HEAD: &str = "version: 1
cluster: c
controller: {addresses: [10.0.0.4]}
secrets: {share: {}, join: {}}
directory: {type: active-directory, domain: d.org, servers: [dc.d.org], id_mapping: true, account: {user: u, secret: join}}
nodes:
  nfs: {ip: 10.0.0.5, config: {exports: {/srv/home: {to: [10.0.0.0/24], homes: true}, /srv/far: {to: [10.9.0.0/24]}}}}
  n1:
    ip: 10.0.0.6
    config:
";

fn source(config: &str) -> Source {
    Source::new("f".into(), format!("{HEAD}      {config}\n"), Default::default())
}

fn spec(config: &str) -> Spec {
    let inventory = source(config).check().unwrap_or_else(|problems| panic!("{problems}"));
    Resolver::new(inventory.clone(), Arc::default()).resolve(inventory.node("n1").unwrap()).unwrap().spec
}

#[test]
fn every_kind_of_mount_keeps_its_keys_and_survives_the_wire() {
    let spec = spec(
        "mounts: {
        /home: {type: nfs, source: 'nfs:/srv/home'}, /one: {type: nfs, source: 'nfs:/srv/home/one'},
        /lustre: {type: lustre, source: '10.0.3.4@tcp0:/lustrefs', options: 'noatime, flock'},
        /cvmfs/sft.cern.ch: {type: cvmfs, source: sft.cern.ch}, /apps: {type: bind, source: /lustre/apps},
        /tmp: {type: tmpfs, options: size=50%},
        /archive: {type: smb, source: //files/archive, credentials: {user: svc, secret: share}, automount: true, required: no}}",
    );
    let shown = serde_json::to_value(&spec).unwrap();
    assert_eq!(
        shown["mounts"]["/archive"],
        json!({
            "type": "smb", "source": "//files/archive", "options": null, "automount": true, "required": false,
            "credentials": {"user": "svc", "domain": null, "secret": "share"},
        })
    );
    assert_eq!(spec.secrets().iter().map(|name| name.as_str()).collect::<Vec<_>>(), ["share"]);
    assert!(spec.mounts["/home"].homes && !spec.mounts["/one"].homes);
    assert_eq!(serde_json::from_value::<Spec>(shown).unwrap(), spec);
}

#[test]
fn disks_have_safe_defaults() {
    let spec = spec("disks: {/srv/a/: {devices: /dev/disk/azure/scsi1/lun0, layout: lvm, quota: 50G}}");
    let shown = serde_json::to_value(&spec).unwrap();
    assert_eq!(
        shown["disks"]["/srv/a"],
        json!({
            "devices": ["/dev/disk/azure/scsi1/lun0"], "count": null, "layout": "lvm", "fs": null, "options": null,
            "mode": null, "quota": "50G", "ephemeral": false, "adopt": false, "blank": "zeros", "wait_seconds": 300,
        })
    );
    assert_eq!(serde_json::from_value::<Spec>(shown).unwrap(), spec);
}

#[test]
fn each_mistake_is_one_error_on_its_line() {
    let mount = |body: &str| format!("mounts: {{/m: {{{body}}}}}");
    let smb = |body: &str| mount(&format!("type: smb, source: //f/s, {body}"));
    let disk = |body: &str| format!("disks: {{/d: {{devices: /dev/disk/by-id/a, {body}}}}}");
    for (config, cause) in [
        (mount("type: nfs, source: 'nfs:/srv/hom'"), "did you mean `/srv/home`?"),
        (mount("type: nfs, source: 'nfs:/srv/far'"), "leaves out this node"),
        (mount("type: nfs, source: 'a.org:/', options: 'hard,bg'"), "would hide a failed mount"),
        (mount("type: nfs, source: 'a.org:/', credentials: {user: u, secret: share}"), "only an `smb` mount"),
        (mount("type: cifs, source: //f/s"), "unknown value `cifs`; write `smb`"),
        (smb("options: 'user=u%p'"), "use `credentials`"),
        ("disks: {/d: {devices: '/dev/disk/lun[10-15]', layout: lvm}}".into(), "is one character"),
        (disk("layout: raid1"), "no mirrors"),
        (mount("type: smb, source: 'f:/s'"), "write //SERVER/SHARE"),
        (mount("type: lustre"), "needs `source`"),
        (mount("type: cvmfs, source: atlas"), "a repository's full name"),
        (mount("type: tmpfs, source: /a"), "has no `source`"),
        (mount("type: bind, source: /m/inner"), "only once /m is mounted"),
        ("mounts: {/a: {type: bind, source: /b/x}, /b: {type: bind, source: /a/y}}".into(), "only once /a is mounted"),
        ("mounts: {/var: {type: tmpfs}}".into(), "would hide /var/lib/muster-agent"),
        (smb("credentials: {user: u, secret: join}"), "never goes to a node"),
        (smb("credentials: {user: u, secret: shar}"), "did you mean `share`?"),
        (smb("credentials: {secret: share}"), "needs `user`"),
        (smb("options: 'user=u,password=p'"), "use `credentials`"),
        ("disks: {/d: {devices: /dev/sdb}}".into(), "swap across boots"),
        ("disks: {/d: {devices: []}}".into(), "at least one entry"),
        ("disks: {/d: {devices: [/dev/disk/a, /dev/disk/b]}}".into(), "several devices need"),
        ("disks: {/d: {devices: /dev/disk/a}, /e: {devices: /dev/disk/a}}".into(), "name the same devices"),
        (disk("layout: raid5, count: 3"), "unknown value `raid5`"),
        (disk("quota: 50"), "is not a size"),
        (disk("quota: 50G, fs: ext4"), "needs `fs: xfs`"),
        (disk("adopt: true, ephemeral: true"), "`ephemeral` cannot go with it"),
        (disk("fs: xfs") + "\n      mounts: {/d: {type: tmpfs}}", "at or within the mount /d"),
        ("exports: {/h: {to: [10.0.0.0/8], homes: true, mode: '1777'}}".into(), "only root may write"),
        ("exports: {/a b/c: {to: [10.0.0.0/8]}}\n      mounts: {/a b: {type: tmpfs}}".into(), "cannot watch"),
    ] {
        let found = source(&config).check().expect_err(&config).0;
        assert!(found.len() == 1 && found[0].line == 11 && found[0].message.contains(cause), "{config}\n{found:#?}");
    }
}
