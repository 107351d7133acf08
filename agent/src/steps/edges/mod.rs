//! What waits for what, and why: the rules behind `dependencies`, and those for items that the spec has dropped.
//!
//! Any spec can follow any other, because an item that the spec has dropped waits only for other dropped items, and for
//! what waits for nothing dropped, such as a mount that is in place already. So a circle can only be among the items of one spec, and is then reported.

mod circles;
mod paths;
#[cfg(test)]
mod tests;
mod worked;

use std::collections::BTreeSet;

use muster_proto::{
    Spec,
    StepName::{self, *},
    spec::{After, Mount, Order, Rule, Source},
};

use super::{
    Step, accounts, all, dependencies, firewall, hooks, kernel, mounts,
    packages::{self, repository, shell, upgrade},
    program, samba, services, ssh, step, time,
};
use crate::{
    engine::{Dependency, Key, after, needs, once_tried},
    host::systemd::is_unit_file,
    plan::Context,
};

pub(super) use circles::fail_circles;

pub(super) struct Edges<'a> {
    context: &'a Context,
    pub spec: &'a Spec,
    order: Order,
    named: BTreeSet<Key>,
    /// What the ledger has a trace of, and the spec neither names nor holds.
    dropped: BTreeSet<Key>,
    traced: BTreeSet<Key>,
    /// The packages that other steps need.
    implied: BTreeSet<&'static str>,
}

/// For whatever goes to a web server.
fn fetching() -> Vec<Dependency> {
    vec![after(Dns), after(time::clock_key()), needs(Proxy)]
}

impl<'a> Edges<'a> {
    pub fn new(context: &'a Context) -> Self {
        let spec = &context.desired.spec;
        let (mut named, mut dropped, mut traced) = <(BTreeSet<_>, BTreeSet<_>, BTreeSet<_>)>::default();
        for step in all() {
            for (item, is_named) in step::items(step, context) {
                if is_named { &mut named } else { &mut dropped }.insert(Key::new(step.name, item));
            }
            let traces = context.ledger.read(|records| records.items(step.name));
            traced.extend(traces.into_iter().map(|item| Key::new(step.name, item)));
        }
        let implied = step::implied_packages(context).collect();
        Self { context, spec, order: Order::of(spec), named, dropped, traced, implied }
    }

    pub fn of(&self, step: &Step, key: &Key) -> Vec<Dependency> {
        if self.dropped.contains(key) {
            return self.of_dropped(key);
        }
        let mut edges = dependencies(self, key);
        if step.unsafe_to_interrupt {
            edges.push(after(upgrade::key()));
        }
        let packages = step::packages(step, self.context, &key.item);
        edges.extend(packages.into_iter().map(|name| needs(Key::new(Packages, name))));
        self.eased_if_it_has_worked(key, edges)
    }

    fn of_dropped(&self, key: &Key) -> Vec<Dependency> {
        match key.step {
            Files => [self.of_dropped_path(key), self.before_readers(&key.item)].concat(),
            Disks | Exports | Mounts => self.of_dropped_path(key),
            // Another firewall has these ports open to all, and relies on this table.
            Firewall if key.item == Rule::ITEM => vec![after(Key::new(Firewall, firewall::others::ITEM))],
            Firewall => Vec::from_iter(samba::before_closing_ports(self.spec)),
            _ => Vec::new(),
        }
    }

    pub fn of_firewall(&self, item: &str) -> Vec<Dependency> {
        let has_users = self.spec.metadata_guard.as_ref().is_some_and(|guard| !guard.users.is_empty());
        match item {
            // The old port has to stay open until sshd is known to work on the new one.
            Rule::ITEM => vec![needs(Ssh)],
            firewall::others::ITEM => {
                let rules = (!self.spec.firewall.is_empty()).then(|| needs(Key::new(Firewall, Rule::ITEM)));
                [Ssh, Packages, Exports].map(once_tried).into_iter().chain(rules).collect()
            }
            // Whatever makes the accounts that may reach the metadata service.
            _ if has_users => [Accounts, Packages, Directory].map(once_tried).into(),
            _ => Vec::new(),
        }
    }

    pub fn of_package(&self, item: &str) -> Vec<Dependency> {
        let spec = self.spec;
        let mut edges = fetching();
        if item.starts_with(repository::PREFIX) {
            return edges;
        } else if item.starts_with(shell::PREFIX) {
            let packages = self.named_in(Packages).filter(|key| packages::is_package(&key.item));
            return packages.cloned().map(after).chain([after(Accounts)]).collect();
        }
        // Without its repository, a package of the same name would come from elsewhere.
        let kind = if spec.packages.contains_key(item) || item == upgrade::ITEM { needs } else { after };
        edges.extend(repository::items(spec).map(|item| kind(Key::new(Packages, item))));
        if !packages::is_package(item) {
            return edges;
        }
        // Debian starts a service as it installs it.
        edges.extend([kind(upgrade::key()), after(services::conditions_key())]);
        // A package that makes its own user, as munge does, must find the spec's ids in place.
        let accounts_need_it = item == "sudo" && !self.context.host.has_program("visudo");
        if !(accounts_need_it || spec.users.is_empty() && spec.groups.is_empty()) {
            edges.push(after(Accounts));
        }
        // A disk that is mounted later would hide what the package has put in /opt or /var/lib.
        if !(self.implied.contains(item) || spec.disks.is_empty()) {
            edges.push(once_tried(Disks));
        }
        edges
    }

