//! `muster demo`: a real controller and real agents, each agent in a sandbox directory.

use std::{
    env, fs,
    io::{self, IsTerminal},
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use muster_proto::v1::Selection;
use tokio::{
    net::TcpListener,
    process::{Child, Command},
};

use super::{Target, apply, screen::Screen, serve, status::Picture, wait};
use crate::{agents::Agents, console, daemon::Daemon, dashboard::Dashboard, listening, ssh::quoted};

const INVENTORY: &str = include_str!("../../../examples/demo.yaml");
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Options {
    /// Keep running until interrupted, even without a terminal
    #[arg(long)]
    keep: bool,
}

pub async fn run(options: Options) -> Result<()> {
    let agent = Agents::new(None).find(env::consts::ARCH).context("muster-agent is not beside this program")?;
    let stop = listening::stop_signal()?;
    let directory = tempfile::Builder::new().prefix("muster-demo.").tempdir()?;
    let home = directory.path();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let file = home.join("muster.yaml");
    fs::write(&file, INVENTORY.replace("127.0.0.1:7443", &listener.local_addr()?.to_string()))?;
    let target = Target::new(Some(&home.join("state")), None);
    let (request, inventory) = apply::load(&file)?;
    apply::create(&target, inventory, request).await?;
    let daemon =
        Daemon::start(&target.state, serve::Options::parse_from(["serve"]).settings(), || Ok(listener)).await?;

    let started = Instant::now();
    let mut agents = launch(&target, &agent, home).await?;
    console::print(format!(
        "Started a controller and {} agents. They write only under {}.\n\n",
        agents.len(),
        home.display()
    ))?;
    let show = async {
        let status = wait::follow(&target, Default::default(), wait::Goal::default(), TIMEOUT).await?;
        console::print(Picture::on(Screen::stdout()).whole(&status))?;
        ensure!(wait::Goal::default().is_reached(&status), "the demo's nodes did not turn ready");
        console::print(format!("\nAll enrolled and ready in {:.1} s.\n", started.elapsed().as_secs_f32()))?;
        let stays = options.keep || io::stdin().is_terminal();
        if !stays {
            return console::print(suggestions(home, stays)?);
        }
        let dashboard = Dashboard::start(&target, ([127, 0, 0, 1], 0).into()).await?;
        console::print(format!("\nThe dashboard is at {}\n{}", dashboard.url, suggestions(home, stays)?))?;
        dashboard.run().await
    };
    let until_done = async {
        let result = tokio::select! {
            result = show => result,
            () = stop => Ok(()),
        };
        for agent in &mut agents {
            let _ = agent.kill().await;
        }
        result
    };
    daemon.run(until_done).await
}

async fn launch(target: &Target, agent: &Path, home: &Path) -> Result<Vec<Child>> {
    let launch = target.with(async |client| {
        let (mut items, mut agents) = (client.get_user_data(Selection::default()).await?.into_inner(), Vec::new());
        while let Some(item) = items.message().await? {
            let root = home.join("nodes").join(&item.name);
            fs::create_dir_all(&root)?;
            fs::write(root.join("user-data"), item.text)?;
            let mut command = Command::new(agent);
            command.args(["run", "--root"]).arg(&root).arg("--user-data").arg(root.join("user-data"));
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(fs::File::create(root.join("agent.log"))?);
            agents.push(command.kill_on_drop(true).spawn().with_context(|| format!("start {}", agent.display()))?);
        }
        Ok(agents)
    });
    launch.await
}

fn suggestions(home: &Path, stays: bool) -> Result<String> {
    let programs = env::current_exe()?.parent().map(|directory| directory.to_string_lossy().into_owned());
    let (opening, ending) = match stays {
        true => ("Try these in another terminal:", "Ctrl-C ends the demo and removes its files."),
        false => (
            "While the demo runs, you can try:",
            "There is no terminal, so it ends here. `muster demo --keep` stays up.",
        ),
    };
    Ok(format!(
        "\n{opening}\n\n  cd {}\n  export MUSTER_STATE=$PWD/state PATH={}:$PATH\n  \
         muster status\n  muster show gpu1\n  muster logs gpu1\n  muster ui\n  muster spec cpu01\n  muster user-data cpu01\n  cat nodes/cpu01/etc/motd\n  \
         sed -i s/Welcome/Hello/ muster.yaml && muster apply muster.yaml && muster wait && cat nodes/cpu01/etc/motd\n  \
         muster secret rotate munge_key\n  muster revoke cpu08 && muster status && muster events\n\n{ending}\n",
        quoted(&home.to_string_lossy()),
        quoted(&programs.unwrap_or_default()),
    ))
}
