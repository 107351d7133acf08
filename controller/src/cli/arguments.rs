//! The command line. A command with several options declares them in its own module.

use std::path::PathBuf;

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, parser::ValueSource};

use super::{
    Output, apply, changes, demo, deploy, drift, events, export, facts, hold, import, init, login, logs, maintenance,
    operators, rotate, run, secret, serve, show, ssh, status, terraform, ui, user, user_data, values::NamedNodes, wait,
};

/// Sets up a cluster's machines from one inventory, and keeps them configured.
#[derive(Parser)]
#[command(
    name = "muster",
    version,
    after_help = "Exit status: 0 done, 1 failed or not reached, 2 bad usage or bad input."
)]
pub struct Arguments {
    /// The state directory [default: ./.muster, or /var/lib/muster where only that exists]
    #[arg(long, global = true, env = "MUSTER_STATE", value_name = "DIR", help_heading = "Global options")]
    pub state: Option<PathBuf>,
    /// Use a controller on another machine: its address (after `muster login`), or ssh://HOST
    #[arg(long, global = true, env = "MUSTER_CONTROLLER", value_name = "ADDR", help_heading = "Global options")]
    pub controller: Option<String>,
    /// How to print results
    #[arg(short, long, global = true, default_value = "text", value_name = "FORMAT", help_heading = "Global options")]
    pub output: Output,
    #[command(subcommand)]
    pub command: Command,
}

impl Arguments {
    /// An option that is typed beats a variable that may have been exported long ago, for another cluster.
    pub fn read() -> Self {
        let matches = Self::command().get_matches();
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let is_typed = |option| matches.value_source(option) == Some(ValueSource::CommandLine);
        arguments.controller.take_if(|_| is_typed("state") && !is_typed("controller"));
        arguments
    }

    pub fn write_man_pages(directory: &std::path::Path) -> anyhow::Result<()> {
        let write = |()| clap_mangen::generate_to(Self::command(), directory);
        std::fs::create_dir_all(directory).and_then(write).with_context(|| format!("write {}", directory.display()))
    }

