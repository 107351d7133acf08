//! `muster user`.

use anyhow::Result;
use muster_proto::v1::{FirstPassword, LockUsersRequest, Nothing, UserInfo, UserPasswordsRequest};
use serde_json::json;

use super::{Output, Target, changes::follow_up};
use crate::console;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the users, with those that have been removed
    List,
    /// Print the first passwords of users. They may have chosen others since
    Password {
        #[command(flatten)]
        users: Users,
        /// Give each a new password, in place of the one that they have now
        #[arg(long)]
        reset: bool,
    },
    /// Refuse new logins of these users on every node, by password and by key
    Lock(Users),
    /// Let locked users log in again
    Unlock(Users),
}

#[derive(clap::Args)]
pub struct Users {
    /// Users' names, or sets such as 'student[01-30]'
    #[arg(required = true)]
    names: Vec<String>,
}

pub async fn run(target: &Target, command: Command, output: Output) -> Result<()> {
    match command {
        Command::List => list(target, output).await,
        Command::Password { users, reset } => {
            password(target, UserPasswordsRequest { sets: users.names, reset }, output).await
        }
        Command::Lock(users) => lock(target, LockUsersRequest { sets: users.names, lock: true }, output).await,
        Command::Unlock(users) => lock(target, LockUsersRequest { sets: users.names, lock: false }, output).await,
    }
}

async fn list(target: &Target, output: Output) -> Result<()> {
    let list = target.call(async |client| client.list_users(Nothing {}).await).await?;
    let row = |user: &UserInfo| {
        let UserInfo { name, uid, groups, state, expires } = user.clone();
        [name, uid.to_string(), state, expires.unwrap_or_else(|| "never".into()), groups.join(",")]
    };
    let heading = ["NAME", "UID", "STATE", "EXPIRES", "GROUPS"].map(String::from);
    output.result(&list, || console::table([heading].into_iter().chain(list.users.iter().map(row))))
}

async fn password(target: &Target, request: UserPasswordsRequest, output: Output) -> Result<()> {
    let reply = target.call(async |client| client.get_user_passwords(request).await).await?;
    let users = Vec::from_iter(reply.users.iter().map(|user| json!({"name": user.name, "password": user.password})));
    output.result(&json!({"users": users}), || match &reply.users[..] {
        [one] => format!("{}\n", one.password),
        all => console::table(all.iter().map(|FirstPassword { name, password, .. }| [name.clone(), password.clone()])),
    })?;
    follow_up(None, &reply.notes);
    Ok(())
}

async fn lock(target: &Target, request: LockUsersRequest, output: Output) -> Result<()> {
    let verb = if request.lock { "locked" } else { "unlocked" };
    let reply = target.call(async |client| client.lock_users(request).await).await?;
    output.result(&reply, || format!("{verb} {}\n", reply.users))?;
    follow_up(None, &reply.notes);
    Ok(())
}
