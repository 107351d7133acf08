//! `muster spec`.

use anyhow::Result;
use muster_proto::{
    plain_text,
    v1::{Named, Origin},
};
use serde_json::Value;

use super::{Output, Target};
use crate::console;

pub async fn run(target: &Target, name: String, explain: bool, output: Output) -> Result<()> {
    let node = Named { name };
    let mut spec: Value =
        serde_json::from_str(&target.call(async |client| client.get_spec(node.clone()).await).await?.text)?;
    if !explain {
        let yaml = serde_saphyr::to_string(&spec)?;
        return output.result(&spec, || yaml);
    }
    let origins = target.call(async |client| client.explain_spec(node).await).await?.origins;
    let heading = ["KEY", "SET BY", "VALUE"].map(String::from);
    let text = console::table([heading].into_iter().chain(origins.iter().map(|origin| origin_row(origin, &spec))));
    spec["explain"] = serde_json::to_value(origins)?;
    output.result(&spec, || text)
}

fn origin_row(origin: &Origin, spec: &Value) -> [String; 3] {
    let value = match origin.path.iter().fold(spec, |value, key| &value[key]) {
        Value::Null => String::new(),
        value => plain_text(&value.to_string(), 80),
    };
    let overrides: String = origin.overrides.iter().map(|beneath| format!(", over {beneath}")).collect();
    let place = format!("{}, line {}", plain_text(&origin.file, 200), origin.line);
    [plain_text(&origin.path.join(" "), 200), format!("{} ({place}){overrides}", origin.set_by), value]
}
