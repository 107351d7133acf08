//! Runs TPM commands: authorises them, retries them, names their failures, and flushes what they load.

use std::thread;
use std::time::Duration;

use tpm2_protocol::basic::TpmHandle;
use tpm2_protocol::data::{
    Tpm2bPublic, TpmCap, TpmCc, TpmRc, TpmRcBase, TpmRh, TpmSt, TpmaSession, TpmsAuthCommand, TpmtPublic,
    TpmuCapabilities,
};
use tpm2_protocol::frame::{
    TpmCreatePrimaryCommand, TpmCreatePrimaryResponse, TpmFlushContextCommand, TpmFlushContextResponse, TpmFrame,
    TpmGetCapabilityCommand, TpmGetCapabilityResponse, TpmResponse, TpmUnmarshalBody, tpm_marshal_command,
};

use crate::device::Device;
use crate::{Fault, Lock, wire};

pub const OWNER: TpmHandle = TpmHandle::new(TpmRh::Owner as u32);
pub const ENDORSEMENT: TpmHandle = TpmHandle::new(TpmRh::Endorsement as u32);
/// In place of a session: the empty password.
pub const NO_PASSWORD: TpmHandle = TpmHandle::new(TpmRh::Pw as u32);

const FIRST_SESSION: u32 = 0x0200_0000;
const FIRST_TRANSIENT: u32 = 0x8000_0000;
/// The pauses double from 10 ms, so this is ten seconds in all.
const RETRIES: u32 = 10;

/// An object or a session in the TPM's memory, which has room for only three of each.
pub struct Loaded<'a> {
    pub device: &'a Device,
    pub handle: TpmHandle,
}

impl Drop for Loaded<'_> {
    fn drop(&mut self) {
        // If this fails, the kernel or the next `flush_leftovers` does it.
        let _ = self
            .device
            .run::<TpmFlushContextResponse>(&TpmFlushContextCommand { handles: [], flush_handle: self.handle }, &[]);
    }
}

impl Device {
    /// `sessions` has one entry for each handle that needs authorisation.
    pub fn run<R: TpmUnmarshalBody>(&self, command: &impl TpmFrame, sessions: &[TpmHandle]) -> Result<R, Fault> {
        self.ask(command, sessions)?.map_err(|code| fault(command, code))
    }

    /// None if the command's handle has nothing at it, or belongs to a disabled hierarchy.
    pub fn look_up<R: TpmUnmarshalBody>(&self, command: &impl TpmFrame) -> Result<Option<R>, Fault> {
        match self.ask(command, &[])? {
            Ok(response) => Ok(Some(response)),
            Err(code) if code.base() == TpmRcBase::Handle => Ok(None),
            Err(code) => Err(fault(command, code)),
        }
    }

    /// The inner error is the TPM's refusal.
    fn ask<R: TpmUnmarshalBody>(
        &self,
        command: &impl TpmFrame,
        sessions: &[TpmHandle],
    ) -> Result<Result<R, TpmRc>, Fault> {
        let tag = if sessions.is_empty() { TpmSt::NoSessions } else { TpmSt::Sessions };
        let sessions = Vec::from_iter(sessions.iter().map(|&session_handle| TpmsAuthCommand {
            session_handle,
            // So that `Loaded` ends a session, whether or not the command succeeds.
            session_attributes: TpmaSession::CONTINUE_SESSION,
            ..Default::default()
        }));
        let request = wire::written(|writer| tpm_marshal_command(command, tag, &sessions, writer))?;
        let mut retries = 0;
        loop {
            let bytes = self.exchange(&request)?;
            let response = TpmResponse::cast(&bytes)?;
            let code = response.rc()?;
            match code.base() {
                TpmRcBase::Success => return Ok(Ok(response.unmarshal()?)),
                TpmRcBase::Retry | TpmRcBase::Yielded | TpmRcBase::Testing if retries < RETRIES => {
                    thread::sleep(Duration::from_millis(10 << retries));
                    retries += 1;
                }
                _ => return Ok(Err(code)),
            }
        }
    }

    /// The same template gives the same key, for as long as the hierarchy keeps its seed.
    pub fn create_primary(
        &self,
        hierarchy: TpmHandle,
        template: TpmtPublic,
    ) -> Result<(Loaded<'_>, TpmtPublic), Fault> {
        let command = TpmCreatePrimaryCommand {
            handles: [hierarchy],
            in_sensitive: Default::default(),
            in_public: Tpm2bPublic::from(template),
            outside_info: Default::default(),
            creation_pcr: Default::default(),
        };
        let created: TpmCreatePrimaryResponse = self.run(&command, &[NO_PASSWORD])?;
        Ok((Loaded { device: self, handle: created.handles[0] }, created.out_public.inner))
    }

    /// swtpm keeps what a killed client had loaded. It serves one client at a time, so none of that is in use.
    pub fn flush_leftovers(&self) -> Result<(), Fault> {
        for first in [FIRST_TRANSIENT, FIRST_SESSION] {
            for handle in self.handles_from(first)? {
                drop(Loaded { device: self, handle });
            }
        }
        Ok(())
    }

    /// The next few handles of the same kind.
    fn handles_from(&self, first: u32) -> Result<Vec<TpmHandle>, Fault> {
        let command = TpmGetCapabilityCommand {
            handles: [],
            cap: TpmCap::Handles,
            property: first.into(),
            property_count: 16.into(),
        };
        match self.run::<TpmGetCapabilityResponse>(&command, &[])?.capability_data.data {
            TpmuCapabilities::Handles(handles) => Ok(handles.to_vec()),
            _ => Err(Fault::Other("the TPM does not list its handles".into())),
        }
    }
}

fn fault(command: &impl TpmFrame, code: TpmRc) -> Fault {
    let handles = wire::written(|writer| command.marshal_handles(writer)).unwrap_or_default();
    let on = |hierarchy: TpmHandle| handles.starts_with(hierarchy.as_bytes());
    match code.base() {
        TpmRcBase::Lockout => Fault::Locked(Lock::Lockout),
        TpmRcBase::BadAuth if on(OWNER) => Fault::Locked(Lock::OwnerPassword),
        TpmRcBase::BadAuth if on(ENDORSEMENT) => Fault::Locked(Lock::EndorsementPassword),
        TpmRcBase::Hierarchy if on(OWNER) => Fault::Locked(Lock::OwnerDisabled),
        TpmRcBase::Hierarchy if on(ENDORSEMENT) => Fault::Locked(Lock::EndorsementDisabled),
        TpmRcBase::Integrity if command.cc() == TpmCc::Load => Fault::Foreign,
        _ => Fault::Other(format!("the TPM answered {} with {} ({:#x})", command.cc(), code.base(), code.value())),
    }
}
