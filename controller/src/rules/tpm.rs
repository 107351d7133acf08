//! What `enrol.tpm` asks of a machine that enrols, and of a node that reports.

use muster_inventory::TpmPolicy;
use muster_proto::{
    StepName,
    spec::{ExpectMode, Spec},
    v1::{Report, StepReport, StepState},
};

use super::enrolment::Grant;
use crate::model::{Denial, NodeRow, ProvenTpm, TpmDenial};

/// The items of the step `expect` that the controller adds to a report.
const KEY_ITEM: &str = "TPM";
const BOOT_ITEM: &str = "secure boot";

/// What a machine has shown of its TPM.
#[derive(Debug, Clone)]
pub enum Offer {
    AgentTooOld,
    NotAsked,
    Fault(String),
    Proven(ProvenTpm),
}

impl Offer {
    pub fn proven(&self) -> Option<&ProvenTpm> {
        if let Self::Proven(tpm) = self { Some(tpm) } else { None }
    }

    /// The TPM, if `policy` accepts it.
    pub fn accepted(&self, policy: &TpmPolicy) -> Result<&ProvenTpm, TpmDenial> {
        match self {
            Self::AgentTooOld => Err(TpmDenial::AgentTooOld),
            Self::NotAsked => Err(TpmDenial::NotOffered),
            Self::Fault(text) => Err(TpmDenial::Fault(text.clone())),
            Self::Proven(tpm) if policy.admits(&tpm.key) => Ok(tpm),
            Self::Proven(tpm) => Err(TpmDenial::NotPinned(tpm.key)),
        }
    }

    /// Whether it shows which machine this is, so that a token which others have too is enough.
    pub fn identifies(&self, policy: &TpmPolicy, row: &NodeRow) -> bool {
        self.proven()
            .is_some_and(|tpm| policy.keys.contains(&tpm.key) || row.tpm.as_ref().is_some_and(|it| it.key == tpm.key))
    }
}

/// Narrows what the token alone would give.
pub fn decide(
    by_token: Result<Grant, Denial>,
    policy: &TpmPolicy,
    row: &NodeRow,
    offer: &Offer,
) -> Result<Grant, Denial> {
    let (name, held) = (row.name.clone(), row.tpm.as_ref().map(|tpm| tpm.key));
    match (by_token, offer) {
        (Err(Denial::Spent), Offer::Fault(text)) if held.is_some() => Err(TpmDenial::Fault(text.clone()))?,
        (Err(Denial::Spent), Offer::Proven(tpm)) if held == Some(tpm.key) => Err(TpmDenial::Cleared(name))?,
        (Err(Denial::Spent), Offer::Proven(_)) if held.is_some() => Err(TpmDenial::Other(name))?,
        (Ok(grant), _) if policy.is_required && grant != Grant::Repeat => {
            let offered = offer.accepted(policy)?.key;
            // A pool's names are meant to pass from one machine to another.
            let is_remembered = policy.keys.is_empty() && row.pool.is_none();
            if is_remembered && held.is_some_and(|held| held != offered) {
                Err(TpmDenial::Other(name))?;
            }
            Ok(grant)
        }
        (outcome, _) => outcome,
    }
}

/// The part of `expect` that a quote can judge.
#[derive(Clone, Copy, Default)]
pub struct ExpectedBoot {
    secure_boot: Option<bool>,
    only_warns: bool,
}

impl ExpectedBoot {
    pub fn of(spec: &Spec) -> Self {
        let of = |expect: &muster_proto::spec::Expect| Self {
            secure_boot: expect.secure_boot,
            only_warns: expect.mode == ExpectMode::Warn,
        };
        spec.expect.as_ref().map(of).unwrap_or_default()
    }
}

/// What one stream has shown.
pub struct Attested {
    pub tpm: ProvenTpm,
    /// Or why the quote proves nothing.
    pub secure_boot: Result<bool, String>,
}

