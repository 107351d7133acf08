//! The arguments of Magic Castle's module, with tags or in the older form that has none.

use std::path::Path;

use anyhow::Result;
use muster_proto::DnsName;

use super::{Castle, Instances, read_accounts, read_tags, terraform, volumes};
use crate::{
    draft::Draft,
    images,
    input::{File, Input},
    limits::{MAX_HOSTS, too_many_hosts},
    names::label,
    settings::{Setting, Settings},
};

const ARGUMENTS: [&str; 12] = [
    "source",
    "cluster_name",
    "domain",
    "image",
    "instances",
    "volumes",
    "storage",
    "public_keys",
    "sudoer_username",
    "nb_users",
    "guest_passwd",
    "subnet_cidr",
];
const CLOUDS: [&str; 5] = ["aws", "azure", "gcp", "openstack", "ovh"];

pub fn read(file: &File, directory: Option<&Path>, input: &mut Input, draft: &mut Draft) -> Result<Castle> {
    let arguments = terraform::module_arguments(file, directory, &ARGUMENTS, input, draft)?;
    let settings = Settings::new(file, &arguments);
    let module = settings.top();
    let mut castle = read_accounts(&module, draft)?;
    let domain = module.get("domain").parse::<DnsName>("a DNS name")?;
    castle.domain = castle.name.as_ref().zip(domain).map(|(name, domain)| format!("{}.{domain}", label(name)));
    castle.network = module.get("subnet_cidr").parse("a CIDR")?;

    // As in `git::https://github.com/ComputeCanada/magic_castle.git//aws?ref=14.0.0`.
    let source = module.get("source").text()?.and_then(|source| source.split('?').next()).unwrap_or_default();
    castle.cloud =
        CLOUDS.into_iter().find(|cloud| source.trim_end_matches('/').rsplit(['/', '-']).next() == Some(cloud));
    if castle.cloud.is_none() {
        draft.note("`cloud` is not set, since the module's `source` names none with a limit on user data");
    }
    report_image(&module, draft);

    let volumes = [volumes::read_all(&module.get("volumes"))?, volumes::read_sizes(&module.get("storage"))?].concat();
    let mut total = 0;
    for (key, kinds) in module.get("instances").entries()? {
        if !kinds.is_set() {
            return Err(kinds.error("has no value that Muster can work out; import terraform_data.yaml"));
        }
        for kind in kinds.items() {
            let count = kind.get("count");
            if count.is_listed() && !count.is_set() {
                return Err(count.error("has no value that Muster can work out; set its variable in terraform.tfvars"));
            }
            let count = count.number()?.unwrap_or(1) as usize;
            total += count;
            if total > MAX_HOSTS {
                return Err(kind.error(format!("is too large: {}", too_many_hosts())));
            }
            let mut instances = read_instances(key, &kind, count, draft)?;
            instances.volumes = volumes.iter().filter(|volume| instances.has(&volume.tag)).cloned().collect();
            if count == 0 {
                draft.not_carried(format!("`{}`, whose `count` is 0", kind.path));
            } else {
                castle.instances.push(instances);
            }
        }
    }
    for volume in volumes.iter().filter(|volume| !castle.instances.iter().any(|it| it.has(&volume.tag))) {
        draft.not_carried(format!("the volume `{}`, since no instance has the tag `{}`", volume.name, volume.tag));
    }
    settings.report_unread(draft, "instances");
    Ok(castle)
}

fn read_instances(key: &str, kind: &Setting<'_>, count: usize, draft: &mut Draft) -> Result<Instances> {
    kind.entries()?;
    let (prefix, tags) = if kind.get("tags").is_listed() {
        (key.to_owned(), read_tags(&kind.get("tags"), draft)?)
    } else {
        let tags = match key {
            "mgmt" => &["puppet", "mgmt", "nfs"][..],
            "login" => &["login", "public", "proxy"],
            "node" => &["node"],
            _ => return Err(kind.get("tags").error("is missing")),
        };
        let prefix = kind.get("prefix").text()?.map_or_else(|| key.to_owned(), |prefix| format!("{prefix}-{key}"));
        (prefix, tags.iter().map(|tag| tag.to_string()).collect())
    };
    report_image(kind, draft);
    if prefix.len() > 63 {
        return Err(kind.error("has a name of more than 63 characters"));
    }
    let names = (1..=count).map(|number| format!("{prefix}{number}")).collect();
    Ok(Instances { names, prefix, tags, ..Instances::default() })
}

/// On Azure it is a map of publisher, offer and SKU.
fn report_image(holder: &Setting<'_>, draft: &mut Draft) {
    let Some(image) = holder.get("image").take() else { return };
    let parts = ["publisher", "offer", "sku", "id"].iter().filter_map(|key| image.get(key)?.as_str());
    images::report(draft, &image.as_str().into_iter().chain(parts).collect::<Vec<_>>().join(":"));
}
