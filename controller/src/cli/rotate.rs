//! `muster rotate`. The controller stores each stage, and this command asks for the next, so that the way to the bastion
//! is on this machine's disk before the old one ends.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use muster_proto::v1::{Leftovers, Named, Nothing, RotateRequest, Rotation, RotationStage, Selection, StatusRequest};
use serde::Serialize;

use super::{Output, Target, confirm::confirm, values::duration};
use crate::{
    bastion,
    client::Client,
    clock, console,
    failure::{bad_input, is_final},
    identity::Scope,
    summary::{abbreviated, notices::describe_rotation},
    words,
};

const POLL: Duration = Duration::from_millis(250);
const POLLS_BETWEEN_REQUESTS: u32 = 8;
const CAUSES_SHOWN: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Allow {
    /// Leave behind nodes that are held, too old, or not done after --timeout. Logins to them may fail
    Stragglers,
    /// Also one that hosts the controller. The old deploy key still logs in there
    Bastion,
}

#[derive(clap::Args)]
pub struct Options {
    /// Which keys to replace. The same word continues a rotation that was cut short
    keys: Scope,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
    /// Stop once nodes trust the new keys, so that you can hand out `muster export known-hosts` before they are used
    #[arg(long, conflicts_with = "secrets")]
    prepare: bool,
    /// With `all`, after a theft: use no key that was made before now, and also rotate each secret that Muster generated
    #[arg(long)]
    secrets: bool,
    /// Lift refusals
    #[arg(long, value_name = "WORDS", value_delimiter = ',')]
    allow: Vec<Allow>,
    /// How long to wait for nodes at each stage
    #[arg(long, default_value = "10m", value_name = "D", value_parser = duration)]
    timeout: Duration,
}

#[derive(Serialize)]
struct Printed {
    #[serde(flatten)]
    rotation: Rotation,
    rotated_secrets: Vec<String>,
    leftovers: Option<Leftovers>,
}

fn consequence(scope: Scope) -> &'static str {
    match scope {
        Scope::Root => "no earlier backup will be able to serve the nodes",
        Scope::SshCa => "SSH clients that trust the cluster's CA will need a new `muster export known-hosts`",
        Scope::Master => "a controller that is not running will need a copy of the new master.key",
        Scope::Deploy => "`--controller ssh://NODE` on other machines will need `muster connect`",
        Scope::All => {
            "every node will get new host keys, user data that was printed will stop working, and no earlier backup will \
             be able to serve the nodes"
        }
    }
}

pub async fn run(target: &Target, options: Options, output: Output) -> Result<()> {
    let scope = options.keys;
    if options.secrets && scope != Scope::All {
        bail!(bad_input("--secrets goes only with `rotate all`; `muster secret rotate NAME` rotates one"));
    } else if options.prepare && scope == Scope::Master {
        bail!(bad_input("the master key is replaced in one step, and has nothing to prepare"));
    }
    let found = target.call(async |client| client.get_rotation(Nothing {}).await).await?;
    let stage = if found.keys == scope.word() { found.stage() } else { RotationStage::Done };
    if stage != RotationStage::Done {
        console::note(format_args!("Continuing the rotation that began at {}", found.began_at));
    }
    if !options.yes && !options.prepare && matches!(stage, RotationStage::Done | RotationStage::Trusting) {
        confirm(consequence(scope), "Rotate?")?;
    }
    // One connection, since it outlives the keys that opened it.
    let printed = target.with(async |client| {
        let mut driver = Driver { target, client, options: &options };
        let mut rotation = driver.take_through(stage).await?;
        if options.secrets && stage != RotationStage::Done {
            console::note("A thief may have those keys too, so they are rotated once more");
            rotation = driver.take_through(RotationStage::Done).await?;
        }
        let mut printed = Printed { rotation, rotated_secrets: Vec::new(), leftovers: None };
        if scope == Scope::All && printed.rotation.stage() == RotationStage::Done {
            let mut leftovers = client.get_leftovers(Nothing {}).await?.into_inner();
            for name in if options.secrets { std::mem::take(&mut leftovers.generated_secrets) } else { Vec::new() } {
                client.rotate_secret(Named { name: name.clone() }).await?;
                printed.rotated_secrets.push(name);
            }
            printed.leftovers = Some(leftovers);
        }
        Ok(printed)
    });
    let printed = printed.await.map_err(|error| match is_final(&error) {
        true => error,
        false => error.context("the rotation is not finished, and the same command continues it"),
    })?;
    output.result(&printed, || describe(scope, &printed))?;
    if stage != RotationStage::Done && !options.secrets && printed.rotation.stage() == RotationStage::Done {
        console::note(format_args!(
            "The new keys were made at {}. If the state or a backup was stolen after that, run this command once more.",
            found.began_at
        ));
    }
    Ok(())
}

/// A rotation that this command drives.
struct Driver<'a> {
    target: &'a Target,
    client: &'a mut Client,
    options: &'a Options,
}

