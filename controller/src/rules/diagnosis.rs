//! How one node stands, why, and what to do about it. Causes leave out the node's name, so that equal ones fold.

use muster_proto::{
    Progress, StepName,
    v1::{MaintenanceStage, NodeHold, NodeState, Report, StepReport, StepState},
};

use super::{address, revision::Lag};
use crate::model::{Denial, NodeRow, Reason, RefusalRow};
use crate::words;

pub struct Evidence<'a> {
    pub row: &'a NodeRow,
    pub report: Option<&'a Report>,
    pub reported_at: Option<i64>,
    pub refusal: Option<&'a RefusalRow>,
    /// Why an unspent token is of no use.
    pub token_fault: Option<Denial>,
    /// Why it is sent no spec.
    pub spec_fault: Option<String>,
    pub online: bool,
    /// The report came over the stream that is open.
    pub is_fresh: bool,
    pub lag: Option<Lag>,
    /// The one that the node is given.
    pub generation: u64,
    /// It is a free name of a pool with `name_from: claim`.
    pub needs_claim: bool,
    pub awaits_wave: bool,
    pub paused: bool,
    pub serving: bool,
}

#[derive(Default)]
pub struct Diagnosis {
    pub state: NodeState,
    pub cause: String,
    /// The step that `cause` speaks of, and the server that it waits for. Either may be empty.
    pub step: String,
    pub waits_for: String,
    /// Its report speaks of the spec that is meant for it.
    pub is_current: bool,
    /// It is offline, and a machine that has its user data is refused.
    pub is_contested: bool,
    /// It is not enrolled, and nothing is known to be in its way.
    pub awaits_launch: bool,
    remedy: Remedy,
}

#[derive(Default)]
enum Remedy {
    #[default]
    Nothing,
    Claim,
    Launch,
    AllowAddress,
    Admit,
    MendTpm,
    Reset,
    Rebuild,
    Replace,
    Serve,
    Reconnect,
    Apply,
    FixInventory,
    FixAddress,
    UpgradeAgent,
    ReadLog,
    Patience,
    Unhold,
    Undrain,
}

pub fn diagnose(evidence: &Evidence<'_>) -> Diagnosis {
    let is_current =
        evidence.report.is_some_and(|report| report.generation == evidence.generation && !report.needs_upgrade)
            && matches!(evidence.lag, None | Some(Lag::KnownNodes))
            && (evidence.is_fresh || !evidence.online)
            && evidence.spec_fault.is_none();
    let diagnosis = Diagnosis { is_current, ..judge_node(evidence) };
    let is_away = !evidence.online && evidence.serving && evidence.row.enrolment.key.is_some();
    let latest = evidence.refusal.filter(|refusal| evidence.reported_at.is_none_or(|time| time <= refusal.refused_at));
    let rival = "another machine has its user data, and is refused";
    let (cause, remedy) = match latest.filter(|_| is_away).map(|refusal| &refusal.reason) {
        Some(Reason::TokenSpent) => (rival.into(), Remedy::Replace),
        Some(why @ Reason::AddressNotAllowed) => (format!("{rival}: {why}"), Remedy::AllowAddress),
        Some(why @ Reason::TokenRetired) => (format!("{rival}: {why}"), Remedy::Admit),
        Some(Reason::Tpm(why)) => (format!("refused: {why}"), Remedy::MendTpm),
        // A banned predecessor, say, shows nothing of the machine that holds the name.
        Some(Reason::Other(_)) | None => return diagnosis,
    };
    Diagnosis { state: diagnosis.state, cause, is_contested: true, remedy, ..Diagnosis::default() }
}

