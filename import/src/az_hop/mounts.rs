//! The NFS mounts of every machine that users work on.

use anyhow::Result;
use muster_proto::AbsolutePath;
use serde_json::json;

use super::NFS_CLIENT;
use crate::{draft::Draft, settings::Setting};

const DEFAULT_OPTIONS: &str = "rw,hard,rsize=262144,wsize=262144,vers=3,tcp,_netdev";
/// Muster decides for itself when to mount.
const REFUSED_OPTIONS: [&str; 4] = ["bg", "noauto", "x-systemd.automount", "password"];

/// Returns where homes are.
pub fn read(config: &Setting<'_>, draft: &mut Draft) -> Result<String> {
    let mounts = config.get("mounts");
    for (name, mount) in mounts.entries()? {
        read_mount(name, &mount, draft)?;
    }
    if let Some(homes) = mounts.get("home.mountpoint").parse::<AbsolutePath>("an absolute path")? {
        return Ok(homes.to_string());
    }
    let homes = config.get("homedir_mountpoint").parse::<AbsolutePath>("an absolute path")?;
    let homes = homes.map_or_else(|| "/anfhome".to_owned(), |homes| homes.to_string());
    report_unknown_server(&homes, draft);
    Ok(homes)
}

fn read_mount(name: &str, mount: &Setting<'_>, draft: &mut Draft) -> Result<()> {
    mount.entries()?;
    let point = mount.get("mountpoint");
    let point: AbsolutePath = point.required(point.parse("an absolute path")?)?;
    // az-hop fills in its templates once it has made the volume.
    let known = |key| Ok::<_, anyhow::Error>(mount.get(key).text()?.filter(|text| !text.contains("{{")));
    let is_made = matches!(mount.get("type").text()?, Some("anf" | "azurefiles"));
    let Some((server, export)) = known("server")?.zip(known("export")?).filter(|_| !is_made) else {
        mount.take();
        report_unknown_server(point.as_str(), draft);
        return Ok(());
    };
    let options = match known("options")? {
        None if name == "home" || mount.get("options").is_set() => DEFAULT_OPTIONS,
        options => options.unwrap_or_default(),
    };
    let option_name = |option: &str| option.split('=').next().unwrap_or_default().to_owned();
    let options = options.split(',').map(str::trim).filter(|option| !option.is_empty());
    let (refused, options): (Vec<_>, Vec<_>) = options.partition(|it| REFUSED_OPTIONS.contains(&&*option_name(it)));
    refused.iter().for_each(|it| draft.not_carried(format!("the option `{}` of the mount {point}", option_name(it))));

    let entry = &mut draft.role(NFS_CLIENT)["mounts"][point.as_str()];
    *entry = json!({"type": "nfs", "source": format!("{server}:/{}", export.trim_start_matches('/'))});
    if !options.is_empty() {
        entry["options"] = options.join(",").into();
    }
    Ok(())
}

fn report_unknown_server(point: &str, draft: &mut Draft) {
    draft.not_carried(format!(
        "the mount {point}, whose server is known only after a deployment; add it to `{NFS_CLIENT}`"
    ));
}
