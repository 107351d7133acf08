//! Gets a certificate for the node's key: by renewal where the controller knows the key, else with the token.

use std::time::Duration;

use muster_proto::v1::{self, EnrolRequest, KeyProof, MoveKeyRequest, RenewRequest, TpmOffer};
use muster_tpm::Fault;

use super::{
    Identity, Link, Trouble,
    dial::{Connection, tls_config},
    tpm::KeyInTpm,
};

const CALL_DEADLINE: Duration = Duration::from_secs(60);

fn failed(error: anyhow::Error) -> Trouble {
    Trouble::Failed(format!("{error:#}"))
}

async fn answer<T>(
    call: &str,
    reply: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
) -> Result<T, Trouble> {
    match tokio::time::timeout(CALL_DEADLINE, reply).await {
        Ok(Ok(response)) => Ok(response.into_inner()),
        Ok(Err(status)) => Err(match Trouble::from_status(call, &status) {
            Trouble::Failed(message) if status.code() == tonic::Code::FailedPrecondition => Trouble::TpmWanted(message),
            // These calls carry no certificate, so another one would not help.
            Trouble::Unauthenticated(message) => Trouble::Refused(message),
            trouble => trouble,
        }),
        Err(_) => Err(Trouble::Unreachable(format!("{call}: timed out"))),
    }
}

impl Link {
    /// Tries for a certificate that gets past `trouble`.
    pub(super) async fn recover(&mut self, trouble: Trouble) -> Result<(), Trouble> {
        let refusal = match trouble {
            Trouble::Unauthenticated(_) if self.identity().credential.is_none() => return self.enrol().await,
            Trouble::Unauthenticated(_) => match self.renew().await {
                Err(Trouble::Refused(refusal)) => refusal,
                Err(Trouble::Tpm(_)) => return self.enrol().await,
                renewed => return renewed.map(drop),
            },
            Trouble::Refused(refusal) => refusal,
            // Only so can the controller hear of it, and take another key after a reset.
            Trouble::Tpm(_) => return self.enrol().await,
            trouble => return Err(trouble),
        };
        // The key may have moved, and the reply been lost.
        if self.identity().offered_tpm_key().is_some() && self.move_key().await.is_ok() {
            return Ok(());
        }
        // An operator may have armed the token again.
        self.enrol().await.map_err(|trouble| match trouble {
            Trouble::Refused(also) if also != refusal => Trouble::Refused(format!("{refusal}; {also}")),
            trouble => trouble,
        })
    }

    fn identity(&self) -> &Identity {
        &self.dialler.identity
    }

    fn held_name(&self) -> String {
        self.identity().credential.as_ref().map(|held| held.name.clone()).unwrap_or_default()
    }

    /// A machine that has had a name shows the key that it had, so that a ban of that key holds.
    async fn enrol(&mut self) -> Result<(), Trouble> {
        let unanswered = self.identity().offered_tpm_key().filter(|_| self.identity().credential.is_none());
        let mut outcome = self.enrol_with(self.identity().tpm_key().or(unanswered), None).await;
        if let Err(Trouble::TpmWanted(_) | Trouble::Tpm(Fault::Foreign)) = outcome {
            outcome = async {
                let key = self.key_to_offer().await?;
                self.enrol_with(Some(key), None).await
            }
            .await;
        }
        let Err(Trouble::Tpm(fault)) = outcome else { return outcome };
        self.enrol_with(None, Some(&fault)).await.map_err(|trouble| match trouble {
            Trouble::Refused(why) if !why.contains(&fault.to_string()) => Trouble::Refused(format!("{why}; {fault}")),
            trouble => trouble,
        })
    }

    async fn enrol_with(&mut self, key: Option<KeyInTpm>, fault: Option<&Fault>) -> Result<(), Trouble> {
        let (mut connection, proof, offer) = self.dial_with_offer(key.as_ref()).await?;
        let request = EnrolRequest {
            name: self.dialler.settings.name.to_string(),
            token: self.dialler.settings.token.expose().clone(),
            proof: Some(proof),
            hostname: self.hostname.split('.').next().unwrap_or_default().to_owned(),
            tpm: Some(TpmOffer { fault: fault.map(ToString::to_string).unwrap_or_default(), ..offer }),
        };
        let credential = answer("enrol", connection.client.enrol(request)).await?;
        tracing::info!("enrolled as {}", credential.name);
        self.keep(self.identity().using(key.as_ref()).map_err(failed)?, credential).await
    }

