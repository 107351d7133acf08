//! `kernel`.

use std::collections::BTreeMap;

use muster_proto::{
    Line, ModuleName,
    spec::{Kernel, Limit, Module},
};

use super::RoleReader;
use crate::{
    keys::{
        Keys,
        Shape::{self, *},
        key,
    },
    reader::Read,
    yaml::{Value, Yaml},
};

pub const KERNEL: Keys = Keys {
    of: "`kernel`",
    known: &[
        key("sysctl", ByName(&Text), "Kernel parameters, by name."),
        key(
            "modules",
            Either(&[Texts, ByName(&Either(&[Choice(&IS_BLOCKED), Map(&MODULE)]))]),
            "Modules to load or block.",
        ),
        key("limits", ByName(&Map(&LIMITS)), "Resource limits, under `*`, a user, `@group` or a range of ids."),
    ],
};
const MODULE: Keys = Keys { of: "a module", known: &[key("options", Text, "The module's parameters.")] };
const LIMIT: Keys = Keys {
    of: "a limit",
    known: &[key("soft", Text, "A number, or `unlimited`."), key("hard", Text, "A number, or `unlimited`.")],
};
const AMOUNT: Shape = Either(&[Text, Map(&LIMIT)]);
const IS_BLOCKED: [(&str, bool); 2] = [("present", false), ("blocked", true)];
/// The resource limits of limits.conf(5).
const LIMITS: Keys = Keys {
    of: "`limits`",
    known: &[
        key("as", AMOUNT, "Address space, in KiB."),
        key("core", AMOUNT, "Core file size, in KiB."),
        key("cpu", AMOUNT, "CPU time, in minutes."),
        key("data", AMOUNT, "Data size, in KiB."),
        key("fsize", AMOUNT, "File size, in KiB."),
        key("locks", AMOUNT, "File locks."),
        key("memlock", AMOUNT, "Locked memory, in KiB."),
        key("msgqueue", AMOUNT, "Message queues, in bytes."),
        key("nofile", AMOUNT, "Open files."),
        key("nproc", AMOUNT, "Processes."),
        key("rss", AMOUNT, "Resident size, in KiB."),
        key("rtprio", AMOUNT, "Real-time priority."),
        key("sigpending", AMOUNT, "Pending signals."),
        key("stack", AMOUNT, "Stack size, in KiB."),
    ],
};

pub fn read(r: &RoleReader<'_>, yaml: &Yaml) -> Option<Kernel> {
    let kernel = r.fields(yaml, &KERNEL)?;
    let words = |yaml: &Yaml| {
        let line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ").parse().ok();
        r.expect(yaml, "one line of text", |text| line(text).filter(|_| !text.trim().is_empty()))
    };
    Some(Kernel {
        sysctl: r.named(kernel.get("sysctl"), "`sysctl`", |_, value| words(value)),
        modules: read_modules(r, kernel.get("modules")),
        limits: r.named(kernel.get("limits"), "`limits`", |whom, limits| read_limits(r, whom, limits)),
    })
}

fn read_modules(r: &RoleReader<'_>, yaml: Option<&Yaml>) -> BTreeMap<ModuleName, Module> {
    if yaml.is_some_and(|yaml| matches!(yaml.value, Value::List(_) | Value::Scalar(..))) {
        return r.list(yaml, |name| Some((r.parse(name)?, Module::default()))).into_iter().collect();
    }
    r.named(yaml, "`modules`", |_, module| match module.as_str() {
        Some(_) => Some(Module { blocked: r.choice(module, &IS_BLOCKED)?, options: None }),
        None => {
            let options = r.fields(module, &MODULE)?.get("options").and_then(|options| r.parse(options));
            Some(Module { blocked: false, options })
        }
    })
}

fn read_limits(r: &RoleReader<'_>, whom: &Line, yaml: &Yaml) -> Option<BTreeMap<Line, Limit>> {
    let name = whom.as_str().strip_prefix('@').unwrap_or(whom.as_str());
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c));
    let is_ids = name.len() > 1
        && name.split_once(':').is_some_and(|ends| [ends.0, ends.1].concat().bytes().all(|c| c.is_ascii_digit()));
    if whom.as_str() != "*" && !is_name && !is_ids || LIMITS.get(whom.as_str()).is_some() {
        return r.fail(
            yaml.at,
            format!("limits are listed under `\"*\"`, a user, `\"@group\"` or a range of ids, and not `{whom}`"),
        );
    }
    Some(r.named(r.fields(yaml, &LIMITS), LIMITS.of, |_, limit| {
        let amount = |yaml: &Yaml| -> Option<Line> {
            let is_amount = |text: &str| text == "unlimited" || text.parse::<u64>().is_ok();
            r.expect(yaml, "a number or `unlimited`", |text| {
                let text = if ["infinity", "-1"].contains(&text) { "unlimited" } else { text };
                text.parse().ok().filter(|_| is_amount(text))
            })
        };
        if limit.as_map().is_none() {
            return amount(limit).map(|both| Limit { soft: Some(both.clone()), hard: Some(both) });
        }
        let limit = r.fields(limit, &LIMIT)?;
        let [soft, hard] = ["soft", "hard"].map(|kind| limit.get(kind).and_then(amount));
        let size = |amount: &Option<Line>| amount.as_ref().map(|amount| amount.as_str().parse().unwrap_or(u64::MAX));
        if size(&soft).zip(size(&hard)).is_some_and(|(soft, hard)| soft > hard) {
            return r.fail(limit.at, "`soft` is above `hard`");
        }
        Some(Limit { soft, hard })
    }))
}