    pub fn of_mount(&self, key: &Key, mount: &Mount) -> Vec<Dependency> {
        let spec = self.spec;
        let mut edges = self.of_mount_point(key);
        // The admin's home and keys have to be out of the way.
        edges.extend([after(Accounts), once_tried(Ssh)]);
        if mount.source.server().is_some() {
            edges.extend([Hosts, Dns].map(after));
        }
        if mount.option("sec").is_some_and(|flavour| flavour.contains("krb5")) {
            edges.push(needs(Directory));
        }
        if let Source::Bind(source) = &mount.source {
            edges.extend(self.points_around(source.as_str()).map(needs));
            // Otherwise systemd would make the directory, with a mode of its own.
            if spec.files.contains_key(source) && !source.as_path().starts_with(&key.item) {
                edges.push(after(Key::new(Files, source.as_str())));
            }
        }
        if matches!(mount.source, Source::Lustre(_) | Source::Cvmfs(_)) {
            // The inventory's own packages and files may bring the client and its settings.
            let settings = spec.files.keys().filter(|file| mounts::clients::is_setting(file.as_str()));
            edges.extend(settings.map(|file| after(Key::new(Files, file.as_str()))));
            edges.extend([Packages, Kernel].map(after));
        }
        if matches!(mount.source, Source::Cvmfs(_)) {
            edges.extend(self.points_around(mounts::clients::CVMFS_CACHE).map(needs));
            edges.extend(mounts::clients::cvmfs_configuration(spec, mount).map(|at| after(Key::new(Mounts, at))));
        }
        edges.retain(|edge| edge.on != *key);
        edges
    }

    pub fn of_file(&self, path: &str) -> Vec<Dependency> {
        let mut edges = self.of_path(path);
        // A package may bring the file's directory, its owner or a default that it replaces.
        edges.push(after(Packages));
        edges.extend(self.of_file_in_tree(path));
        if self.spec.files.get(path).is_some_and(|file| file.download.is_some()) {
            edges.extend(fetching().into_iter().chain([after(Hosts)]));
        }
        edges.extend(self.before_readers(path));
        let names = self.spec.files.get(path).into_iter().flat_map(|file| file.owner.iter().chain(&file.group));
        if names.map(|name| name.as_str()).any(|name| name != "root" && name.parse::<u32>().is_err()) {
            edges.extend([after(Accounts), after(Directory)]);
        } else if accounts::home::items(self.context).any(|home| home == path) {
            edges.push(after(Accounts));
        }
        edges
    }

    /// For a file that is written or taken away.
    fn before_readers(&self, path: &str) -> Vec<Dependency> {
        if ssh::login::is_gate(path) {
            // Only a login that works can be seen to break.
            vec![after(Ssh), after(Accounts)]
        } else if is_unit_file(path) {
            // systemd can disable a unit only while its file is there.
            self.dropped.iter().filter(|key| key.step == Services).cloned().map(after).collect()
        } else {
            Vec::new()
        }
    }

    pub fn modules(&self) -> impl Iterator<Item = Key> {
        self.named_in(Kernel).filter(|key| key.item.starts_with(kernel::MODULE)).cloned()
    }

    pub fn of_service(&self, item: &str) -> Vec<Dependency> {
        if item == services::ready_key().item {
            return self.listed_before(&After::Ready).chain([needs(services::conditions_key())]).collect();
        }
        if !self.spec.services.contains_key(item) {
            return Vec::new();
        }
        let mut edges = self.of_program(&Key::new(Services, item));
        // Started too early, it would write its data to the root disk.
        edges.push(needs(Disks));
        edges.extend([Hostname, Hosts, Accounts, Packages].map(after));
        edges.extend([Ssh, Directory, Mounts, Files, Kernel, Firewall].map(once_tried));
        edges.push(after(services::conditions_key()));
        edges
    }

    /// A service, a hook or a check follows its `after`, and the files that it reads.
    pub fn of_program(&self, key: &Key) -> Vec<Dependency> {
        let files = self.files_read_by(key).into_iter().map(|path| needs(Key::new(Files, path)));
        self.listed_before(&After::Item(key.step, key.item.clone())).chain(files).collect()
    }

    fn files_read_by(&self, key: &Key) -> Vec<&'a str> {
        let (spec, item) = (self.spec, key.item.as_str());
        let files = match key.step {
            Services => services::watched_files(self.context, item),
            Hooks => spec.hooks.get(item).map(|hook| hooks::watched(spec, hook)),
            Checks => spec.checks.get(item).map(|check| program::files_in(spec, &check.program)),
            _ => None,
        };
        files.unwrap_or_default()
    }

    fn listed_before(&self, later: &After) -> impl Iterator<Item = Dependency> + use<> {
        self.order.before(later).into_iter().map(|earlier| match earlier {
            After::Ready => needs(services::ready_key()),
            After::Step(step) => needs(step),
            After::Item(step, name) => needs(Key::new(step, name)),
        })
    }

    fn named_in(&self, step: StepName) -> impl Iterator<Item = &Key> {
        self.named.range(Key::from(step)..).take_while(move |key| key.step == step)
    }
}
