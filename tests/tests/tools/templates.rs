//! Real Ansible renders the templates in `templates/`, and Muster must give the same bytes.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use muster_tests::{command::Run, sandbox::Cluster};
use serde_json::json;

use crate::in_repository;

#[test]
#[ignore = "needs Ansible: run make test as root"]
fn muster_renders_the_same_bytes_as_ansible() -> Result<()> {
    let (cluster, directory) = (Cluster::blank()?, in_repository("tests/tests/tools/templates").canonicalize()?);
    let mut names = Vec::new();
    for entry in fs::read_dir(&directory)? {
        names.extend(entry?.file_name().to_str().filter(|name| name.ends_with(".j2")).map(String::from));
    }
    ensure!(names.len() >= 8, "only {names:?}");

    let task = |name: &String| json!({"template": {"src": directory.join(name), "dest": cluster.path(name)}});
    let play = json!([{"hosts": "all", "gather_facts": false, "tasks": names.iter().map(task).collect::<Vec<_>>()}]);
    fs::write(cluster.path("play.json"), play.to_string())?;
    let mut ansible = Command::new("ansible-playbook");
    ansible.args(["-i", "n1,", "-c", "local", "-e", "ansible_python_interpreter=/usr/bin/python3", "-e"]);
    ansible.arg(format!("@{}/vars.yaml", directory.display())).arg(cluster.path("play.json"));
    ansible.env("ANSIBLE_HOME", cluster.path("ansible")).env("ANSIBLE_REMOTE_TEMP", cluster.path("ansible"));
    ansible.env("ANSIBLE_PIPELINING", "true").env("LC_ALL", "C.UTF-8").input("")?.run()?;

    let vars = fs::read_to_string(directory.join("vars.yaml"))?.replace('\n', "\n  ");
    let file = |name: &String| (format!("/{name}"), json!({"source": directory.join(name)}));
    let files: serde_json::Map<_, _> = names.iter().map(file).collect();
    cluster.apply(&format!("nodes: {{n1: {{config: {}}}}}\nvars:\n  {vars}", json!({"files": files})))?;
    let (_daemon, machine) = (cluster.serve()?, cluster.machine("n1")?);
    machine.converge()?;
    let mut differences = String::new();
    for name in &names {
        let compared = Command::new("diff").arg("-U0").args([cluster.path(name), machine.path(name)]).outcome()?;
        differences += &muster_tests::command::printed(&compared);
    }
    ensure!(differences.is_empty(), "{differences}");
    Ok(())
}
