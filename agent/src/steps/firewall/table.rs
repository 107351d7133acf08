//! One table: its file, the unit that loads it at boot, and a loading that is undone if it does harm.

use anyhow::{Context as _, Result};

use crate::{
    host::{
        Access, Command, Entry, Host,
        systemd::{UNIT_DIRECTORY, systemctl},
    },
    plan::{Context, Plan, parent},
    steps::fingerprint,
};

pub struct Table {
    pub name: &'static str,
    pub file: &'static str,
    pub unit: &'static str,
    pub description: &'static str,
}

impl Table {
    /// `works` is asked before and after the rules are loaded. What held before must still hold.
    pub fn plan(&'static self, plan: &mut Plan, body: &str, works: fn(&Context) -> Result<()>) -> Result<()> {
        let Self { name, file, unit, .. } = self;
        plan.config(file, &self.text(body))?;
        plan.unit(unit, &self.unit_text(), "sysinit.target")?;
        let changed = plan.finish_files()?;
        if !changed && self.listing(plan.host)?.is_some_and(|listing| Some(listing) == plan.note()) {
            return Ok(());
        }
        let load = move |context: &Context| {
            let worked = works(context).is_ok();
            self.load(&context.host)?;
            if worked { works(context).context("with the new rules") } else { Ok(()) }
        };
        plan.trial(format!("load the table {name}"), load, move |context| self.load(&context.host));
        let key = plan.key.clone();
        plan.check(move |context| {
            let listing = self.listing(&context.host)?;
            context.ledger.change(|records| records.set_note(&key, listing))
        });
        if changed {
            plan.reload_systemd();
        }
        plan.run(systemctl("start --no-block", &[unit]));
        Ok(())
    }

    pub fn plan_removal(&self, plan: &mut Plan) -> Result<()> {
        // So that the table is still deleted after a crash.
        plan.remember(Some(String::new()));
        if plan.host.exists(&format!("{UNIT_DIRECTORY}/{}", self.unit)) {
            plan.run(systemctl("stop", &[self.unit]));
        }
        if plan.finish_files()? {
            plan.reload_systemd();
        }
        // After its file, or the watcher would load it again.
        if self.listing(plan.host)?.is_some() {
            plan.run(self.nft("delete"));
        }
        plan.remember(None);
        Ok(())
    }

    /// One transaction, which replaces the table whether or not it is there.
    fn text(&self, body: &str) -> String {
        let name = self.name;
        format!("table inet {name}\ndelete table inet {name}\ntable inet {name} {{\n{body}}}\n")
    }

    /// With no plan, and for this boot only.
    pub fn install(&self, host: &Host, body: &str) -> Result<()> {
        host.make_directory(parent(self.file), Access::root(0o755))?;
        host.write(self.file, &Entry::File { content: self.text(body).into(), access: Access::root(0o644) })?;
        self.load(host)
    }

    pub fn load_if_gone(&self, host: &Host) -> Result<()> {
        if host.exists(self.file) && self.listing(host)?.is_none() {
            tracing::warn!("something has deleted the table {}; loading it again", self.name);
            self.load(host)?;
        }
        Ok(())
    }

    fn nft(&self, verb: &str) -> Command {
        Command::new("nft", ["--stateless", verb, "table", "inet", self.name])
    }

    /// A digest of what the kernel holds. nft rewords rules, so it can be compared only with an earlier one.
    fn listing(&self, host: &Host) -> Result<Option<String>> {
        if !host.has_program("nft") {
            return Ok(None);
        }
        let output = host.output(&self.nft("list"))?;
        Ok(output.status.success().then(|| fingerprint(&output.stdout)))
    }

    /// Makes the kernel hold what the file says, or nothing if there is no file.
    fn load(&self, host: &Host) -> Result<()> {
        if host.exists(self.file) {
            host.run(&Command::new("nft", ["--file", self.file])).map(drop)
        } else {
            host.output(&self.nft("delete")).map(drop)
        }
    }

    /// Loads the rules at boot before the network is up, and again when `nftables.service` flushes them.
    fn unit_text(&self) -> String {
        let Self { description, file, .. } = self;
        format!(
            "[Unit]\nDescription={description}\nDefaultDependencies=no\nAfter=nftables.service\n\
             Wants=network-pre.target\nBefore=network-pre.target\nPartOf=nftables.service\n\
             ReloadPropagatedFrom=nftables.service\n\n[Service]\nType=oneshot\nRemainAfterExit=yes\n\
             ExecStart=/usr/sbin/nft --file {file}\nExecReload=/usr/sbin/nft --file {file}\n"
        )
    }
}