impl Driver<'_> {
    /// From `stage`, which is `Done` for a new rotation.
    async fn take_through(&mut self, stage: RotationStage) -> Result<Rotation> {
        let mut rotation = match stage {
            RotationStage::Done => self.ask_to_leave(stage, false).await?,
            _ => self.look().await?,
        };
        if self.options.keys == Scope::Master {
            // The reply is of the latest rotation that had stages.
            let (keys, began_at) = (Scope::Master.word().into(), words::timestamp(clock::now()));
            rotation =
                Rotation { keys, began_at, stage: RotationStage::Done.into(), awaited: String::new(), ..rotation };
        }
        loop {
            self.store_way_in().await?;
            let stage = rotation.stage();
            console::note(match stage {
                RotationStage::Trusting => "Having the nodes trust the new keys",
                RotationStage::Issuing => "Issuing from the new keys",
                RotationStage::Dropping => "Having the nodes drop the old keys",
                RotationStage::Done => return Ok(rotation),
            });
            rotation = self.finish(stage).await?;
            if self.options.prepare {
                return Ok(rotation);
            }
        }
    }

    /// Waits for the nodes, and then leaves the stage unless this is only to prepare.
    async fn finish(&mut self, stage: RotationStage) -> Result<Rotation> {
        let (mut asked_at, deadline) = (Instant::now(), Instant::now() + self.options.timeout);
        loop {
            let (began, rotation) = (Instant::now(), self.look().await?);
            let (pause, has_timed_out) = (POLL.max(began.elapsed() * 4), began >= deadline);
            let is_over = rotation.awaited.is_empty() || has_timed_out;
            if has_timed_out && !rotation.awaited.is_empty() && self.options.allow.is_empty() {
                bail!(why_not_followed(self.client, &rotation).await?);
            } else if rotation.stage() != stage || is_over && self.options.prepare {
                return Ok(rotation);
            }
            // Only the controller knows of a node that will never follow.
            if !self.options.prepare && (is_over || asked_at.elapsed() > pause * POLLS_BETWEEN_REQUESTS) {
                let next = self.ask_to_leave(stage, has_timed_out && !self.options.allow.is_empty()).await?;
                if next.stage() != stage {
                    return Ok(next);
                }
                asked_at = Instant::now();
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn look(&mut self) -> Result<Rotation> {
        Ok(self.client.get_rotation(Nothing {}).await?.into_inner())
    }

    async fn ask_to_leave(&mut self, stage: RotationStage, has_timed_out: bool) -> Result<Rotation> {
        let (keys, allow_stragglers) = (self.options.keys.word().into(), !self.options.allow.is_empty());
        let allow_bastion = self.options.allow.contains(&Allow::Bastion);
        let request = RotateRequest { keys, stage: stage.into(), allow_stragglers, has_timed_out, allow_bastion };
        Ok(self.client.rotate_keys(request).await?.into_inner())
    }

    /// For a state directory that leads to this cluster's bastion.
    async fn store_way_in(&mut self) -> Result<()> {
        if self.options.keys == Scope::Root || !self.target.is_remote() {
            return Ok(());
        }
        let fetch = async || Ok(self.client.get_bastion_access(Nothing {}).await?.into_inner());
        bastion::refresh(&self.target.state, fetch).await.map(drop)
    }
}

async fn why_not_followed(client: &mut Client, rotation: &Rotation) -> Result<String> {
    let selection = Some(Selection { sets: vec![rotation.awaited.clone()], is_single: false });
    let request = StatusRequest { selection, without_steps: true, ..StatusRequest::default() };
    let nodes = client.get_status(request).await?.into_inner().nodes;
    let causes = nodes.iter().take(CAUSES_SHOWN).map(|node| {
        let cause = if node.cause.is_empty() && !node.online { "offline" } else { &node.cause };
        format!("\n  {} is {}: {cause}", node.name, node.state().word())
    });
    Ok(format!(
        "{} has not followed in time:{}\nThe cluster works as it is. Add `--allow stragglers` to go on without those nodes",
        abbreviated(&rotation.awaited, 200),
        causes.collect::<String>()
    ))
}

fn describe(scope: Scope, Printed { rotation, rotated_secrets, leftovers }: &Printed) -> String {
    let is_done = rotation.stage() == RotationStage::Done;
    let mut text = if is_done { format!("rotated {}\n", scope.word()) } else { String::new() };
    text += &describe_rotation(rotation);
    if scope.includes(Scope::SshCa) {
        text += "Give SSH clients a new `muster export known-hosts`.\n";
    }
    if !rotated_secrets.is_empty() {
        text += &format!("Rotated these secrets: {}.\n", rotated_secrets.join(", "));
    }
    let Some(Leftovers { generated_secrets, supplied_secrets, users, database, operators }) = leftovers else {
        return text;
    };
    let (generated, supplied) = (generated_secrets.join(", "), supplied_secrets.join(", "));
    let rows = [
        (!generated.is_empty()).then(|| format!("the secrets {generated}: run `muster secret rotate NAME`")),
        (!supplied.is_empty())
            .then(|| format!("the secrets {supplied}: change each at its source, and run `muster secret set NAME`")),
        (!users.is_empty()).then(|| {
            format!("the first passwords of {users}: for those who still have theirs, run `muster user password NAMES --reset`")
        }),
        database.then(|| "the database's URL: change its password in PostgreSQL, and start each controller with the new one".into()),
    ];
    let rows: String = rows.into_iter().flatten().map(|row| format!("  {row}\n")).collect();
    if !rows.is_empty() {
        text += &format!("A copy of the old state still has:\n{rows}");
    }
    if !operators.is_empty() {
        let names = abbreviated(&operators.join(", "), 200);
        text += &format!(
            "Operators keep their own keys. Run `muster operator remove` for any whose file was stolen: {names}.\n"
        );
    }
    text
}