fn judge_node(evidence: &Evidence<'_>) -> Diagnosis {
    let Evidence { row, online, generation, paused, .. } = *evidence;
    let finding =
        |state, cause: &str, remedy| Diagnosis { state, cause: cause.to_owned(), remedy, ..Diagnosis::default() };
    if row.enrolment.revoked_at.is_some() {
        return finding(NodeState::Revoked, "revoked", Remedy::Rebuild);
    }
    if evidence.needs_claim {
        return finding(NodeState::Pending, "not claimed", Remedy::Claim);
    }
    if row.enrolment.key.is_none() {
        let (cause, remedy) = match (&evidence.token_fault, evidence.refusal) {
            (Some(fault), _) => (fault.to_string(), Remedy::Reset),
            (None, Some(refusal)) => {
                let remedy = match refusal.reason {
                    Reason::AddressNotAllowed => Remedy::AllowAddress,
                    Reason::TokenRetired => Remedy::Admit,
                    Reason::Tpm(_) => Remedy::MendTpm,
                    _ => Remedy::Launch,
                };
                (format!("refused: {}", refusal.reason), remedy)
            }
            (None, None) if row.claimed_at.is_some() => ("claimed, and not enrolled".to_owned(), Remedy::Launch),
            (None, None) => ("not enrolled".to_owned(), if evidence.serving { Remedy::Launch } else { Remedy::Serve }),
        };
        let awaits_launch = evidence.token_fault.is_none() && evidence.refusal.is_none();
        return Diagnosis { awaits_launch, ..finding(NodeState::Pending, &cause, remedy) };
    }
    if let Some(fault) = &evidence.spec_fault {
        return finding(NodeState::Failed, fault, Remedy::FixInventory);
    }
    let absent = if evidence.serving { Remedy::Reconnect } else { Remedy::Serve };
    let converging = |cause: &str| match online {
        true => finding(NodeState::Converging, cause, Remedy::Nothing),
        false => finding(NodeState::Converging, &format!("offline; {cause}"), absent),
    };
    match evidence.report {
        None if paused => {
            finding(NodeState::Converging, "no spec is sent while the controller is paused", Remedy::Apply)
        }
        None => converging("enrolled, and has not reported yet"),
        Some(report) if report.needs_upgrade && (report.generation == 0 || report.progress() != Progress::Failed) => {
            finding(
                NodeState::Converging,
                "its agent is too old for this controller, and is sent no spec",
                Remedy::UpgradeAgent,
            )
        }
        // It may have rebooted since.
        Some(report) if online && !evidence.is_fresh && report.progress() != Progress::Failed => {
            converging("connected, and has not reported since")
        }
        Some(report) if paused || !report.error.is_empty() && report.generation <= generation => judge(report),
        Some(report) if report.generation > generation => {
            let cause = format!("holds generation {}, which is newer than the controller's", report.generation);
            finding(NodeState::Converging, &cause, Remedy::Apply)
        }
        // Nothing shows that a later change has mended it.
        Some(report) if !online && report.progress() == Progress::Failed => judge(report),
        Some(report) if report.generation < generation => {
            converging(&format!("has yet to take generation {generation}"))
        }
        Some(_) if evidence.lag == Some(Lag::SecretOrKey) => converging("has yet to take a changed secret or host key"),
        Some(_) if evidence.lag == Some(Lag::DirectoryAccounts) => {
            converging("has yet to take a change of the directory's users or nodes")
        }
        // Lines of /etc/hosts are not held against a node that is off, nor do they hide a failure.
        Some(report)
            if evidence.lag == Some(Lag::Spec)
                || evidence.lag.is_some() && online && report.progress() == Progress::Ready =>
        {
            converging("has yet to take another node's revocation or address")
        }
        Some(report) => match judge(report) {
            diagnosis if diagnosis.state == NodeState::Ready && evidence.awaits_wave => {
                converging(&format!("stays ready on generation {generation} until its wave"))
            }
            diagnosis if diagnosis.state == NodeState::Converging && !online => converging(&diagnosis.cause),
            diagnosis => diagnosis,
        },
    }
}