    /// The one that was offered before, unless the TPM has lost it.
    async fn key_to_offer(&mut self) -> Result<KeyInTpm, Trouble> {
        if let Some(key) = self.identity().offered_tpm_key() {
            match key.prove([0; 32]).await {
                Err(Trouble::Tpm(Fault::Foreign)) => {}
                usable => return usable.map(|_| key),
            }
        }
        let key = KeyInTpm::create(self.identity().tpm_paths.clone()).await?;
        self.store(self.identity().offering(&key)).await.map_err(failed).map(|()| key)
    }

    /// For a node that has enrolled already. Its stream is of no use afterwards.
    pub(super) async fn move_key(&mut self) -> Result<(), Trouble> {
        let old = self.identity().tpm_key();
        let new = if let Some(key) = old.clone() { key } else { self.key_to_offer().await? };
        let (mut connection, new_proof, offer) = self.dial_with_offer(Some(&new)).await?;
        let old_proof = Some(self.prove(old.as_ref(), &connection).await?);
        let request =
            MoveKeyRequest { name: self.held_name(), old_proof, new_proof: Some(new_proof), tpm: Some(offer) };
        let credential = answer("move the key", connection.client.move_key(request)).await?;
        tracing::info!("the node's key is now in its TPM");
        self.keep(self.identity().using(Some(&new)).map_err(failed)?, credential).await
    }

    /// Returns when the next renewal is due.
    pub(super) async fn renew(&mut self) -> Result<Duration, Trouble> {
        let mut connection = self.dial_as_stranger().await?;
        let proof = Some(self.prove(self.identity().tpm_key().as_ref(), &connection).await?);
        let credential =
            answer("renew", connection.client.renew(RenewRequest { name: self.held_name(), proof })).await?;
        tracing::info!("renewed the node's certificate");
        let due_in = Duration::from_secs(credential.renew_in_seconds);
        self.keep(self.identity().clone(), credential).await.map(|()| due_in)
    }

    async fn dial_as_stranger(&mut self) -> Result<Connection, Trouble> {
        self.dial(tls_config(self.dialler.roots(), None).map_err(failed)?).await
    }

    /// With the key in the file, if there is no other.
    async fn prove(&self, key: Option<&KeyInTpm>, connection: &Connection) -> Result<KeyProof, Trouble> {
        match key {
            Some(key) => key.prove(connection.exported).await,
            None => self.identity().prove(&connection.exported).map_err(failed),
        }
    }

    async fn dial_with_offer(&mut self, key: Option<&KeyInTpm>) -> Result<(Connection, KeyProof, TpmOffer), Trouble> {
        // First, since a chip is slow at it, and a connection with no certificate may not stay long.
        let claim = if let Some(key) = key { Some(key.claim().await?) } else { None };
        let (mut connection, mut offer) = (self.dial_as_stranger().await?, TpmOffer::default());
        if let Some((key, claim)) = key.zip(claim) {
            let challenge = answer("have the TPM challenged", connection.client.challenge_tpm(claim.clone())).await?;
            (offer.answer, offer.claim) = (key.answer(challenge).await?, Some(claim));
        }
        let proof = self.prove(key, &connection).await?;
        Ok((connection, proof, offer))
    }

    async fn keep(&mut self, mut identity: Identity, credential: v1::Credential) -> Result<(), Trouble> {
        let credential = super::Credential::from(credential);
        let roots = credential.roots.clone();
        identity.credential = Some(credential);
        // Roots that cannot be used would cut the node off for good.
        tls_config(&roots, Some(&identity))
            .map_err(|error| failed(error.context("the controller's answer is unusable")))?;
        self.store(identity).await.map_err(failed)
    }
}
