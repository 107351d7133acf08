//! `muster secret`.

use std::{
    env,
    fs::File,
    io::{self, IsTerminal, Read},
    path::Path,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use muster_inventory::{Inventory, SecretSource};
use muster_proto::v1::{Named, Nothing, SecretInfo, SecretValue};
use serde_json::json;

use super::{Output, Target, changes};
use crate::{console, failure::bad_input};

/// Past any secret's limit, so that the controller can say so.
const READ_LIMIT: u64 = 2 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the inventory's secrets, without their values
    List,
    /// Print a secret's value
    Get {
        /// The secret's name in the inventory
        name: String,
    },
    /// Set a secret from standard input. The final newline of a single line of text is removed
    Set {
        /// The secret's name in the inventory
        name: String,
        #[arg(hide = true)]
        value: Option<String>,
    },
    /// Generate a new value, and send it to the nodes that use it
    Rotate {
        /// The secret's name in the inventory
        name: String,
    },
}

pub async fn run(target: &Target, command: Command, output: Output) -> Result<()> {
    let (name, outcome) = match command {
        Command::List => return list(target, output).await,
        Command::Get { name } => return get(target, name, output).await,
        Command::Set { value: Some(_), .. } => {
            return Err(bad_input("a secret is read from standard input, since other users can see arguments"));
        }
        Command::Set { name, .. } => {
            let request = SecretValue { value: read_value(&name)?, name: name.clone() };
            (name, target.call(async |client| client.set_secret(request).await).await?)
        }
        Command::Rotate { name } => {
            (name.clone(), target.call(async |client| client.rotate_secret(Named { name }).await).await?)
        }
    };
    if outcome.nodes.is_empty() {
        return output.result(&outcome, || format!("stored {name}\n"));
    }
    changes::report(&outcome, &format!("stored a new {name}, for"), output)
}

async fn list(target: &Target, output: Output) -> Result<()> {
    let list = target.call(async |client| client.list_secrets(Nothing {}).await).await?;
    let row = |secret: &SecretInfo| {
        let mut changed = secret.changed_at.clone().unwrap_or_else(|| "not set".into());
        if !secret.exposed_to.is_empty() {
            changed += &format!("; change it, since {} had it and is no longer trusted", secret.exposed_to);
        } else if secret.in_old_state {
            changed += "; a copy of the state from before `rotate all` has it";
        }
        [secret.name.clone(), secret.kind.clone(), changed]
    };
    let heading = ["NAME", "KIND", "CHANGED"].map(String::from);
    output.result(&list, || console::table([heading].into_iter().chain(list.secrets.iter().map(row))))
}

async fn get(target: &Target, name: String, output: Output) -> Result<()> {
    let SecretValue { name, mut value } = target.call(async |client| client.get_secret(Named { name }).await).await?;
    if output == Output::Json {
        let text = std::str::from_utf8(&value).ok();
        return output.json(&json!({"name": name, "value": text, "base64": BASE64_STANDARD.encode(&value)}));
    }
    // A pipe gets the exact bytes.
    if io::stdout().is_terminal() && !value.ends_with(b"\n") {
        value.push(b'\n');
    }
    console::print(value)
}

fn read_value(name: &str) -> Result<Vec<u8>> {
    if io::stdin().is_terminal() {
        return Ok(rpassword::prompt_password(format!("Value for {name}: "))?.into());
    }
    value_from(io::stdin()).context("read standard input")
}

fn value_from(source: impl Read) -> io::Result<Vec<u8>> {
    let mut value = Vec::new();
    source.take(READ_LIMIT).read_to_end(&mut value)?;
    Ok(single_line(&value).map_or_else(|| value.clone(), Into::into))
}

/// The values of the secrets that have `env` or `file`. CI gives an empty variable for a secret that it withholds.
pub fn supplied(main_file: &str, inventory: &Inventory) -> Result<Vec<SecretValue>> {
    let mut values = Vec::new();
    for (name, source) in &inventory.secret_sources {
        let (value, place) = match source {
            SecretSource::Variable(variable) => {
                (value_from(env::var_os(variable).unwrap_or_default().as_encoded_bytes()), format!("${variable}"))
            }
            SecretSource::File(path) => {
                let path = Path::new(main_file).with_file_name("").join(path);
                (File::open(&path).and_then(value_from), path.display().to_string())
            }
        };
        match value {
            Ok(value) if !value.is_empty() => values.push(SecretValue { name: name.to_string(), value }),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(bad_input(format!("read the secret {name} from {place}: {error}")));
            }
            _ => console::note(format_args!("{place} is empty or missing, so the secret {name} stays as it is.")),
        }
    }
    Ok(values)
}

/// The line without what `echo` or an editor put around it. Keys and other files need every byte.
fn single_line(value: &[u8]) -> Option<&str> {
    let text = str::from_utf8(value).ok()?;
    let line = text.strip_suffix("\r\n").or_else(|| text.strip_suffix('\n')).unwrap_or(text);
    let line = line.strip_prefix('\u{feff}').unwrap_or(line);
    (!line.contains(|c: char| c.is_control() && c != '\t')).then_some(line)
}
