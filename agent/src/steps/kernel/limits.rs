//! The resource limits that pam_limits gives a login.

use std::fmt::Write;

use anyhow::{Result, bail};
use muster_proto::SysctlName;

use crate::{engine::Waiting, plan::Plan};

/// Of two values for one limit, the later file's counts.
const FILE: &str = "/etc/security/limits.d/zz-muster.conf";

pub fn plan(plan: &mut Plan) -> Result<()> {
    let kernel = &plan.spec.kernel;
    if kernel.limits.is_empty() {
        return Ok(());
    }
    let nr_open: SysctlName = "fs.nr_open".parse()?;
    let ceiling: u64 = plan.host.sysctl(&nr_open)?.parse()?;
    let (mut text, mut highest) = (String::new(), 0);
    for (whom, limits) in &kernel.limits {
        for (item, limit) in limits {
            for (kind, amount) in [("soft", &limit.soft), ("hard", &limit.hard)] {
                match amount.as_ref().map(|amount| (amount, amount.as_str().parse::<u64>())) {
                    // The kernel would refuse it, and pam_limits then ignores the limit or refuses the login.
                    Some((_, Ok(files))) if item.as_str() == "nofile" && files > ceiling => {
                        highest = highest.max(files);
                        writeln!(text, "{whom} {kind} {item} {ceiling}")?;
                    }
                    Some((amount, _)) => writeln!(text, "{whom} {kind} {item} {amount}")?,
                    None => {}
                }
            }
        }
    }
    if highest > 0 {
        let asked = kernel.sysctl.get(&nr_open).and_then(|value| value.as_str().parse::<u64>().ok());
        plan.check(move |_| match asked {
            Some(asked) if asked >= highest => bail!(Waiting::because("waits for `kernel sysctl` to raise fs.nr_open")),
            _ => bail!(
                "`nofile` is {highest}, and the kernel allows {ceiling}, which logins get; set `fs.nr_open: {highest}` \
                 under `kernel.sysctl`"
            ),
        });
    }
    if text.is_empty() { Ok(()) } else { plan.config(FILE, &text) }
}
