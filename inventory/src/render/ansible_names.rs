//! The variables that Ansible always defines, and what to write for each.

/// These begin the names of settings, which are undefined in Ansible too unless someone sets them.
const SETTINGS: [&str; 7] = ["become", "connection", "host", "port", "python_interpreter", "ssh_", "user"];

pub fn advice(name: &str) -> Option<String> {
    let advice = match name {
        "inventory_hostname" | "inventory_hostname_short" | "ansible_hostname" => "write `node.name`",
        "ansible_fqdn" => "write `node.fqdn`",
        "ansible_default_ipv4" => "write `node.ip`",
        "ansible_managed" => "set it in `vars`",
        "group_names" => "write `node.roles`",
        "groups" => "write `roles.NAME`, which lists nodes",
        "hostvars" => "write `nodes[NAME].vars`",
        _ if SETTINGS.iter().any(|setting| name.strip_prefix("ansible_").is_some_and(|it| it.starts_with(setting))) => {
            return None;
        }
        _ if name.starts_with("ansible_") => "templates see no facts, so use `node.expect`, or set it in `vars`",
        _ => return None,
    };
    Some(format!("`{name}` is Ansible's own; {advice}"))
}
