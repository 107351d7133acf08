//! `services`, `hooks`, `checks` and `drain`.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use muster_proto::{
    AbsolutePath, Label, StepName, UnitName,
    spec::{After, Check, Content, Drain, Hook, Order, Program, Service, ServiceState, When},
};

use super::{RoleReader, files};
use crate::{
    keys::{
        Keys,
        Shape::{self, *},
        key,
    },
    problem::Position,
    reader::{Read, is_variable_name},
    spelling,
    yaml::Yaml,
};

pub const SERVICE: Keys = Keys {
    of: "a service",
    known: &[
        key("state", Choice(&STATES), "Default: running."),
        key("restart_on", Texts, "Paths of `files` whose change restarts it."),
        key("reload_on", Texts, "Paths of `files` whose change reloads it."),
        key("after", Texts, "The steps or items that come first, or `ready`."),
    ],
};
pub const HOOK: Keys = Keys {
    of: "a hook",
    known: &[
        key("run", Texts, "The program and its arguments. No shell reads them."),
        key("user", Text, "Who runs it. Default: root."),
        key("env", ByName(&Text), "Environment variables. Values may use `secret()`."),
        key("after", Texts, "The steps or items that come first, or `ready`."),
        key("when", Choice(&WHENS), "When it runs."),
        key("watch", Texts, "Paths of `files` whose change runs it."),
        key("timeout", Shape::Duration, "Default: 10m."),
    ],
};
pub const CHECK: Keys = Keys {
    of: "a check",
    known: &[
        key("run", Texts, "The program and its arguments. No shell reads them."),
        key("user", Text, "Who runs it. Default: root."),
        key("after", Texts, "The steps or items that come first, or `ready`."),
        key("every", Shape::Duration, "Default: 1m."),
        key("timeout", Shape::Duration, "Default: 30s."),
    ],
};
pub const DRAIN: Keys = Keys {
    of: "`drain`",
    known: &[
        key("run", Texts, "The program and its arguments. It returns once the node's work has ended."),
        key("undo", Texts, "The program that puts the node back in service, once it is ready again."),
        key("timeout", Shape::Duration, "How long `run` may take. Default: 1h."),
        key("alone", Flag, "Whether the node gets a wave to itself. Default: only if Muster knows it for a server."),
    ],
};
pub const STATES: [(&str, ServiceState); 2] = [("running", ServiceState::Running), ("stopped", ServiceState::Stopped)];
const WHENS: [(&str, When); 3] = [("once", When::Once), ("changed", When::Changed), ("boot", When::Boot)];

const HOOK_TIMEOUT: Duration = Duration::from_secs(600);
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const CHECK_PERIOD: Duration = Duration::from_secs(60);
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(12 * 3600);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3600);
const LONGEST_DRAIN: Duration = Duration::from_secs(90 * 86_400);

pub struct Programs {
    pub services: BTreeMap<UnitName, Service>,
    pub hooks: BTreeMap<Label, Hook>,
    pub checks: BTreeMap<Label, Check>,
    pub drain: Option<Drain>,
}

struct Reader<'a> {
    r: &'a RoleReader<'a>,
    config: &'a Yaml,
    /// Also of the items that are held, which the spec leaves out.
    order: RefCell<Order>,
    places: RefCell<BTreeMap<After, Position>>,
}

pub fn read<'a>(r: &'a RoleReader<'a>, config: &'a Yaml) -> Programs {
    let reader = Reader { r, config, order: RefCell::default(), places: RefCell::default() };
    let services = config.get("services");
    let programs = Programs {
        services: r.never_held(services, || r.named(services, "`services`", |name, yaml| reader.service(name, yaml))),
        hooks: r.items(StepName::Hooks, config, |name, yaml| reader.hook(name, yaml)),
        checks: r.items(StepName::Checks, config, |name, yaml| reader.check(name, yaml)),
        drain: r.never_held(config.get("drain"), || reader.drain(config.get("drain")?)),
    };
    if r.is_complete() {
        reader.refuse_circles();
    }
    programs
}

