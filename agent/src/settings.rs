//! Finds and checks the bootstrap settings: in a user data file, where cloud-init wrote them, or as last saved.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use muster_proto::Bootstrap;
use serde::{Deserialize, de::IgnoredAny};

use crate::{host::Host, link, state};

const MAX_USER_DATA_BYTES: u64 = 16 << 20;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// The entries of user data's `write_files` that are text, by path.
pub type WrittenFiles = BTreeMap<String, String>;

pub fn read_user_data(path: &Path) -> Result<(Bootstrap, WrittenFiles)> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_USER_DATA_BYTES).read_to_end(&mut bytes)?;
        from_user_data(&bytes)
    };
    read().with_context(|| format!("user data {}", path.display()))
}

pub fn load(host: &Host, user_data: Option<&Path>) -> Result<Bootstrap> {
    if let Some(path) = user_data {
        return Ok(read_user_data(path)?.0);
    }
    let mut damage = None;
    for path in [Bootstrap::PATH, state::SAVED_SETTINGS] {
        let Some(json) = host.read_bytes(path)? else { continue };
        match from_json(&json).with_context(|| path.to_owned()) {
            Err(error) if serde_json::from_slice::<IgnoredAny>(&json).is_err() => damage = damage.or(Some(error)),
            settings => {
                damage.inspect(|error| tracing::warn!("using the settings that were last used: {error:#}"));
                return settings;
            }
        }
    }
    if let Some(error) = damage {
        bail!("{error:#}; pass what `muster user-data` prints as --user-data FILE");
    }
    bail!("there are no settings in {}: pass what `muster user-data` prints as --user-data FILE", Bootstrap::PATH)
}

fn from_user_data(bytes: &[u8]) -> Result<(Bootstrap, WrittenFiles)> {
    #[derive(Deserialize)]
    struct CloudConfig {
        #[serde(default)]
        write_files: Vec<WrittenFile>,
    }
    #[derive(Deserialize)]
    struct WrittenFile {
        #[serde(default)]
        path: String,
        #[serde(default)]
        content: serde_json::Value,
    }

    ensure!(!bytes.starts_with(GZIP_MAGIC), "it is compressed with gzip; unpack it first");
    let text = std::str::from_utf8(bytes).context("it is not UTF-8 text")?.trim_start_matches('\u{feff}');
    if !text.trim_start().starts_with("#cloud-config") {
        match BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()) {
            Ok(inner) if inner.starts_with(GZIP_MAGIC) => {
                bail!("it looks like gzip in base64; decode and unpack it first")
            }
            Ok(inner) if inner.starts_with(b"#") => bail!("it looks like base64; decode it first"),
            _ => bail!("it does not start with #cloud-config"),
        }
    }
    // The parser's own message quotes the text, and with it the token.
    let config: CloudConfig = serde_saphyr::from_str(text).map_err(|error| match error.location() {
        Some(at) => anyhow!("it is malformed at line {}, column {}", at.line(), at.column()),
        None => anyhow!("it is malformed"),
    })?;
    let files = config.write_files.into_iter().filter_map(|file| Some((file.path, file.content.as_str()?.to_owned())));
    let files: WrittenFiles = files.collect();
    let json = files.get(Bootstrap::PATH).with_context(|| format!("its write_files has no {}", Bootstrap::PATH))?;
    Ok((from_json(json.as_bytes())?, files))
}

fn from_json(json: &[u8]) -> Result<Bootstrap> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    // Through `Value`, so that a document which is one string is not quoted in the error.
    let object: serde_json::Value = serde_json::from_slice(json).context("the settings are not JSON")?;
    ensure!(object.is_object(), "the settings are not a JSON object");
    let Versioned { version } = Versioned::deserialize(&object).context("the settings are malformed")?;
    ensure!(
        version <= Bootstrap::VERSION,
        "the settings are of version {version}, and this agent knows only {}: install a newer agent",
        Bootstrap::VERSION
    );
    let settings = Bootstrap::deserialize(&object).context("the settings are malformed")?;
    ensure!(!settings.controllers.is_empty(), "the settings name no controller");
    ensure!(!settings.roots.is_empty(), "the settings hold no root certificate");
    link::tls_config(&settings.roots, None)?;
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_user_data_is_explained_without_quoting_the_token() {
        let with =
            |json: &str| format!("#cloud-config\nwrite_files:\n- path: {}\n  content: '{json}'\n", Bootstrap::PATH);
        let bad_root =
            r#"{"version":1,"cluster":"c","name":"n","controllers":["a"],"token":"hunter2","roots":["AA=="]}"#;
        for (input, explanation) in [
            (Vec::new(), "does not start with #cloud-config"),
            (vec![0x1f, 0x8b, 8], "gzip"),
            (BASE64_STANDARD.encode("#cloud-config\n").into(), "looks like base64"),
            (BASE64_STANDARD.encode([0x1f, 0x8b, 8]).into(), "gzip in base64"),
            (b"#cloud-config\nwrite_files: [hunter2".into(), "malformed at line"),
            (b"#cloud-config\nhostname: a\n".into(), "has no /etc/muster/bootstrap.json"),
            (with(r#"{"version":2}"#).into(), "install a newer agent"),
            (with(bad_root).into(), "root certificate is malformed"),
        ] {
            let error = format!("{:#}", from_user_data(&input).unwrap_err());
            assert!(error.contains(explanation) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn damaged_settings_give_way_to_those_last_used() {
        let sandbox = crate::testing::Sandbox::new();
        let error = || format!("{:#}", load(&sandbox.host, None).unwrap_err());
        sandbox.put(Bootstrap::PATH, "");
        assert!(error().contains("not JSON") && error().contains("--user-data"));
        sandbox.put(state::SAVED_SETTINGS, r#"{"version":2}"#);
        assert!(error().starts_with(state::SAVED_SETTINGS));
    }

    #[test]
    fn fuzz_user_data() {
        let json = r#"{"version":1,"cluster":"c","name":"n","controllers":["a"],"token":"t","roots":["AA=="]}"#;
        let sample = format!("#cloud-config\nwrite_files:\n- path: {}\n  content: |\n    {json}\n", Bootstrap::PATH);
        muster_fuzz::bytes(&[sample.as_bytes(), b"I2Nsb3Vk"], |bytes| {
            assert!(from_user_data(bytes).is_err(), "it has no root")
        });
    }
}
