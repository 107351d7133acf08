//! The inventory's JSON Schema (draft 7), made from the keys that its readers declare.

use serde_json::{Map, Value, json};

use crate::{
    keys::{Key, Keys, Shape},
    role::ROLE,
    sections::INVENTORY,
};

pub fn json_schema() -> Value {
    let mut definitions = Definitions(scalars());
    let mut schema = definitions.describe_map(&INVENTORY, false);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["type"] = "object".into();
    // What a file lacks may be in one that it includes, or in one that includes it.
    schema["if"] = json!({"required": ["cluster"], "not": {"required": ["include"]}});
    schema["then"] = requirements(&Shape::Map(&INVENTORY));
    schema["definitions"] = definitions.0.into();
    schema
}

fn requirements(shape: &Shape) -> Value {
    match shape {
        Shape::Map(keys) if keys.of != ROLE.of => {
            let required: Vec<_> = keys.known.iter().filter(|key| key.is_required).map(|key| key.name).collect();
            let within = keys.known.iter().map(|key| (key.name.to_owned(), requirements(&key.shape)));
            let within: Map<_, _> = within.filter(|(_, schema)| *schema != true).collect();
            if required.is_empty() && within.is_empty() {
                return true.into();
            }
            json!({"required": required, "properties": within})
        }
        Shape::ByName(value) if requirements(value) != true => json!({"additionalProperties": requirements(value)}),
        _ => true.into(),
    }
}

fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

/// In a role, a template may give the map.
fn map(is_in_role: bool, other_values: Value) -> Value {
    if is_in_role {
        return json!({"type": ["object", "null", "string"], "pattern": "\\{\\{", "additionalProperties": other_values});
    }
    json!({"type": ["object", "null"], "additionalProperties": other_values})
}

fn definition_name(keys: &Keys) -> String {
    let words = keys.of.trim_start_matches("an ").trim_start_matches("a ").replace("'s", "");
    words.replace('`', "").replace(' ', "_")
}

fn scalars() -> Map<String, Value> {
    let deferred = reference("deferred");
    let booleans = "^([Tt]rue|TRUE|[Ff]alse|FALSE|[Yy]es|YES|[Nn]o|NO|[Oo]n|ON|[Oo]ff|OFF)$";
    let removal = "A template, or null to remove what another role set.";
    let scalars = [
        ("text", json!({"type": ["string", "number", "boolean", "null"]})),
        ("texts", json!({"type": ["array", "string", "number", "boolean", "null"], "items": reference("text")})),
        ("deferred", json!({"description": removal, "type": ["string", "null"], "pattern": "\\{[{%#]"})),
        ("flag", json!({"anyOf": [{"type": "boolean"}, {"type": "string", "pattern": booleans}, deferred]})),
        ("count", json!({"anyOf": [{"type": ["integer", "string"], "minimum": 0, "pattern": "^[0-9]+$"}, deferred]})),
        ("duration", json!({"type": ["string", "null"], "examples": ["90s", "15m", "7d"]})),
    ];
    scalars.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect()
}

struct Definitions(Map<String, Value>);

impl Definitions {
    fn describe_map(&mut self, keys: &Keys, is_in_role: bool) -> Value {
        let is_in_role = is_in_role || keys.of == ROLE.of;
        let properties: Map<_, _> =
            keys.known.iter().map(|key| (key.name.to_owned(), self.describe_key(key, is_in_role))).collect();
        let mut schema = map(is_in_role, false.into());
        (schema["title"], schema["properties"]) = (keys.of.into(), properties.into());
        schema
    }

    fn describe_key(&mut self, key: &Key, is_in_role: bool) -> Value {
        let mut schema = self.describe(&key.shape, is_in_role);
        // Draft 7 ignores whatever stands beside a reference.
        if schema.get("$ref").is_some() {
            schema = json!({"allOf": [schema]});
        }
        if let Some(words) = schema.get_mut("enum").and_then(Value::as_array_mut).filter(|_| !key.is_required) {
            words.push(Value::Null);
        }
        schema["description"] = key.help.into();
        schema
    }

    fn describe(&mut self, shape: &Shape, is_in_role: bool) -> Value {
        match shape {
            Shape::Text | Shape::LocalPath => reference("text"),
            Shape::Again(keys) => reference(&definition_name(keys())),
            Shape::Texts => reference("texts"),
            Shape::Flag => reference("flag"),
            Shape::Count => reference("count"),
            Shape::Duration => reference("duration"),
            Shape::Version => json!({"type": ["string", "number"], "pattern": "^[0-9]"}),
            Shape::Exactly(number) => json!({"enum": [number, number.to_string()]}),
            Shape::Choice(table) if is_in_role => json!({"anyOf": [{"enum": table.words()}, reference("deferred")]}),
            Shape::Choice(table) => json!({"enum": table.words()}),
            Shape::Data => json!({"type": ["object", "null"]}),
            Shape::ByName(value) | Shape::ByPath(value) | Shape::ByUnit(value) => {
                map(is_in_role, self.describe(value, is_in_role))
            }
            Shape::Either(shapes) => {
                json!({"anyOf": shapes.iter().map(|shape| self.describe(shape, is_in_role)).collect::<Vec<_>>()})
            }
            Shape::Map(keys) => {
                let name = definition_name(keys);
                let schema = self.describe_map(keys, is_in_role);
                self.0.insert(name.clone(), schema);
                reference(&name)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::StepName;

    use super::*;

    #[test]
    fn a_role_can_set_each_key_of_each_step() {
        let keys = StepName::ALL.iter().flat_map(|step| step.keys());
        // These follow from `directory.servers` and `controller.addresses`.
        assert_eq!(keys.filter(|key| ROLE.get(key).is_none()).collect::<Vec<_>>(), [&"samba", &"controller_ports"]);
    }
}
