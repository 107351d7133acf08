//! `expect`.

use muster_proto::spec::{Expect, ExpectMode, Size};

use super::RoleReader;
use crate::{
    keys::{Keys, Shape::*, key},
    reader::Read,
    yaml::{self, Yaml},
};

pub const EXPECT: Keys = Keys {
    of: "`expect`",
    known: &[
        key("cpus", Count, "Logical processors."),
        key("memory", Text, "A size such as 500G."),
        key("gpus", Count, "GPUs."),
        key("infiniband", Either(&[Flag, Count]), "`true`, or a number of ports."),
        key("secure_boot", Flag, "Whether Secure Boot is on."),
        key("mode", Choice(&MODES), "Whether a mismatch fails the node."),
    ],
};
const MODES: [(&str, ExpectMode); 2] = [("enforce", ExpectMode::Enforce), ("warn", ExpectMode::Warn)];

pub fn read(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Expect> {
    let expect = r.fields(yaml, &EXPECT)?;
    let count = |key| r.number(expect.get(key)?, 0, 1_000_000)?.try_into().ok();
    let bytes = |text: &str| if let Ok(Size::Kib(kib)) = text.parse() { Some(kib << 10) } else { None };
    let ports = |text: &str| yaml::boolean(text).map(u32::from).or_else(|| text.parse().ok());
    Some(Expect {
        cpus: count("cpus"),
        memory_bytes: expect.get("memory").and_then(|size| r.expect(size, "a size such as `500G`", bytes)),
        gpus: count("gpus"),
        infiniband: expect.get("infiniband").and_then(|yaml| r.expect(yaml, "`true`, or a number of ports", ports)),
        secure_boot: expect.get("secure_boot").map(|flag| r.flag(Some(flag), true)),
        mode: expect.get("mode").and_then(|mode| r.choice(mode, &MODES)).unwrap_or_default(),
    })
}
