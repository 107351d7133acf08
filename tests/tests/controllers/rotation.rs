//! A rotation of the keys with several controllers.

use std::fs;

use anyhow::Result;
use muster_tests::sandbox::{Fleet, assert_has, until};

const BODY: &str = "secrets: {munge: {generate: password}}
nodes: {'n[1-6]': {config: {files: {/etc/munge: {secret: munge}}}}}";

#[test]
#[ignore = "needs PostgreSQL: run make test as root"]
fn running_controllers_follow_a_rotation_and_one_that_was_off_says_what_it_needs() -> Result<()> {
    let mut fleet = Fleet::new(3, BODY)?;
    fleet.start(0, "")?;
    fleet.start(1, "")?;
    let machines: Vec<_> = (1..=6).map(|number| fleet.cluster.machine(&format!("n{number}"))).collect::<Result<_>>()?;
    let _agents: Vec<_> = machines.iter().map(|machine| machine.start()).collect::<Result<_>>()?;
    fleet.cluster.wait("")?;
    let (thief, old_key) = (fleet.cluster.steal()?, fs::read(fleet.cluster.path("state/master.key"))?);

    assert_has(&fleet.ok(1, "rotate all --yes --secrets")?, "the database's URL");
    let [first, second, third] =
        ["state", "state1", "state2"].map(|state| fleet.cluster.path(state).join("master.key"));
    assert!(fs::read(&first)? == fs::read(&second)? && fs::read(&first)? != old_key);
    fleet.cluster.wait("")?;
    let (munge, known_hosts) = (fleet.ok(0, "secret get munge")?, fleet.ok(0, "export known-hosts")?);
    assert_ne!(munge, thief.ok("secret get munge")?);
    for machine in &machines {
        assert!(machine.read("/etc/munge")? == munge && machine.is_trusted_by(&known_hosts)?);
    }

    let serve = format!("--state state2 serve --listen {}", fleet.addresses[2]);
    let refused = fleet.cluster.command(&serve)?.env("MUSTER_DATABASE", fleet.postgres.url()).output()?;
    assert_has(&String::from_utf8_lossy(&refused.stderr), "copy it from another controller's state");
    fs::copy(first, third)?;
    fleet.start(2, "")?;
    (fleet.daemons[0], fleet.daemons[1]) = (None, None);
    until("the others are missed", || Ok(fleet.ok(2, "rotate master --yes").is_ok()))?;
    fleet.ok(2, "wait --timeout 2m")?;
    assert_eq!(fleet.json(2, "status")?["rotation"]["nodes"], "");
    Ok(())
}
