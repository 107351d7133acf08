//! `terraform_data.yaml`, which Terraform leaves on the Puppet server. It knows addresses and disks.

use anyhow::Result;
use muster_inventory::yaml::Yaml;
use muster_proto::{DnsName, split_number};

use super::{Castle, Instances, read_accounts, read_tags, volumes};
use crate::{
    draft::Draft,
    input::File,
    limits::{MAX_HOSTS, too_many_hosts},
    settings::Settings,
};

pub fn read(file: &File, document: &Yaml, draft: &mut Draft) -> Result<Castle> {
    let settings = Settings::new(file, document);
    let terraform = settings.top().get("terraform");
    let instances = terraform.get("instances");
    if !instances.is_set() {
        return Err(instances.error("is missing, so this is not Magic Castle's terraform_data.yaml"));
    }
    let mut castle = read_accounts(&terraform.get("data"), draft)?;
    castle.domain = terraform.get("data.domain_name").parse::<DnsName>("a DNS name")?.map(|name| name.to_string());
    // The instances say the same.
    terraform.get("tag_ip").take();

    // Older releases list the volumes once, by tag.
    let shared = volumes::read_all(&terraform.get("volumes"))?;
    let entries = instances.entries()?;
    if entries.len() > MAX_HOSTS {
        return Err(instances.error(format!("is too large: {}", too_many_hosts())));
    }
    for (name, instance) in entries {
        instance.entries()?;
        let mut one = Instances {
            names: vec![name.to_owned()],
            prefix: instance.get("prefix").text()?.unwrap_or(split_number(name).0).to_owned(),
            tags: read_tags(&instance.get("tags"), draft)?,
            ip: instance.get("local_ip").parse("an address")?,
            public_ip: instance.get("public_ip").parse("an address")?,
            gpus: instance.get("specs.gpus").number()?.filter(|gpus| *gpus > 0),
            volumes: volumes::read_all(&instance.get("volumes"))?,
        };
        one.volumes.extend(shared.iter().filter(|volume| one.tags.contains(&volume.tag)).cloned());
        castle.instances.push(one);
    }
    settings.report_unread(draft, "terraform.instances");
    Ok(castle)
}
