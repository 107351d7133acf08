//! Volumes. Each is mounted at `/mnt/TAG/NAME` and bound to `/NAME`, and those of the tag `nfs` are exported.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{draft::Draft, names::identifier, settings::Setting};

const MAX_VOLUMES: usize = 100;

#[derive(Default, Clone)]
pub struct Volume {
    pub tag: String,
    pub name: String,
    /// Known only of a cluster that has been built.
    devices: Vec<String>,
    filesystem: Option<String>,
    quota: Option<String>,
    mode: Option<String>,
    /// Where it is bound, if anywhere.
    bind: Option<String>,
}

/// From a map of tags, each with a map of names.
pub fn read_all(by_tag: &Setting<'_>) -> Result<Vec<Volume>> {
    let mut volumes = Vec::new();
    for (tag, of_tag) in by_tag.entries()? {
        for (name, volume) in of_tag.entries()? {
            volumes.push(Volume::read(tag, name, &volume)?);
        }
    }
    limited(volumes, by_tag)
}

/// From the older `storage`, which has `home_size` and the like.
pub fn read_sizes(storage: &Setting<'_>) -> Result<Vec<Volume>> {
    let entries = storage.entries()?;
    limited(
        entries.iter().filter_map(|(key, _)| Some(Volume::new("nfs", key.strip_suffix("_size")?))).collect(),
        storage,
    )
}

fn limited(volumes: Vec<Volume>, setting: &Setting<'_>) -> Result<Vec<Volume>> {
    if volumes.len() > MAX_VOLUMES {
        Err(setting.error(format!("has more than {MAX_VOLUMES} volumes")))
    } else {
        Ok(volumes)
    }
}

impl Volume {
    fn new(tag: &str, name: &str) -> Self {
        Self { tag: identifier(tag), name: name.to_owned(), bind: Some(format!("/{name}")), ..Self::default() }
    }

    fn read(tag: &str, name: &str, volume: &Setting<'_>) -> Result<Self> {
        let plain = Self::new(tag, name);
        // Older releases give nothing but the devices.
        if volume.entries().is_err() {
            return Ok(Self { devices: volume.list("a device")?, ..plain });
        }
        let text = |key| Ok::<_, anyhow::Error>(volume.get(key).text()?.map(String::from));
        let bind = text("bind_target")?.or(plain.bind.clone());
        Ok(Self {
            devices: volume.get("glob").list("a device")?,
            filesystem: text("filesystem")?,
            quota: text("quota")?.map(|quota| quota.to_uppercase()),
            mode: text("mode")?,
            bind: volume.get("bind_mount").flag()?.unwrap_or(true).then_some(bind).flatten(),
            ..plain
        })
    }

    pub fn path(&self) -> String {
        format!("/mnt/{}/{}", self.tag, self.name)
    }

    pub fn is_exported(&self) -> bool {
        self.tag == "nfs"
    }

    /// Adds it to the `config` of the node that holds it.
    pub fn attach(&self, config: &mut Value, clients: &[String], draft: &mut Draft) {
        let path = self.path();
        config["disks"][&path] = if self.devices.is_empty() { self.new_disk(draft) } else { self.used_disk(draft) };
        if let Some(target) = &self.bind {
            config["mounts"][target] = json!({"type": "bind", "source": path});
        }
        if self.is_exported() && !clients.is_empty() {
            config["exports"][&path] = json!({"to": clients});
            if self.name == "home" {
                config["exports"][&path]["homes"] = true.into();
            }
        }
    }

    fn new_disk(&self, draft: &mut Draft) -> Value {
        let advice = format!(
            "set `devices` of the disk {}; if it holds data already, put `adopt: true` in place of `layout`",
            self.path()
        );
        let link = format!("/dev/disk/by-id/placeholder-{}-{}", self.tag, identifier(&self.name));
        let mut disk = json!({"devices": draft.placeholder(&link, advice), "layout": "lvm"});
        for (key, value) in [("fs", &self.filesystem), ("quota", &self.quota), ("mode", &self.mode)] {
            if let Some(value) = value {
                disk[key] = value.as_str().into();
            }
        }
        disk
    }

    fn used_disk(&self, draft: &mut Draft) -> Value {
        draft.note(format!("the disk {} is adopted: it keeps its filesystem, quota and mode as they are", self.path()));
        json!({"devices": self.devices, "adopt": true})
    }
}