    pub fn completions(shell: clap_complete::Shell) -> Vec<u8> {
        // The generators would offer hidden commands too.
        let whole = Self::command();
        let shown = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
        let mut command = clap::Command::new("muster").args(whole.get_arguments().cloned()).subcommands(shown);
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "muster", &mut script);
        script
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a starter inventory with comments
    Init(init::Options),
    /// Validate an inventory and its templates. Needs no state directory, and writes nothing
    Check {
        /// The inventory, or - for standard input
        file: PathBuf,
    },
    /// Show what apply would change, and on which nodes
    Plan {
        /// The inventory, or - for standard input
        file: PathBuf,
        /// Exit with status 3 if anything would change
        #[arg(long)]
        exit_code: bool,
    },
    /// Store an inventory as the next generation, and push it to the nodes
    Apply(apply::Options),
    /// List the stored versions of the inventory (generations), and who applied each
    History,
    /// Print the inventory of a generation, by default the current one
    Inventory {
        /// A number from `muster history`
        generation: Option<u64>,
        /// Print one of the files that it includes or names instead
        #[arg(long, value_name = "PATH")]
        file: Option<String>,
    },
    /// Apply an earlier generation again
    Rollback {
        /// A number from `muster history` [default: the latest earlier one that did not halt and was not rolled back]
        generation: Option<u64>,
        #[command(flatten)]
        how: apply::How,
    },
    /// Print the cloud-init user data of a node, a pool or an image
    UserData(user_data::Options),
    /// Claim names of a pool, and write single-use user data for each
    Claim(user_data::ClaimOptions),
    /// Free claimed names at once, and kill their keys and tokens
    Release {
        /// Names of pools that have `name_from: claim`, as nodesets
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// List and print the roles that come with Muster
    #[command(subcommand)]
    Role(super::role::Command),
    /// Run the controller
    Serve(serve::Options),
    /// Move the controller to a node, and start it there as a service
    #[command(
        after_help = "The backup's passphrase comes from a prompt, or from MUSTER_BACKUP_PASSPHRASE. With neither, one is printed."
    )]
    Deploy(deploy::Options),
    /// Fetch the key with which `--controller ssh://NODE` logs in, on another machine or after a rotation
    Connect(deploy::ConnectOptions),
    /// Move the cluster from SQLite to PostgreSQL, which several controllers can share
    Migrate(super::migrate::Options),
    /// Show the cluster, with nodes grouped by state and cause
    Status(status::Options),
    /// Show one node: its steps, why it is not ready, and what to do
    Show(show::Options),
    /// Print the recent log of a node's agent
    Logs(logs::Options),
    /// Open a read-only dashboard in the browser
    Ui(ui::Options),
    /// Print the audit log: who did what, and when
    Events(events::Options),
    /// Check the controller's disk, clock, certificates and other dependencies
    Doctor,
    /// Print a node's complete configuration (its spec), with secrets hidden
    Spec {
        node: String,
        /// Show which role set each value
        #[arg(long)]
        explain: bool,
    },
    /// Show the hardware and operating system that nodes report, grouping equal values
    Facts(facts::Options),
    /// Wait until nodes are connected and ready on the current generation, and their wave has passed
    Wait(wait::Options),
    /// Show what nodes found changed and repaired, and what is due on held nodes
    Drift(drift::Options),
    /// Leave nodes alone: their agents look and report, and change nothing
    Hold(hold::Options),
    /// End a hold. The agents then make the changes that are due
    Unhold(NamedNodes),
    /// Run a program on nodes as root, and group equal output
    Run(run::Options),
    /// Drain and reboot nodes in waves
    Reboot(maintenance::Options),
    /// Drain nodes and upgrade their packages in waves, and reboot those that then need it
    Patch(maintenance::Options),
    /// Put nodes back in service that a reboot or a patch has left drained
    Undrain(NamedNodes),
    /// Let a rebuilt machine enrol under a node's name. The old machine is no longer accepted
    Reset(changes::ResetOptions),
    /// Stop trusting nodes that are stolen or retired
    Revoke(NamedNodes),
    /// Give nodes new SSH host keys
    RotateHostKeys(NamedNodes),
    /// Replace the cluster's own keys, while it runs
    Rotate(rotate::Options),
    /// Let one machine enrol with user data from before `rotate all`
    Admit {
        /// The node or pool that the user data is for
        name: String,
        /// The machine's key, as `muster-agent status` on it shows
        key: String,
    },
    /// Upgrade agents in waves: on nodes that are set to `manual`, or where an upgrade failed
    UpgradeAgents(NamedNodes),
    /// List, read, set and rotate secrets
    #[command(subcommand)]
    Secret(secret::Command),
    /// List and lock the users of a hosted directory, and print their first passwords
    #[command(subcommand)]
    User(user::Command),
    /// Invite, list and remove operators, who run commands from other machines
    #[command(subcommand)]
    Operator(operators::Command),
    /// Accept an invitation to become an operator
    Login(login::Options),
    /// Take a higher operator role for a limited time
    Elevate(operators::ElevateOptions),
    /// Print the cluster in another program's format
    #[command(subcommand, subcommand_value_name = "FORMAT", subcommand_help_heading = "Formats")]
    Export(export::Format),
    /// Log in to a node through the jump host, and verify both host keys
    Ssh(ssh::Options),
    /// Print the inventory's JSON Schema, for editors
    Schema,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Convert another tool's configuration into an inventory
    Import(import::Options),
    /// Save the controller's state to one encrypted file
    #[command(after_help = "The passphrase comes from a prompt, or from MUSTER_BACKUP_PASSPHRASE.")]
    Backup(super::backup::Options),
    /// Restore the controller's state from a backup. It sends nothing to nodes until the next apply
    #[command(after_help = "The passphrase comes from a prompt, or from MUSTER_BACKUP_PASSPHRASE.")]
    Restore {
        /// The file that `muster backup` wrote
        file: PathBuf,
    },
    /// Run a controller and a dozen sandboxed agents on this machine
    Demo(demo::Options),
    /// Joins standard input and output to the Operator service, for `--controller ssh://HOST`
    #[command(hide = true)]
    Relay,
    /// Makes state from the snapshot on standard input, for `deploy`
    #[command(hide = true)]
    ReceiveState,
    /// Writes the manual pages into a directory, for packages
    #[command(hide = true)]
    ManPages { directory: PathBuf },
    /// What the Terraform module runs
    #[command(hide = true, subcommand)]
    Terraform(terraform::Command),
}
