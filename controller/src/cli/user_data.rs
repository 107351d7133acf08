//! `muster user-data`.

use std::{
    fs::DirBuilder,
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use muster_proto::{nodeset, v1::Selection};
use serde_json::json;

use super::{Output, Target};
use crate::{
    console::note,
    failure::bad_input,
    words::{NAME_ONE, count},
};

#[derive(clap::Args)]
pub struct Options {
    /// A node or a pool. With --out, any number of nodesets [default with --out: all]
    #[arg(value_name = "NODE|POOL", required_unless_present = "out")]
    names: Vec<String>,
    /// Write DIR/NAME.yaml for each, readable only by you
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[arg(long)]
    encoding: Option<Encoding>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Encoding {
    Base64,
    GzipBase64,
}

pub async fn run(target: &Target, Options { names, out, encoding }: Options, output: Output) -> Result<()> {
    let mut lapsed = Vec::new();
    let work = target.with(async |client| {
        let mut items = client.get_user_data(Selection { sets: names, is_single: out.is_none() }).await?.into_inner();
        let Some(directory) = &out else {
            let (Some(only), None) = (items.message().await?, items.message().await?) else {
                bail!(bad_input(NAME_ONE))
            };
            lapsed.extend(only.needs_reset.then(|| only.name.clone()));
            let text = encode(only.text, encoding)?;
            return Ok((json!({"name": only.name, "user_data": text}), text));
        };
        let mut files = Vec::new();
        while let Some(item) = items.message().await? {
            lapsed.extend(item.needs_reset.then(|| item.name.clone()));
            let path = directory.join(format!("{}.yaml", item.name.parse::<muster_proto::NodeName>()?));
            replace(directory, &path, &encode(item.text, encoding)?)
                .with_context(|| format!("write {}", path.display()))?;
            files.push(path);
        }
        Ok((json!({"files": files}), format!("wrote {} to {}\n", count(files.len(), "file"), directory.display())))
    });
    let (json, text) = work.await?;
    if !lapsed.is_empty() {
        let names = nodeset::fold(lapsed.iter().map(String::as_str));
        note(format_args!("Note: no machine can enrol with this until `muster reset '{names}'`."));
    }
    output.result(&json, || if text.ends_with('\n') { text } else { text + "\n" })
}

fn encode(text: String, encoding: Option<Encoding>) -> Result<String> {
    Ok(match encoding {
        None => text,
        Some(Encoding::Base64) => BASE64_STANDARD.encode(text),
        Some(Encoding::GzipBase64) => {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
            gzip.write_all(text.as_bytes())?;
            BASE64_STANDARD.encode(gzip.finish()?)
        }
    })
}

fn replace(directory: &Path, path: &Path, text: &str) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(text.as_bytes())?;
    Ok(file.persist(path).map(drop)?)
}
