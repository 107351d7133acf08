//! Makes what a node sends safe to store and to print.

use muster_proto::{
    MAX_OUTPUT_BYTES, MOST_REPAIRS, plain_lines, plain_text,
    v1::{CommandOutput, Facts, Log, Report},
};

const MAX_CHARS: usize = 4096;

fn clean<const N: usize>(texts: [&mut String; N]) {
    // A report has thousands, and nearly all are plain already.
    let is_plain = |text: &str| {
        text.len() <= MAX_CHARS && text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text
    };
    for text in texts.into_iter().filter(|text| !is_plain(text)) {
        *text = plain_text(text, MAX_CHARS);
    }
}

pub fn clean_report(report: &mut Report) {
    clean([&mut report.error]);
    if let Some(agent) = &mut report.agent {
        clean([&mut agent.version, &mut agent.architecture, &mut agent.sha256, &mut agent.failure]);
        agent.failed_offer.iter_mut().for_each(|offer| clean([&mut offer.sha256]));
    }
    report.repairs.drain(..report.repairs.len().saturating_sub(MOST_REPAIRS));
    for repair in &mut report.repairs {
        clean([&mut repair.step, &mut repair.item, &mut repair.what, &mut repair.kept]);
    }
    report.maintenance.iter_mut().for_each(|it| clean([&mut it.failure, &mut it.boot_id]));
    for step in &mut report.steps {
        clean([&mut step.name, &mut step.item, &mut step.detail, &mut step.waits_for]);
    }
}

pub fn clean_output(output: &mut CommandOutput) {
    output.keep_ends(MAX_OUTPUT_BYTES);
    (output.stdout, output.stderr) = (plain_lines(&output.stdout), plain_lines(&output.stderr));
    output.keep_ends(MAX_OUTPUT_BYTES);
    clean([&mut output.detail]);
}

pub fn clean_log(log: &mut Log) {
    log.lines.iter_mut().for_each(|line| clean([&mut line.level, &mut line.text]));
}

pub fn clean_facts(facts: &mut Facts) {
    clean([&mut facts.hostname, &mut facts.kernel, &mut facts.arch, &mut facts.cpu_model, &mut facts.agent_version]);
    clean([&mut facts.reboot_reason]);
    if let Some(os) = &mut facts.os {
        clean([&mut os.id, &mut os.version, &mut os.name]);
    }
    if let Some(cloud) = &mut facts.cloud {
        clean([&mut cloud.name, &mut cloud.region, &mut cloud.zone, &mut cloud.instance_id, &mut cloud.instance_type]);
    }
    for disk in &mut facts.disks {
        clean([&mut disk.name, &mut disk.model, &mut disk.serial]);
    }
    for interface in &mut facts.interfaces {
        clean([&mut interface.name, &mut interface.mac]);
        interface.addresses.iter_mut().for_each(|address| clean([address]));
    }
    for mount in &mut facts.mounts {
        clean([&mut mount.path, &mut mount.source, &mut mount.r#type, &mut mount.options]);
    }
    for gpu in &mut facts.gpus {
        clean([&mut gpu.pci_address, &mut gpu.vendor, &mut gpu.pci_id, &mut gpu.model, &mut gpu.driver]);
    }
    for port in &mut facts.infiniband {
        clean([&mut port.device, &mut port.state, &mut port.rate, &mut port.link_layer]);
    }
}
