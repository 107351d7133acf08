//! `muster-agent secret`: the way back for a value that only nodes still have.

use std::io::{self, Write};

use anyhow::{Result, anyhow, bail};
use muster_proto::plain_text;

use super::BadInput;
use crate::{host::Host, state::Store};

pub fn print(host: &Host, name: &str) -> Result<bool> {
    let Some(value) = Store::inspect(host)?.secret(name)? else {
        bail!(BadInput(anyhow!("this node holds no secret `{}`", plain_text(name, 128))));
    };
    io::stdout().write_all(&value)?;
    Ok(io::stdout().flush().map(|()| true)?)
}