impl Reader<'_> {
    fn service(&self, name: &UnitName, yaml: &Yaml) -> Option<Service> {
        let (r, is_short) = (self.r, yaml.as_str().is_some());
        let service = if is_short { yaml } else { r.fields(yaml, &SERVICE)? };
        let state = if is_short { Some(yaml) } else { service.get("state") };
        let service = Service {
            after: self.after(StepName::Services, name.as_str(), service),
            restart_on: self.watched(service.get("restart_on")),
            reload_on: self.watched(service.get("reload_on")),
            state: state.map_or(Some(ServiceState::Running), |state| r.choice(state, &STATES))?,
        };
        let is_held_back = service.state == ServiceState::Stopped || service.after.contains(&After::Ready);
        match name.as_str() {
            "ssh" | "sshd" | "ssh.socket" if is_held_back => r.fail(yaml.at, "without sshd you would be locked out"),
            "muster-agent" | "muster-ready.target" => r.fail(yaml.at, format!("the agent looks after {name} itself")),
            "muster" if is_held_back => r.fail(yaml.at, "without the controller, this could not be taken back"),
            _ if name.is_template() => {
                r.fail(yaml.at, "systemd runs no template; name an instance, as in `getty@tty1`")
            }
            _ => Some(service),
        }
    }

    fn hook(&self, name: &Label, yaml: &Yaml) -> Option<Hook> {
        let r = self.r;
        let hook = r.fields(yaml, &HOOK)?;
        let program = self.program(StepName::Hooks, name, hook, HOOK_TIMEOUT);
        let env = r.named(hook.get("env"), "`env`", |name: &String, value| self.variable(name, value));
        let watch = self.watched(hook.get("watch"));
        let default = if watch.is_empty() { When::Once } else { When::Changed };
        let when = hook.get("when").map_or(Some(default), |when| r.choice(when, &WHENS))?;
        if let Some(yaml) = hook.get("watch").filter(|_| when != When::Changed && r.is_complete()) {
            return r.fail(yaml.at, "`watch` needs `when: changed`");
        }
        Some(Hook { program: program?, env, when, watch })
    }

    fn check(&self, name: &Label, yaml: &Yaml) -> Option<Check> {
        let r = self.r;
        let check = r.fields(yaml, &CHECK)?;
        let program = self.program(StepName::Checks, name, check, CHECK_TIMEOUT);
        let every = check.get("every").map_or(Some(CHECK_PERIOD), |every| match r.duration(every)? {
            period if period < SHORTEST_PERIOD => r.fail(every.at, "a check can run at most once a second"),
            period => Some(period),
        });
        Some(Check { program: program?, every_ms: every?.as_millis().try_into().ok()? })
    }

    fn drain(&self, yaml: &Yaml) -> Option<Drain> {
        let r = self.r;
        let drain = r.fields(yaml, &DRAIN)?;
        let [run, undo] = ["run", "undo"].map(|key| drain.get(key).map_or(Some(Vec::new()), |it| self.command(it)));
        let timeout = drain.get("timeout").map_or(Some(DRAIN_TIMEOUT), |yaml| match r.duration(yaml)? {
            timeout if timeout > LONGEST_DRAIN => r.fail(yaml.at, "give at most 90d"),
            timeout => Some(timeout),
        });
        if let Some(key) = ["undo", "timeout"].iter().find(|key| drain.get(key).is_some() && drain.get("run").is_none())
            && r.is_complete()
        {
            return r.fail(yaml.at, format!("`{key}` needs `run`, the program that drains the node"));
        }
        let alone = r.flag(drain.get("alone"), false);
        Some(Drain { run: run?, undo: undo?, timeout_ms: timeout?.as_millis().try_into().ok()?, alone })
    }

    fn program(&self, step: StepName, name: &Label, yaml: &Yaml, default_timeout: Duration) -> Option<Program> {
        let r = self.r;
        let after = self.after(step, name.as_str(), yaml);
        let user = yaml.get("user").and_then(|user| r.parse(user));
        let timeout = yaml.get("timeout").map_or(Some(default_timeout), |yaml| match r.duration(yaml)? {
            timeout if timeout > LONGEST_TIMEOUT => r.fail(yaml.at, "give at most 12h; longer work is a service's"),
            timeout => Some(timeout),
        });
        let run = self.command(r.required(yaml, "run", if step == StepName::Hooks { HOOK.of } else { CHECK.of })?);
        Some(Program { run: run?, user, timeout_ms: timeout?.as_millis().try_into().ok()?, after })
    }

    fn command(&self, yaml: &Yaml) -> Option<Vec<String>> {
        let r = self.r;
        let without_nul = |text: &str| (!text.contains('\0')).then(|| text.to_owned());
        let words = r.non_empty_list(Some(yaml), |word| Some(r.expect(word, "text with no NUL", without_nul)));
        let words: Vec<_> = words.into_iter().collect::<Option<_>>()?;
        let program = words.first()?;
        if program.contains(char::is_whitespace) && (yaml.as_str().is_some() || !program.starts_with('/')) {
            return r.fail(yaml.at, "no shell reads `run`: list the program and its arguments, or write `[sh, -c, …]`");
        }
        if program.is_empty() || program.starts_with('-') || program.contains('/') && !program.starts_with('/') {
            return r.fail(yaml.at, format!("{program:?} is neither a program's name nor an absolute path"));
        }
        Some(words)
    }

    fn variable(&self, name: &str, yaml: &Yaml) -> Option<Content> {
        let r = self.r;
        match yaml.as_str() {
            _ if !is_variable_name(name) => {
                r.fail(yaml.at, format!("`{name}` cannot name a variable: use letters, digits and `_`"))
            }
            Some(text) if !text.contains('\0') => {
                let content = files::checked(r, yaml.at, r.content(yaml, text)?)?;
                let is_binary = |name: &&_| r.inventory().secrets.get(*name).is_some_and(|kind| kind.is_binary());
                if let Some(name) = content.secrets().find(is_binary) {
                    return r.fail(yaml.at, format!("`{name}` is random bytes, which a variable cannot hold"));
                }
                Some(content)
            }
            _ => r.fail(yaml.at, "a variable holds text with no NUL; a secret is `\"{{ secret('NAME') }}\"`"),
        }
    }

    /// A path that is one letter from a managed file's would be watched in vain.
    fn watched(&self, yaml: Option<&Yaml>) -> Vec<AbsolutePath> {
        let r = self.r;
        r.list(yaml, |item| {
            let path: AbsolutePath = r.parse(item)?;
            let files = || self.config.get("files").and_then(Yaml::as_map).into_iter().flatten().map(|(key, _)| &**key);
            if r.is_complete() && !files().any(|file| std::path::Path::new(file).starts_with(path.as_path())) {
                let hint = spelling::hint(path.as_str(), files());
                return r.fail(item.at, format!("`files` has nothing at or under {path}{hint}"));
            }
            Some(path)
        })
    }

    fn after(&self, step: StepName, name: &str, yaml: &Yaml) -> Vec<After> {
        let after = self.r.list(yaml.get("after"), |item| match self.r.parse(item)? {
            After::Item(step, name) if self.r.is_complete() => self.existing(step, &name, item.at),
            after => Some(after),
        });
        self.order.borrow_mut().0.insert((step, name.to_owned()), after.clone());
        self.places.borrow_mut().extend(yaml.get("after").map(|list| (After::Item(step, name.to_owned()), list.at)));
        after
    }

    fn existing(&self, step: StepName, name: &str, at: Position) -> Option<After> {
        let items = self.config.get(&step.to_string()).and_then(Yaml::as_map);
        if items.is_some_and(|items| items.contains_key(name)) {
            return Some(After::Item(step, name.to_owned()));
        }
        let hint = spelling::hint(name, items.into_iter().flatten().map(|(key, _)| &**key));
        self.r.fail(at, format!("`{step}` has no `{name}`{hint}"))
    }

    fn refuse_circles(&self) {
        let places = self.places.borrow();
        let Some(circle) = (!places.is_empty()).then(|| self.order.borrow().circle()).flatten() else { return };
        let at = circle.iter().find_map(|item| places.get(item)).map_or(self.config.at, |at| *at);
        let chain: Vec<_> = circle.iter().map(ToString::to_string).collect();
        let advice = if circle.contains(&After::Ready) { "; add `ready` to this `after`" } else { "" };
        self.r.report(at, format!("these wait for each other: {}{advice}", chain.join(" after ")));
    }
}
