//! Files of `/etc/sudoers.d`.

use anyhow::Result;

use crate::{
    host::{Access, Command},
    plan::{HEADER, Plan, Undo},
};

pub fn check(path: &str) -> Command {
    Command::new("visudo", ["--check", "--file", path])
}

/// One malformed file disables sudo for everyone, so `visudo` reads the rules before they are installed.
pub fn plan_rules(plan: &mut Plan, name: &str, rules: &str, undo: Undo) -> Result<()> {
    // sudo skips a file whose name has a dot.
    let path = format!("/etc/sudoers.d/muster-{}", name.replace('.', "+"));
    let text = format!("{HEADER}{rules}");
    if plan.host.read_text(&path)? != text {
        // sudo-rs before 0.2.11 cannot read them from its input.
        let draft = plan.host.temporary(text.as_str())?;
        plan.host.run(&check(draft.path()))?;
    }
    plan.file(&path, text, Access::root(0o440), undo)
}
