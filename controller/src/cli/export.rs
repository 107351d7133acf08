//! `muster export`.

use std::path::{self, PathBuf};

use anyhow::Result;
use muster_proto::v1::{ExportFormat, ExportRequest, Nothing};
use serde_json::json;

use super::{Output, Target, values::SomeNodes};
use crate::{console, failure::bad_input};

#[derive(clap::Subcommand)]
pub enum Format {
    /// Host keys, for OpenSSH's UserKnownHostsFile
    KnownHosts,
    /// SSH settings that reach every node through the jump host, for OpenSSH's -F or Include
    SshConfig(OverSsh),
    /// Lines for /etc/hosts
    Hosts(SomeNodes),
    /// SSHFP records for a zone file
    Sshfp(SomeNodes),
    /// What an Ansible inventory script prints for --list
    Ansible(OverSsh),
    /// Targets for Prometheus's file_sd_configs
    Prometheus {
        #[command(flatten)]
        nodes: SomeNodes,
        /// The port to scrape [default: 9100]
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
        port: Option<u16>,
    },
    /// NodeName and NodeSet lines for slurm.conf
    Slurm(SomeNodes),
    /// Nodes, addresses and host keys, shaped like Magic Castle's terraform_data.yaml
    TerraformData(SomeNodes),
}

#[derive(clap::Args)]
pub struct OverSsh {
    #[command(flatten)]
    nodes: SomeNodes,
    /// The file where you saved `muster export known-hosts` [default: ssh's usual files]
    #[arg(long, value_name = "FILE")]
    known_hosts: Option<PathBuf>,
}

pub async fn run(target: &Target, format: Format, output: Output) -> Result<()> {
    // The field that holds a text under `-o json`. The other formats are JSON already.
    let (field, request) = match format {
        Format::KnownHosts => {
            let text = target.call(async |client| client.export_known_hosts(Nothing {}).await).await?.text;
            return output.result(&json!({"known_hosts": text}), || text.clone());
        }
        Format::SshConfig(options) => (Some("ssh_config"), options.request(ExportFormat::SshConfig)?),
        Format::Hosts(nodes) => (Some("hosts"), request(ExportFormat::Hosts, nodes)),
        Format::Sshfp(nodes) => (Some("sshfp"), request(ExportFormat::Sshfp, nodes)),
        Format::Slurm(nodes) => (Some("slurm"), request(ExportFormat::Slurm, nodes)),
        Format::Ansible(options) => (None, options.request(ExportFormat::Ansible)?),
        Format::Prometheus { nodes, port } => {
            (None, ExportRequest { port: port.map(Into::into), ..request(ExportFormat::Prometheus, nodes) })
        }
        Format::TerraformData(nodes) => (None, request(ExportFormat::TerraformData, nodes)),
    };
    let text = target.call(async |client| client.export(request).await).await?.text;
    match field {
        Some(field) => output.result(&json!({field: text}), || text.clone()),
        None => console::print(text),
    }
}

fn request(format: ExportFormat, nodes: SomeNodes) -> ExportRequest {
    ExportRequest { format: format.into(), selection: Some(nodes.into()), ..ExportRequest::default() }
}

impl OverSsh {
    fn request(self, format: ExportFormat) -> Result<ExportRequest> {
        let known_hosts_file = self.known_hosts.as_deref().map(absolute).transpose()?;
        Ok(ExportRequest { known_hosts_file, ..request(format, self.nodes) })
    }
}

pub fn absolute(file: &path::Path) -> Result<String> {
    let text = path::absolute(file)?.into_os_string().into_string();
    text.map_err(|_| bad_input(format!("the path {} is not UTF-8", file.display())))
}