/// What the controller adds to the node's own report.
pub fn faults(
    policy: &TpmPolicy,
    attested: Option<&Attested>,
    expected: ExpectedBoot,
    report: &Report,
) -> Vec<StepReport> {
    let step = |item: &str, state: StepState, detail: String| StepReport {
        name: StepName::Expect.to_string(),
        item: item.into(),
        state: state.into(),
        detail,
        ..StepReport::default()
    };
    let Some(Attested { tpm, secure_boot }) = attested else {
        let why = if report.key_mark.is_some() { "" } else { ", and its agent is too old to move it" };
        let unmoved = step(KEY_ITEM, StepState::Waiting, format!("the node's key is not in a TPM yet{why}"));
        return Vec::from_iter(policy.is_required.then_some(unmoved));
    };
    let unpinned = (!policy.admits(&tpm.key)).then(|| TpmDenial::NotPinned(tpm.key).to_string());
    let wrong_boot = match (expected.secure_boot, secure_boot) {
        (Some(true), Ok(false)) => Some("the TPM's quote shows that secure boot is off".into()),
        (Some(false), Ok(true)) => Some("the TPM's quote shows that secure boot is on".into()),
        (Some(true), Err(why)) => Some(format!("secure boot is not proven: {why}")),
        _ => None,
    };
    let optional = expected.only_warns;
    let wrong_boot = wrong_boot.map(|why| StepReport { optional, ..step(BOOT_ITEM, StepState::Failed, why) });
    unpinned.map(|why| step(KEY_ITEM, StepState::Failed, why)).into_iter().chain(wrong_boot).collect()
}

#[cfg(test)]
mod tests {
    use muster_inventory::TpmKey;

    use super::*;
    use crate::identity::NodeKey;

    fn tpm(number: u8) -> ProvenTpm {
        ProvenTpm { key: TpmKey([number; 32]), attestation_key: [4; 65] }
    }

    #[test]
    fn the_table_of_tpms() {
        let free = NodeRow::new("n1".parse().unwrap(), Vec::new(), Some(0));
        let held = NodeRow { tpm: Some(tpm(1).into()), ..free.clone() };
        let member = NodeRow { pool: Some("p".into()), ..held.clone() };
        let (off, any) = (TpmPolicy::default(), TpmPolicy { is_required: true, keys: Vec::new() });
        let pinned = TpmPolicy { keys: vec![tpm(1).key, tpm(2).key], ..any.clone() };
        let [first, second, third] = [1, 2, 3].map(|number| Offer::Proven(tpm(number)));
        let (broken, name) = (Offer::Fault("it is gone".into()), || free.name.clone());
        let replace = || Ok(Grant::Replace(NodeKey::from_bytes(&[4; 65]).unwrap()));
        let denied = |denial| Err(Denial::Tpm(denial));
        for (line, (by_token, policy, row, offer, expected)) in (1..).zip([
            (Ok(Grant::Bind), &off, &free, &Offer::AgentTooOld, Ok(Grant::Bind)),
            (Ok(Grant::Bind), &off, &free, &broken, Ok(Grant::Bind)),
            (Ok(Grant::Bind), &any, &free, &Offer::AgentTooOld, denied(TpmDenial::AgentTooOld)),
            (Ok(Grant::Bind), &any, &free, &Offer::NotAsked, denied(TpmDenial::NotOffered)),
            (Ok(Grant::Bind), &any, &free, &broken, denied(TpmDenial::Fault("it is gone".into()))),
            (Ok(Grant::Bind), &any, &free, &third, Ok(Grant::Bind)),
            (Ok(Grant::Bind), &pinned, &free, &third, denied(TpmDenial::NotPinned(tpm(3).key))),
            (Ok(Grant::Repeat), &any, &free, &Offer::NotAsked, Ok(Grant::Repeat)),
            (replace(), &any, &held, &first, replace()),
            (replace(), &any, &held, &second, denied(TpmDenial::Other(name()))),
            (replace(), &pinned, &held, &second, replace()),
            (replace(), &any, &member, &second, replace()),
            (Err(Denial::Spent), &any, &held, &first, denied(TpmDenial::Cleared(name()))),
            (Err(Denial::Spent), &pinned, &held, &second, denied(TpmDenial::Other(name()))),
            (Err(Denial::Spent), &any, &held, &Offer::NotAsked, Err(Denial::Spent)),
            (Err(Denial::Banned), &any, &free, &Offer::NotAsked, Err(Denial::Banned)),
        ]) {
            assert_eq!(decide(by_token, policy, row, offer), expected, "line {line}");
        }
    }
}
