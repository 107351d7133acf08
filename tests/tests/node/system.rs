//! The kernel's settings, the machine's names and its resolver, each against what the image has to say on it.

use anyhow::Result;
use muster_tests::lab::{Container, Lab, stage};

use crate::site::{self, N1, prints, reports, succeeds};

pub fn stages(lab: &Lab, node: &Container) -> Result<()> {
    stage("sysctls and limits are set, and given back", || kernel(lab, node))?;
    stage("a sysctl stands against the machine's own files", || rival_sysctls(lab, node))?;
    stage("the node's name is its own, and resolves to its address", || names(node))?;
    stage("resolved uses the inventory's servers", || resolver(lab, node))
}

fn kernel(lab: &Lab, node: &Container) -> Result<()> {
    // A container may set only the sysctls of its own network.
    let read = "sysctl -n net.ipv4.ip_local_port_range net.ipv4.tcp_fin_timeout; ulimit -Sn";
    let before = node.sudo(read)?;
    let role = |timeout: &str| {
        format!(
            "kernel:
  sysctl: {{net.ipv4.ip_local_port_range: 20000  60000, net.ipv4.tcp_fin_timeout: {timeout}}}
  limits: {{root: {{nofile: {{soft: 777}}}}}}"
        )
    };
    succeeds(lab, &role("0x10"))?;
    prints(node, read, "20000 60000 16 777")?;
    node.changes_nothing()?;
    reports(lab, &role("soon").replace("20000", "30000"), &["kernel sysctl: failed", "tcp_fin_timeout to soon"])?;
    node.wait_until(
        "nothing is half set",
        "sysctl -n net.ipv4.ip_local_port_range | grep ^20000; grep 0x10 /etc/sysctl.d/zz-muster.conf",
    )?;
    let too_many = "kernel: {limits: {root: {nofile: 2000000000}}}";
    reports(lab, too_many, &["kernel limits: failed", "set `fs.nr_open: 2000000000`"])?;
    succeeds(lab, "vars: {}")?;
    prints(node, &format!("{read}; find /etc/sysctl.d /etc/security -name '*muster*'"), &before)
}

fn rival_sysctls(lab: &Lab, node: &Container) -> Result<()> {
    let files = "cat /etc/sysctl.conf /etc/sysctl.d/*";
    node.sudo(
        "printf 'net/ipv4/tcp_fin_timeout=41\\nnet.ipv4.tcp_retries2 = 9\\n' >>/etc/sysctl.conf
        echo 'net.ipv4.tcp_keepalive_time = 42' >/etc/sysctl.d/zzz.conf
        printf -- '-net.ipv4.conf.all.rp_filter\\nnet.ipv4.conf.host0.rp_filter = 1\\n' >/etc/sysctl.d/10-image.conf",
    )?;
    let before = node.sudo(&format!("{files}; sysctl -n net.ipv4.conf.host0.rp_filter"))?;
    let sysctls = "kernel: {sysctl: {net.ipv4.tcp_fin_timeout: 31, net.ipv4.tcp_keepalive_time: 32, \
        'net.ipv4.conf.*.rp_filter': 2, net.ipv4.conf.lo.rp_filter: 0}}\n";
    succeeds(lab, sysctls)?;
    let read = "sysctl -n net.ipv4.tcp_{fin_timeout,keepalive_time} net.ipv4.conf.{all,default,host0,lo}.rp_filter";
    prints(node, read, "31 32 2 2 2 0")?;
    // Each fails for the names that a container may not set.
    for reload in ["sysctl --system", "/lib/systemd/systemd-sysctl"] {
        let script = format!(
            "sysctl -q net.ipv4.conf.{{all,host0}}.rp_filter=0 net.ipv4.tcp_retries2=5; {reload} &>/dev/null || true
            {read} net.ipv4.tcp_retries2"
        );
        prints(node, &script, "31 32 2 2 2 0 9")?;
    }
    node.changes_nothing()?;

    let own_file = format!("{sysctls}files: {{/etc/sysctl.conf: {{content: 'net.ipv4.tcp_fin_timeout = 5'}}}}");
    reports(lab, &own_file, &["kernel sysctl: failed", "/etc/sysctl.conf under `files` sets it to 5"])?;
    succeeds(lab, "vars: {}")?;
    prints(node, &format!("{files}; sysctl -n net.ipv4.conf.host0.rp_filter"), &before)
}

fn names(node: &Container) -> Result<()> {
    node.sudo("printf '127.0.0.1 localhost n1\\n::1 localhost n1.lab.test\\n' >/etc/hosts")?;
    node.converge()?;
    let resolve = "for name in n1 n1.lab.test; do getent ahosts $name; done | cut -d' ' -f1 | sort -u";
    prints(node, &format!("{resolve}; hostname -f"), &format!("{} n1.lab.test", N1.address))?;
    prints(node, "getent -s files ahostsv4 localhost | cut -d' ' -f1 | sort -u", "127.0.0.1")?;

    // As Google's hook does when a link comes up.
    node.wait_until("the agent is back", "muster-agent status")?;
    node.sudo("hostnamectl set-hostname instance-7")?;
    node.wait_until("it has its name", "test $(hostname).$(hostnamectl --static).$(cat /etc/hostname) = n1.n1.n1")?;
    node.sudo("hostname instance-8")?;
    node.wait_until("it has its name again", "test $(hostname) = n1").map(drop)
}

fn resolver(lab: &Lab, node: &Container) -> Result<()> {
    node.sudo("printf '[Resolve]\\nDNS=\\nDNS=10.77.0.9\\n' >/etc/systemd/resolved.conf.d/vendor.conf")?;
    site::apply(lab, &site::lone("dns: {servers: [10.77.0.1], search: [lab.test]}"))?;
    site::wait(lab)?;
    prints(node, "resolvectl dns | grep Global; grep ^search /etc/resolv.conf", "Global: 10.77.0.1 search lab.test")?;
    succeeds(lab, "vars: {}")?;
    prints(node, "resolvectl dns | grep Global", "Global: 10.77.0.9")
}
