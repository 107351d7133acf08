//! Keys of one role that contradict each other, where one would win in silence or both would fail.

use std::path::Path;

use muster_proto::{AGENT_STATE, Spec, spec::ServiceState};

use super::item_at;
use crate::{reader::Read, role::RoleReader, yaml::Yaml};

pub fn check(r: &RoleReader<'_>, config: &Yaml, spec: &Spec) {
    let wanted = if spec.ssh.password_login { "yes" } else { "no" };
    for (path, file) in spec.files.iter().filter(|(path, _)| path.as_str().starts_with("/etc/ssh/sshd_config.d/")) {
        if password_setting(&file.content.to_string()).is_some_and(|value| value != wanted) {
            let message =
                format!("sshd would ignore PasswordAuthentication in {path}; set `ssh.password_login` instead");
            r.report(item_at(config, "files", path.as_str()), message);
        }
    }
    for path in spec.files.keys().filter(|path| Path::new(path.as_str()).starts_with(AGENT_STATE)) {
        r.report(item_at(config, "files", path.as_str()), format!("{AGENT_STATE} is the agent's own"));
    }
    for (service, key, is_used) in
        [("nfs-server", "exports", !spec.exports.is_empty()), ("sssd", "directory", spec.directory.is_some())]
    {
        if is_used && spec.services.get(service).is_some_and(|service| service.state == ServiceState::Stopped) {
            r.report(item_at(config, "services", service), format!("`{service}` is stopped, and `{key}` needs it"));
        }
    }
}

/// What stands before the first `Match`. Within a section, a file can override Muster's setting.
fn password_setting(text: &str) -> Option<String> {
    let text = text.to_lowercase().replace('=', " ");
    let settings = text.lines().map(str::split_whitespace).map(|mut words| (words.next(), words.next()));
    let mut global = settings.take_while(|(keyword, _)| *keyword != Some("match"));
    global.find(|(keyword, _)| *keyword == Some("passwordauthentication"))?.1.map(str::to_owned)
}