/// The most telling step speaks for the node.
fn judge(report: &Report) -> Diagnosis {
    let state = match report.progress() {
        Progress::Ready => NodeState::Ready,
        Progress::Failed => NodeState::Failed,
        Progress::Converging => NodeState::Converging,
    };
    let Some(step) = report.most_telling().filter(|_| report.error.is_empty()) else {
        if state == NodeState::Ready {
            let warning = report.steps.iter().find(|step| step.warns);
            let cause = warning.map(|step| format!("warning: {}: {}", subject(step), step.detail)).unwrap_or_default();
            return Diagnosis { state, cause, ..Diagnosis::default() };
        }
        let (cause, remedy) = match report.steps.iter().filter(|step| step.due).count() {
            due @ 1.. if report.error.is_empty() => (format!("{} due", words::count(due, "change")), Remedy::Nothing),
            _ => (report.error.clone(), Remedy::ReadLog),
        };
        return Diagnosis { state, cause, remedy, ..Diagnosis::default() };
    };
    let remark = if step.optional { " (not required)" } else { "" };
    let detail = if step.detail.is_empty() { step.state().word() } else { &step.detail };
    let remedy = match step.state() {
        StepState::Failed if step.name == StepName::Hosts.to_string() && step.item == address::ITEM => {
            Remedy::FixAddress
        }
        StepState::Failed => Remedy::ReadLog,
        StepState::Waiting => Remedy::Patience,
        _ => Remedy::Nothing,
    };
    let cause = format!("{}{remark}: {detail}", subject(step));
    Diagnosis {
        state,
        cause,
        step: step.name.clone(),
        waits_for: step.waits_for.clone(),
        remedy,
        ..Diagnosis::default()
    }
}

/// "STEP ITEM", or the step alone.
pub fn subject(step: &StepReport) -> String {
    format!("{} {}", step.name, step.item).trim_end().to_owned()
}

/// What has failed, whether or not it is required.
pub fn error_in(report: &Report) -> Option<String> {
    let has_failed = !report.error.is_empty() || report.steps.iter().any(|step| step.state() == StepState::Failed);
    let diagnosis = has_failed.then(|| judge(report))?;
    matches!(diagnosis.remedy, Remedy::ReadLog | Remedy::FixAddress).then_some(diagnosis.cause)
}

impl Diagnosis {
    /// Puts first what keeps a node out of service: a hold, or a drain that is not being undone.
    pub fn with_orders(self, hold: Option<&NodeHold>, report: &Report) -> Self {
        let (mut parts, mut remedy) = (Vec::new(), self.remedy);
        if let Some(drained) = report.maintenance.as_ref().filter(|it| it.is_drained()) {
            match drained.stage() {
                MaintenanceStage::StillDrained => {
                    let warning = if self.state == NodeState::Ready && hold.is_none() { "warning: " } else { "" };
                    parts.push(format!("{warning}still drained: {}", drained.failure));
                    remedy = Remedy::Undrain;
                }
                _ if hold.is_some() => parts.push("drained until `unhold` or `undrain`".into()),
                MaintenanceStage::Returning if self.state != NodeState::Ready => {
                    parts.push("drained until ready".into())
                }
                _ => {}
            }
        }
        if let Some(hold) = hold {
            let is_confirmed = report.on_hold || self.state == NodeState::Pending;
            parts.insert(0, format!("{hold}{}", if is_confirmed { "" } else { "; its agent has yet to confirm that" }));
            remedy = Remedy::Unhold;
        }
        parts.extend((!self.cause.is_empty()).then_some(self.cause));
        Self { cause: parts.join("; "), remedy, ..self }
    }

