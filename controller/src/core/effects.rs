//! What follows a commit. It is the same for both databases, and whichever controller made the commit.

use anyhow::Result;
use muster_proto::{NodeName, lock, v1::Report};

use super::view::View;
use crate::{audit::EventKind, model::Effect, threads::heavy};

fn apply(view: &View, effect: &Effect) {
    match effect {
        Effect::Event(kind) => {
            view.signals.audit_log.send_replace(());
            if changes_snapshot(*kind) {
                view.mark_stale();
                view.signals.reload_now.notify_one();
            }
            if may_let_accounts_be_disabled(*kind) {
                view.signals.accounts_to_disable.notify_one();
            }
            if *kind == EventKind::OperatorRemove {
                view.signals.operator_removed.send_replace(());
            }
        }
        Effect::Addressed(_) => {
            view.mark_stale();
            view.signals.reload_soon.notify_one();
        }
        Effect::Released(name, key) => {
            note_report(view, name, &Report::default());
            view.presence.dismiss(name, key);
        }
        Effect::Revised(name) => {
            if let Some(live) = view.presence.live(name) {
                live.refresh();
            }
        }
        Effect::Reported(name, report) => note_report(view, name, report),
    }
    view.status_changed();
}

/// It names every kind, so that a new one has to be decided.
fn changes_snapshot(kind: EventKind) -> bool {
    use EventKind::*;
    match kind {
        Apply | Rollout | Reset | Revoke | Forget | Restore | UserReset | UserLock | UserUnlock | Domain
        | UpgradeAgents | Hold | Unhold | Reboot | Patch | Release | Rotate => true,
        Enrol | Admit | Claim | Refusal | RotateHostKeys | Run | UserData | SecretRead | SecretSet | SecretRotate
        | UserPassword | Backup | Deploy | Migrate | OperatorAdd | OperatorRemove | Login | Elevate | Denial => false,
    }
}

/// It may queue a computer account, or bring the password with which to disable one.
fn may_let_accounts_be_disabled(kind: EventKind) -> bool {
    use EventKind::*;
    matches!(kind, Apply | Revoke | Release | Forget | SecretSet | SecretRotate)
}

fn note_report(view: &View, name: &NodeName, report: &Report) {
    view.exports.note(name, report);
    lock(&view.upgrades).note(name, report);
}

/// For this controller's own commit. Returns whether the caller must wait for a new snapshot.
pub(super) fn apply_committed(view: &View, effects: &[Effect]) -> bool {
    // A node may move between controllers. Only the database's news has its reports in the order of their commits.
    let waits_for_news = |effect: &Effect| view.store.is_shared() && matches!(effect, Effect::Reported(..));
    effects.iter().filter(|effect| !waits_for_news(effect)).for_each(|effect| apply(view, effect));
    effects.iter().any(|effect| matches!(effect, Effect::Event(kind) if changes_snapshot(*kind)))
}

/// For the news of a shared database, which includes this controller's own commits.
pub fn apply_heard(view: &View, controller: u32, effect: &Effect) {
    let replaces_report = matches!(effect, Effect::Reported(..) | Effect::Released(..));
    // A commit whose reply was lost can still land, at any later time. An effect does no harm a second time.
    if controller != view.store.controller || replaces_report || *view.store.commits_in_doubt().borrow() > 0 {
        apply(view, effect);
    }
}

/// For a controller that has not been listening.
pub async fn catch_up_on_missed_effects(view: &View) -> Result<()> {
    view.reload().await?;
    load_reports(view).await?;
    view.presence.each(|live| live.refresh());
    view.signals.audit_log.send_replace(());
    view.signals.operator_removed.send_replace(());
    view.signals.accounts_to_disable.notify_one();
    Ok(())
}

pub async fn load_reports(view: &View) -> Result<()> {
    let mut reports = view.read().await?.reports(None).await?;
    heavy(|| {
        for node in &view.inventory().nodes {
            let report = reports.remove(node.name.as_str()).map(|row| row.unpack().report);
            note_report(view, &node.name, &report.unwrap_or_default());
        }
    });
    Ok(())
}
