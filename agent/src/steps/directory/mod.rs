//! Membership of a directory: the join, sssd, and the hooks that let its users log in.

mod active_directory;
mod cause;
mod freeipa;
mod ldap;
mod logins;
mod membership;
mod sssd;

use anyhow::Result;
use muster_proto::{StepName, spec::Provider};

use super::{Step, one_item_if, package_unless_present};
use crate::{
    host::Family,
    plan::{Context, Plan},
};

pub const STEP: Step = Step {
    packages,
    unsafe_to_interrupt: true,
    ..Step::new(StepName::Directory, |context| one_item_if(context.desired.spec.directory.is_some()), plan)
};

/// Holds the inventory's `ca_file`.
const CA_FILE: &str = "/etc/muster/directory-ca.pem";

fn packages(context: &Context, _: &str, family: Family) -> Vec<&'static str> {
    let Some(directory) = &context.desired.spec.directory else { return Vec::new() };
    let own: &[_] = match (&directory.provider, family) {
        (Provider::ActiveDirectory(_), Family::Debian) => {
            &["adcli", "sssd-ad", "libsasl2-modules-gssapi-mit", "bind9-dnsutils"]
        }
        (Provider::ActiveDirectory(_), Family::RedHat) => &["adcli", "sssd-ad", "bind-utils"],
        (Provider::Freeipa(_), Family::Debian) => &["freeipa-client", "ldap-utils"],
        (Provider::Freeipa(_), Family::RedHat) => &["ipa-client", "openldap-clients"],
        (Provider::Ldap(_), Family::Debian) => &["sssd-ldap", "ldap-utils"],
        (Provider::Ldap(_), Family::RedHat) => &["sssd-ldap", "openldap-clients"],
    };
    let hooks =
        if family == Family::Debian { ["libnss-sss", "libpam-sss"] } else { ["authselect", "oddjob-mkhomedir"] };
    let sudo =
        if directory.sudo_groups.is_empty() { Vec::new() } else { package_unless_present(context, "visudo", "sudo") };
    [own, &hooks, &sudo].concat()
}

fn plan(plan: &mut Plan) -> Result<()> {
    let directory = plan.spec.directory.as_ref();
    let leaves_freeipa =
        freeipa::has_enrolled(plan) && !directory.is_some_and(|new| matches!(new.provider, Provider::Freeipa(_)));
    let Some(directory) = directory.filter(|_| !leaves_freeipa) else {
        sssd::plan_stop(plan)?;
        if leaves_freeipa {
            freeipa::plan_leave(plan);
        }
        plan.remember(None);
        plan.incomplete = directory.is_some();
        return Ok(());
    };
    let settings = match &directory.provider {
        Provider::ActiveDirectory(domain) => active_directory::plan(plan, &directory.domain, domain)?,
        Provider::Freeipa(ipa) => freeipa::plan(plan, directory, ipa)?,
        Provider::Ldap(ldap) => ldap::plan(plan, ldap)?,
    };
    if !plan.incomplete {
        logins::plan_sudo(plan, directory)?;
        sssd::plan_service(plan, directory, settings)?;
        logins::plan_hooks(plan)?;
        logins::plan_check(plan, directory);
    }
    Ok(())
}