    pub fn advice(&self, row: &NodeRow, online: bool, how_to_start: &str) -> Option<String> {
        let name = &row.name;
        let token = row.pool.as_deref().unwrap_or(name.as_str());
        Some(match &self.remedy {
            Remedy::Nothing => return None,
            Remedy::Claim => format!("Run `muster claim {name} --out DIR`, and launch a machine with that user data."),
            Remedy::Launch if row.claimed_at.is_some() => {
                "If its machine is running, `journalctl -u muster-agent` there says why it has not enrolled.".into()
            }
            Remedy::Launch => format!(
                "Launch a new machine with what `muster user-data {token}` prints. If one is running, \
                 `journalctl -u muster-agent` there says why it has not enrolled. If it has no such unit, a later \
                 part of its user data may have replaced Muster's `write_files` or `runcmd`; put that part in `cloud_config`."
            ),
            Remedy::AllowAddress if row.pool.is_some() => {
                "Correct the pool's `allow_from`, and apply. The machine keeps trying.".into()
            }
            Remedy::AllowAddress => {
                "Correct the node's `ip` or `enrol.allow_from`, and apply. The machine keeps trying.".into()
            }
            Remedy::Admit => format!(
                "Whoever has the old keys has this token too. If the machine is yours, `muster-agent status` on it shows its \
                 key: run `muster admit {name} KEY`. Or launch it again with new user data."
            ),
            Remedy::MendTpm => "The machine keeps trying, and comes back by itself once that is mended.".into(),
            Remedy::Reset => format!("Run `muster reset {name}`. A machine that is waiting then enrols by itself."),
            Remedy::Rebuild if row.pool.is_some() => format!("To free the name, run `muster reset {name}`."),
            Remedy::Rebuild => {
                format!("To use the name again, run `muster reset {name}` and launch a machine with its new user data.")
            }
            Remedy::Replace => {
                format!("If it was rebuilt, run `muster reset {name}`. The new machine then enrols by itself.")
            }
            Remedy::Serve => format!("The controller is not running: {how_to_start}."),
            Remedy::Reconnect => format!(
                "Check that the machine is on and can reach the controller. If it was rebuilt, run `muster reset {name}`."
            ),
            Remedy::Apply => "Run `muster apply` with the current inventory.".into(),
            Remedy::FixInventory => "The node keeps what it has, until `muster apply` or `muster secret set` mends that.".into(),
            Remedy::FixAddress => {
                "Muster sets no addresses. Give the machine this one and restart its agent, or correct its `ip` and apply.".into()
            }
            Remedy::UpgradeAgent => format!(
                "The node keeps what it has until its agent is upgraded. `muster upgrade-agents {name}` asks for that now."
            ),
            Remedy::ReadLog if online => format!("The agent keeps trying. `muster logs {name}` has its log."),
            Remedy::ReadLog => format!("`journalctl -u muster-agent` on {name} has its log."),
            Remedy::Unhold => format!("`muster drift {name}` shows what is due, and `muster unhold {name}` ends the hold."),
            Remedy::Undrain => format!("Mend the cause. Then continue the halted waves, or run `muster undrain {name}`."),
            Remedy::Patience => "The agent goes on by itself once that is there.".into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_required_is_shown_and_holds_nothing_back() {
        let verdict = |home: StepState, archive: StepState| {
            let line = |item: &str, state: StepState, optional| StepReport {
                name: "mounts".into(),
                item: item.into(),
                state: state.into(),
                optional,
                ..StepReport::default()
            };
            let steps = vec![line("/archive", archive, true), line("/home", home, false)];
            let Diagnosis { state, cause, .. } = judge(&Report { steps, ..Report::default() });
            format!("{}; {cause}", state.word())
        };
        assert_eq!(verdict(StepState::Ok, StepState::Ok), "ready; ");
        assert_eq!(verdict(StepState::Ok, StepState::Failed), "ready; mounts /archive (not required): failed");
        assert_eq!(verdict(StepState::Waiting, StepState::Failed), "converging; mounts /home: waiting");
    }

    #[test]
    fn a_warning_leaves_a_node_ready() {
        let (name, detail) = ("directory".into(), "away for an hour".into());
        let step = StepReport { name, detail, state: StepState::Ok.into(), warns: true, ..StepReport::default() };
        let Diagnosis { state, cause, .. } = judge(&Report { steps: vec![step], ..Report::default() });
        assert_eq!((state, &*cause), (NodeState::Ready, "warning: directory: away for an hour"));
    }
}
