use prost::Message;
use serde_json::{Value, json};

use super::*;
use crate::v1::{HeldParts, Packing};

fn spec(mut keys: Value) -> Spec {
    let head = json!({"name": "n1", "cluster": "c", "domain": "c.internal", "controllers": []});
    keys.as_object_mut().unwrap().extend(head.as_object().unwrap().clone());
    serde_json::from_value(keys).unwrap()
}

fn parts_of(files: &[(&str, &[u8])]) -> Parts {
    Parts(files.iter().map(|(name, bytes)| ((*name).to_owned(), Blob::new(bytes.to_vec()))).collect())
}

fn update(from: &Parts, to: &Parts) -> Update {
    let mut held = Held::from(HeldParts::from(from));
    let parts = in_chunks(held.pack(to, |name| from.0.get(name).cloned())).collect();
    let dropped_parts = held.keep_only(to.0.keys().map(String::as_str));
    assert_eq!(held, HeldParts::from(to).into());
    Update { parts, dropped_parts, assignment_digest: assignment_digest(to.digests()), ..Update::default() }
}

fn follow(mut parts: Parts, update: Update) -> Result<Parts, Error> {
    Unpacker::new(&mut parts, |_| None).finish(update)?;
    Ok(parts)
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
}

#[test]
fn a_spec_is_put_together_as_it_was_taken_apart() {
    let content = json!([{"text": "a"}, {"secret": "s"}, {"bytes": "AAE="}]);
    let whole = spec(json!({
        "ssh": {"trust_hosts": {"nodes": "n[1-2]", "from": ["10.0.0.0/31"]}},
        "users": {"ann": {"uid": 1000, "groups": [], "home": "/h", "shell": "/s", "ssh_keys": [], "sudo": false}},
        "firewall": {"ssh": {"ports": ["22"], "protocol": "tcp", "from": ["10.0.0.1/32"]}},
        "exports": {"/srv": {"to": ["10.0.0.2/32"], "root_squash": true, "read_only": false}},
        "files": {"/a": {"content": content}, "/a 0": {"content": [{"text": "b"}]}},
        "hooks": {"h": {"run": ["true"], "timeout_ms": 1, "when": "once", "env": {"V": content}}},
    }));
    let mut parts = Parts::of_spec(whole.clone()).unwrap();
    let rest = str::from_utf8(parts.0[SPEC].bytes()).unwrap();
    assert!(["10.0.0", "n[1-2]", "ann", "AAE"].iter().all(|value| !rest.contains(value)), "{rest}");
    parts.put_host_keys(Assignment { ssh_ca: "ca".into(), ..Assignment::default() });
    parts.put_secret("s", b"value".into());
    let (update, again) = parts.assemble(Update::default()).unwrap();
    assert_eq!(serde_json::to_value(again).unwrap(), serde_json::to_value(whole).unwrap());
    assert_eq!(update.assignment.unwrap().secrets, [("s".into(), b"value".into())].into());

    parts.0.insert("later".into(), Blob::new("x"));
    assert!(matches!(parts.assemble(Update::default()), Err(Error::Unknown(name)) if name == "later"));
}

#[test]
fn bytes_travel_once_whatever_their_names() {
    let large = noise(1 << 20);
    let changed = [&large[..1000], b"new", &large[1000..]].concat();
    let steps = [
        (parts_of(&[("a", &large), ("b", &large)]), large.len() + 1000),
        (parts_of(&[("a", &large), ("b", &large), ("c", b"small")]), 100),
        (parts_of(&[("a", b"small"), ("renamed", &large)]), 200),
        (parts_of(&[("renamed", &changed), ("z", &changed)]), 500),
    ];
    let mut held = Parts::default();
    for (wanted, most_bytes) in steps {
        let update = update(&held, &wanted);
        assert!(update.encoded_len() < most_bytes, "{} bytes: {:?}", update.encoded_len(), update.parts);
        held = follow(held, update).unwrap();
        assert_eq!(held, wanted);
    }
}

#[test]
fn a_change_fits_no_other_parts() {
    let (first, other) = (noise(2000), vec![1; 2000]);
    let change = update(&parts_of(&[("a", &first), ("b", b"1")]), &parts_of(&[("a", &first[1..]), ("b", b"1")]));
    assert_eq!(change.parts[0].packing(), Packing::Delta);
    assert!(matches!(follow(parts_of(&[("a", &other), ("b", b"1")]), change.clone()), Err(Error::Damaged(_))));
    assert!(matches!(follow(parts_of(&[("a", &first), ("b", b"2")]), change), Err(Error::Mismatch)));
}

#[test]
fn fuzz_parts() {
    let earlier = parts_of(&[("a", &noise(300)), ("b", b"1")]);
    let seed = update(&earlier, &parts_of(&[("a", &noise(310)), ("c", &[7; 9000]), ("d", &noise(300))]));
    muster_fuzz::bytes(&[&seed.encode_to_vec()], |bytes| {
        if let Some(parts) = Update::decode(bytes).ok().and_then(|update| follow(earlier.clone(), update).ok()) {
            assert_eq!(assignment_digest(parts.digests()), Update::decode(bytes).unwrap().assignment_digest);
        }
        let pieces: Vec<_> = bytes.chunks(bytes.len() / 4 + 1).collect();
        let named = |names: [&'static str; 2], skip| {
            parts_of(&Vec::from_iter(names.into_iter().zip(pieces.iter().copied().skip(skip))))
        };
        let (from, to) = (named(["a", "b"], 0), named(["b", "c"], usize::from(bytes.len() % 3 == 0)));
        assert_eq!(follow(from.clone(), update(&from, &to)).unwrap(), to);
    });
}
