//! `muster backup` and `muster restore`.

use std::{
    collections::HashSet,
    env,
    fs::File,
    io::{self, IsTerminal, Read},
    path::{Path, PathBuf},
};

use age::secrecy::SecretString;
use anyhow::{Context, Result, bail, ensure};
use muster_proto::v1::{BackedUpKeys, Nothing, SnapshotChunk};
use tokio::runtime::Handle;
use tonic::Streaming;

use super::Target;
use crate::{
    console,
    failure::{bad_input, refusal},
    maintenance::{backup::CheckedArchive, create},
    model::ClusterRow,
    state::{BackupFile, StateDir, archive},
    words,
};

const PASSPHRASE: &str = "MUSTER_BACKUP_PASSPHRASE";
const SHORTEST_PASSPHRASE: usize = 12;
const FEWEST_DIFFERENT_CHARACTERS: usize = 6;

#[derive(clap::Args)]
pub struct Options {
    /// The file to write. It may be an earlier backup of this cluster with the same passphrase, which is replaced
    file: PathBuf,
    /// Back up the frozen copy that a `deploy` which did not finish has left behind
    #[arg(long)]
    frozen: bool,
}

pub async fn backup(target: &Target, Options { file, frozen }: &Options) -> Result<()> {
    let place = BackupFile::open(file)?;
    write(target, file, place, &passphrase(true)?, *frozen).await
}

pub async fn write(
    target: &Target,
    file: &Path,
    place: BackupFile,
    passphrase: &SecretString,
    frozen: bool,
) -> Result<()> {
    let name = file.display().to_string();
    let earlier = match &place.earlier {
        Some(encrypted) => Some(open_earlier(encrypted, passphrase, &name).await?),
        None => None,
    };
    let take = target.with(async |client| {
        let download = Download { chunks: client.snapshot(Nothing {}).await?.into_inner(), unread: Default::default() };
        CheckedArchive::open(download).await.with_context(|| format!("check the new backup; {name} is untouched"))
    });
    let checked = take.await?;
    if let Some(node) = checked.moved_to().filter(|_| !frozen) {
        bail!(refusal(format!(
            "this copy was frozen when the controller moved to {node}; use `muster --controller ssh://{node}`, \
             or add --frozen if that machine is lost and you have no backup"
        )));
    }
    if let Some(earlier) = earlier {
        checked.require_successor_of(&earlier, &name)?;
    }
    let fill = |file: &File| archive::encrypt(checked.pack()?, passphrase.clone(), file);
    let prove = |file| {
        let opened = archive::decrypt(file, passphrase.clone()).ok().and_then(|it| archive::checksum(it).ok());
        ensure!(opened == Some(archive::checksum(checked.pack()?)?), "it does not decrypt to what was encrypted");
        Ok(())
    };
    place.write(fill, prove).with_context(|| format!("write {name}"))?;
    // The backup is good even if the controller does not hear of it.
    let _ = target
        .call(async |client| client.confirm_backup(BackedUpKeys { sealed: checked.sealed_keys().into() }).await)
        .await;
    console::note(format_args!("Wrote {name}. With its passphrase, it opens the whole cluster."));
    Ok(())
}

/// Reading it blocks.
struct Download {
    chunks: Streaming<SnapshotChunk>,
    unread: io::Cursor<Vec<u8>>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.position() == self.unread.get_ref().len() as u64 {
            let chunk =
                Handle::current().block_on(self.chunks.message()).map_err(|it| io::Error::other(it.message()))?;
            self.unread = io::Cursor::new(chunk.unwrap_or_default().data);
        }
        self.unread.read(buffer)
    }
}

async fn open_earlier(encrypted: &File, passphrase: &SecretString, name: &str) -> Result<CheckedArchive> {
    let opened = async { CheckedArchive::open(archive::decrypt(encrypted, passphrase.clone())?).await }.await;
    opened.map_err(|error| {
        bad_input(format!("{name} exists, and does not open as an earlier backup: {error:#}; choose another name"))
    })
}

pub async fn restore(state: &StateDir, file: &Path) -> Result<()> {
    let occupied =
        || bad_input(format!("{} holds state already; restore into a new directory", state.path().display()));
    if state.holds_state()? {
        return Err(occupied());
    }
    let restore = async {
        let encrypted = File::open(file).map_err(|error| bad_input(error.to_string()))?;
        let snapshot = archive::decrypt(encrypted, passphrase(false)?)?;
        state.create(async |staging| create::receive(staging, snapshot, true).await).await?.ok_or_else(occupied)
    };
    let (ClusterRow { name: cluster, generation, .. }, taken_at) =
        restore.await.with_context(|| format!("restore {}", file.display()))?;
    console::note(format_args!(
        "Restored {cluster} at generation {generation}, as it was at {}.\n\
         A controller on this state starts paused: it takes reports, and sends nothing until the next `muster apply`.\n\
         Before that apply, repeat every revocation, `reset --new-token`, `rotate-host-keys`, change of a secret, \
         lock or reset of a user, and removal of an operator made since the backup, as \"Resuming\" in the manual says.\n\
         After it, repeat any `rotate`. If the root was rotated since the backup, no node will connect: use a later one.\n\
         Do not repeat a plain `reset` for a node that is online: its machine would have to be rebuilt.\n\
         A node that had not enrolled at the time of the backup needs `muster reset` before a new machine can enrol.",
        words::timestamp(taken_at)
    ));
    Ok(())
}

/// For a new backup. `None` if there is neither the variable nor a terminal.
pub fn passphrase_if_given() -> Result<Option<SecretString>> {
    (env::var_os(PASSPHRASE).is_some() || io::stdin().is_terminal()).then(|| passphrase(true)).transpose()
}

fn passphrase(is_new: bool) -> Result<SecretString> {
    let typed = match env::var(PASSPHRASE) {
        Ok(passphrase) => passphrase,
        Err(_) if !io::stdin().is_terminal() => {
            bail!(bad_input(format!("there is no terminal to ask on; set {PASSPHRASE}")))
        }
        Err(_) => {
            let typed = rpassword::prompt_password("Passphrase of the backup: ")?;
            if is_new && rpassword::prompt_password("Once more: ")? != typed {
                bail!(bad_input("the two passphrases differ"));
            }
            typed
        }
    };
    if typed.is_empty() {
        bail!(bad_input("the passphrase is empty"));
    }
    let different = typed.chars().collect::<HashSet<_>>().len();
    if is_new && (typed.chars().count() < SHORTEST_PASSPHRASE || different < FEWEST_DIFFERENT_CHARACTERS) {
        bail!(bad_input(format!(
            "the passphrase is too easy to guess; use at least {SHORTEST_PASSPHRASE} characters, \
             {FEWEST_DIFFERENT_CHARACTERS} of them different"
        )));
    }
    Ok(typed.into())
}
