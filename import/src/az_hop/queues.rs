//! Queues, whose machines CycleCloud starts and names.

use anyhow::Result;
use serde_json::json;

use super::{MEMBER, NFS_CLIENT, has};
use crate::{
    draft::Draft,
    images,
    limits::{MAX_HOSTS, too_many_hosts},
    names::{Unique, label},
    settings::Setting,
};

const ROLES: [&str; 3] = [MEMBER, NFS_CLIENT, "compute"];

pub fn read(config: &Setting<'_>, names: &mut Unique, draft: &mut Draft) -> Result<()> {
    let mut total = 0;
    for queue in config.get("queues").items() {
        queue.entries()?;
        let given = queue.get("name").required(queue.get("name").text()?)?;
        queue.get("image").text()?.inspect(|image| images::report(draft, image));
        let size = size(&queue)?;
        if size == Some(0) {
            draft.not_carried(format!("the queue `{given}`, which has room for no machine"));
            continue;
        }
        total += size.unwrap_or(1) as usize;
        if total > MAX_HOSTS {
            return Err(queue.error(format!("is too large: {}", too_many_hosts())));
        }
        let name = names.claim(&label(given));
        if name != given {
            draft.note(format!("queue renamed: {given} to {name}"));
        }
        let members = match size {
            Some(size) => format!("{name}-[1-{size}]").into(),
            None => draft.placeholder(&format!("{name}-[1-1]"), format!("set the size of `pools.{name}.names`")),
        };
        draft.top["pools"][name] =
            json!({"names": members, "name_from": "hostname", "roles": ROLES, "allow_from": ["compute"]});
    }
    if total > 0 {
        ROLES.iter().for_each(|role| _ = draft.role(role));
        draft
            .note("a pool admits only the hostnames in its `names`; compare these with the ones that CycleCloud gives");
        if !has(draft, "networks", "compute") {
            draft.unknown_network("compute", "the compute subnet, from which the pools may enrol");
        }
    }
    Ok(())
}

/// In machines. Older files give only a number of cores.
fn size(queue: &Setting<'_>) -> Result<Option<u32>> {
    if let Some(count) = queue.get("max_count").number()? {
        return Ok(Some(count));
    }
    let each = queue.get("vm_size").text()?.and_then(cores);
    Ok(queue.get("max_core_count").number()?.zip(each).map(|(all, each)| all / each))
}

/// From a name such as `Standard_HB120rs_v3`, or `Standard_HB120-96rs_v3` with fewer cores in use.
fn cores(size: &str) -> Option<u32> {
    let size = size.to_ascii_lowercase();
    let mut parts = size.strip_prefix("standard_")?.split('_');
    let (model, version) = (parts.next()?, parts.next_back().unwrap_or_default());
    let (family, rest) = model.split_at(model.find(|c: char| c.is_ascii_digit())?);
    // The oldest families number their sizes, and not their cores.
    if matches!((family, version), ("a", "") | ("d" | "ds", "" | "v2" | "promo") | ("g" | "gs", _)) {
        return None;
    }
    let in_use = rest.rsplit('-').next()?.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    in_use.parse().ok().filter(|cores| *cores > 0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_cores_from_a_size() {
        let sizes = ["Standard_F2s_v2", "Standard_HB120-96rs_v3", "Standard_NC24ads_A100_v4", "Standard_D3_v2", "big"];
        assert_eq!(sizes.map(super::cores), [Some(2), Some(96), Some(24), None, None]);
    }
}
