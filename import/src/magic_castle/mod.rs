//! Magic Castle. `main.tf` says what a cluster is to be, and `terraform_data.yaml` what was built from that. Either is
//! read into a `Castle`, whose tags become roles.

mod convert;
mod expressions;
mod main_tf;
mod terraform;
mod terraform_data;
mod volumes;

use std::{net::IpAddr, path::Path};

use anyhow::Result;
use ipnet::IpNet;
use muster_inventory::Position;

use self::volumes::Volume;
use super::{
    draft::{Draft, is_public_key},
    input::{self, Input},
    names::identifier,
    settings::Setting,
};

#[derive(Default)]
struct Castle {
    name: Option<String>,
    domain: Option<String>,
    cloud: Option<&'static str>,
    network: Option<IpNet>,
    admin: String,
    keys: Vec<String>,
    guests: u32,
    instances: Vec<Instances>,
}

/// Machines that differ only in name.
#[derive(Default)]
struct Instances {
    names: Vec<String>,
    prefix: String,
    tags: Vec<String>,
    ip: Option<IpAddr>,
    public_ip: Option<IpAddr>,
    gpus: Option<u32>,
    volumes: Vec<Volume>,
}

impl Instances {
    fn has(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

pub fn import(path: &Path, input: &mut Input, draft: &mut Draft) -> Result<()> {
    let file = input.read(path)?;
    if input::file_name(path).ends_with(".tf.json") {
        return Err(file.error(Position::START, "Terraform's JSON form is not read; import terraform_data.yaml"));
    }
    let word = file.first_line().split_whitespace().next().unwrap_or_default();
    let looks_like_yaml = word.starts_with(['{', '%']) || word == "---" || word.ends_with(':');
    let castle = if looks_like_yaml || ["yaml", "yml", "json"].contains(&input::extension(path)) {
        terraform_data::read(&file, &input.yaml(&file)?, draft)?
    } else {
        main_tf::read(&file, input::directory_of(path), input, draft)?
    };
    convert::convert(&castle, draft)
}

/// The settings that have the same names in both files.
fn read_accounts(settings: &Setting<'_>, draft: &mut Draft) -> Result<Castle> {
    const MAX_GUESTS: u32 = muster_inventory::HostedDirectory::MAX_USERS as u32;
    let mut keys = Vec::new();
    for item in settings.get("public_keys").items() {
        let lines = item.text()?.unwrap_or_default().lines().map(str::trim);
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if is_public_key(line) {
                keys.push(line.replace('\t', " "));
            } else {
                draft.not_carried(format!("what is not an SSH public key in `{}`", item.path));
            }
        }
    }
    let guests = settings.get("nb_users").number()?.unwrap_or(0);
    if guests > MAX_GUESTS {
        return Err(settings
            .get("nb_users")
            .error(format!("is over {MAX_GUESTS}, the most users of a hosted directory")));
    }
    Ok(Castle {
        name: settings.get("cluster_name").text()?.map(str::to_lowercase),
        admin: settings.get("sudoer_username").text()?.unwrap_or("centos").to_owned(),
        keys,
        guests,
        ..Castle::default()
    })
}

fn read_tags(tags: &Setting<'_>, draft: &mut Draft) -> Result<Vec<String>> {
    let mut roles = indexmap::IndexSet::new();
    for tag in tags.list::<String>("a tag")? {
        if identifier(&tag) != tag {
            draft.note(format!("tag renamed: {tag} to {}", identifier(&tag)));
        }
        roles.insert(identifier(&tag));
    }
    Ok(roles.into_iter().collect())
}
