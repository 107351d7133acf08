//! The `muster` command: a client of the `Operator` service, and its printing.

mod apply;
mod arguments;
mod backup;
mod changes;
mod confirm;
mod demo;
mod deploy;
mod doctor;
mod drift;
mod events;
mod export;
mod facts;
mod git;
mod history;
mod hold;
mod import;
mod init;
mod login;
mod logs;
mod maintenance;
mod migrate;
mod operators;
mod output;
mod plan;
mod role;
mod rotate;
mod run;
mod screen;
mod secret;
mod serve;
mod show;
mod spec;
mod ssh;
mod status;
mod terraform;
mod ui;
mod user;
mod user_data;
mod values;
mod wait;
mod waves;

use std::process::ExitCode;

use anyhow::Result;
use arguments::{Arguments, Command};
use muster_inventory::Problems;
use output::Output;

use crate::{
    client::{self, Target},
    console,
    failure::is_bad_input,
};

pub fn main() -> ExitCode {
    let arguments = Arguments::read();
    let output = arguments.output;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(arguments));
        // A thread may still be reading standard input.
        runtime.shutdown_background();
        result
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    if let Some(ssh::Ended(status)) = error.downcast_ref() {
        return ExitCode::from(*status);
    }
    if error.is::<plan::WouldChange>() {
        return ExitCode::from(3);
    }
    match error.downcast_ref::<Problems>() {
        Some(problems) => {
            console::note(problems);
            let _ = output.json(&serde_json::json!({"errors": problems}));
        }
        None => console::note(format_args!("muster: {error:#}")),
    }
    ExitCode::from(if is_bad_input(&error) { 2 } else { 1 })
}

async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { state, controller, output, command } = arguments;
    let target = &Target::new(state.as_deref(), controller.as_deref());
    match command {
        Command::Init(options) => init::run(&options),
        Command::Check { file } => apply::check(&file, output),
        Command::Apply(options) => apply::run(target, options, output).await,
        Command::Plan { file, exit_code } => plan::run(target, &file, exit_code, output).await,
        Command::History => history::list(target, output).await,
        Command::Inventory { generation, file } => history::inventory(target, generation, file, output).await,
        Command::Rollback { generation, how } => history::rollback(target, generation, how, output).await,
        Command::UserData(options) => user_data::run(target, options, output).await,
        Command::Claim(options) => user_data::claim(target, options, output).await,
        Command::Release { names } => changes::release(target, names, output).await,
        Command::Role(command) => role::run(command, output),
        Command::Serve(options) => serve::run(target.local("serve")?, options).await,
        Command::Deploy(options) => deploy::run(target.local("deploy")?, options, output).await,
        Command::Connect(options) => deploy::connect(target, options).await,
        Command::Migrate(options) => migrate::run(target.local("migrate")?, options).await,
        Command::Status(options) => status::run(target, options, output).await,
        Command::Show(options) => show::run(target, options, output).await,
        Command::Logs(options) => logs::run(target, options, output).await,
        Command::Ui(options) => ui::run(target, options).await,
        Command::Events(options) => events::run(target, options, output).await,
        Command::Doctor => doctor::run(target, output).await,
        Command::Spec { node, explain } => spec::run(target, node, explain, output).await,
        Command::Facts(options) => facts::run(target, options, output).await,
        Command::Wait(options) => wait::run(target, options, output).await,
        Command::Drift(options) => drift::run(target, options, output).await,
        Command::Hold(options) => hold::hold(target, options, output).await,
        Command::Unhold(nodes) => hold::unhold(target, nodes.into(), output).await,
        Command::Run(options) => run::run(target, options, output).await,
        Command::Reboot(options) => maintenance::run(target, false, options, output).await,
        Command::Patch(options) => maintenance::run(target, true, options, output).await,
        Command::Undrain(nodes) => run::undrain(target, nodes.into(), output).await,
        Command::Reset(options) => changes::reset(target, options, output).await,
        Command::Revoke(nodes) => changes::revoke(target, nodes.into(), output).await,
        Command::RotateHostKeys(nodes) => changes::rotate_host_keys(target, nodes.into(), output).await,
        Command::Rotate(options) => rotate::run(target, options, output).await,
        Command::Admit { name, key } => changes::admit(target, name, key, output).await,
        Command::UpgradeAgents(nodes) => changes::upgrade_agents(target, nodes.into(), output).await,
        Command::Secret(command) => secret::run(target, command, output).await,
        Command::User(command) => user::run(target, command, output).await,
        Command::Operator(command) => operators::run(target, command, output).await,
        Command::Login(options) => login::run(target, options, output).await,
        Command::Elevate(options) => operators::elevate(target, options, output).await,
        Command::Completions { shell } => console::print(Arguments::completions(shell)),
        Command::Export(format) => export::run(target, format, output).await,
        Command::Ssh(options) => ssh::run(target, options).await,
        Command::Schema => console::print(serde_json::to_string_pretty(&muster_inventory::json_schema())? + "\n"),
        Command::Terraform(command) => terraform::run(target, command).await,
        Command::Import(options) => import::run(&options, output),
        Command::Backup(options) => backup::backup(target, &options).await,
        Command::Restore { file } => backup::restore(target.local("restore")?, &file).await,
        Command::Demo(options) => demo::run(options).await,
        Command::ManPages { directory } => Arguments::write_man_pages(&directory),
        Command::Relay => client::relay(&Target::new(state.as_deref(), None)).await,
        Command::ReceiveState => crate::maintenance::deploy::receive(&target.state).await,
    }
}
