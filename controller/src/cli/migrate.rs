//! `muster migrate`.

use anyhow::{Result, bail};

use crate::{
    console,
    maintenance::migrate::migrate,
    state::{FORMER_DATABASE, MASTER_KEY, Reached, StateDir, reach},
    store::DatabaseUrl,
};

#[derive(clap::Args)]
pub struct Options {
    /// An empty PostgreSQL database: postgresql://USER:PASSWORD@HOST/NAME
    // Clap would repeat a value that does not parse, with its password.
    #[arg(long, value_name = "URL", env = "MUSTER_DATABASE", hide_env_values = true)]
    database: String,
}

pub async fn run(state: &StateDir, options: Options) -> Result<()> {
    let url: DatabaseUrl = options.database.parse()?;
    let Reached::Files(_lock) = reach(state).await? else {
        bail!("a controller is serving {}; stop it first", state.path().display());
    };
    migrate(state.path(), &url).await?;
    console::note(format_args!(
        "The cluster is now in {url}, and the controller here uses that once it is started.\n\
         For another controller, copy {} to its state directory, set MUSTER_DATABASE, and start it.\n\
         {FORMER_DATABASE} is no longer used, and can be deleted.",
        state.path().join(MASTER_KEY).display()
    ));
    Ok(())
}
