//! Gets a certificate for the node's key: by renewal where the controller knows the key, else with the token.

use std::time::Duration;

use muster_proto::v1::{self, EnrolRequest, KeyProof, RenewRequest};

use super::{
    Link, Trouble,
    dial::{Connection, tls_config},
};

const CALL_DEADLINE: Duration = Duration::from_secs(60);

fn failed(error: anyhow::Error) -> Trouble {
    Trouble::Failed(format!("{error:#}"))
}

async fn answer(
    call: &str,
    reply: impl Future<Output = Result<tonic::Response<v1::Credential>, tonic::Status>>,
) -> Result<v1::Credential, Trouble> {
    match tokio::time::timeout(CALL_DEADLINE, reply).await {
        Ok(Ok(response)) => Ok(response.into_inner()),
        Ok(Err(status)) => Err(match Trouble::from_status(call, &status) {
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
            Trouble::Unauthenticated(_) if self.dialler.identity.credential.is_none() => return self.enrol().await,
            Trouble::Unauthenticated(_) => match self.renew().await {
                Err(Trouble::Refused(refusal)) => refusal,
                renewed => return renewed.map(drop),
            },
            Trouble::Refused(refusal) => refusal,
            trouble => return Err(trouble),
        };
        // An operator may have armed the token again.
        self.enrol().await.map_err(|trouble| match trouble {
            Trouble::Refused(also) if also != refusal => Trouble::Refused(format!("{refusal}; {also}")),
            trouble => trouble,
        })
    }

    async fn enrol(&mut self) -> Result<(), Trouble> {
        let (mut connection, proof) = self.dial_with_proof().await?;
        let request = EnrolRequest {
            name: self.dialler.settings.name.to_string(),
            token: self.dialler.settings.token.expose().clone(),
            proof: Some(proof),
            hostname: self.hostname.split('.').next().unwrap_or_default().to_owned(),
        };
        let credential = answer("enrol", connection.client.enrol(request)).await?;
        tracing::info!("enrolled as {}", credential.name);
        self.keep(credential).await
    }

    /// Returns when the next renewal is due.
    pub(super) async fn renew(&mut self) -> Result<Duration, Trouble> {
        let name = self.dialler.identity.credential.as_ref().map(|held| held.name.clone()).unwrap_or_default();
        let (mut connection, proof) = self.dial_with_proof().await?;
        let credential = answer("renew", connection.client.renew(RenewRequest { name, proof: Some(proof) })).await?;
        tracing::info!("renewed the node's certificate");
        let due_in = Duration::from_secs(credential.renew_in_seconds);
        self.keep(credential).await.map(|()| due_in)
    }

    async fn dial_with_proof(&mut self) -> Result<(Connection, KeyProof), Trouble> {
        let connection = self.dial(tls_config(self.dialler.roots(), None).map_err(failed)?).await?;
        let proof = self.dialler.identity.prove(&connection.exported).map_err(failed)?;
        Ok((connection, proof))
    }

    async fn keep(&mut self, credential: v1::Credential) -> Result<(), Trouble> {
        let mut identity = self.dialler.identity.clone();
        let credential = super::Credential::from(credential);
        let roots = credential.roots.clone();
        identity.credential = Some(credential);
        // Roots that cannot be used would cut the node off for good.
        tls_config(&roots, Some(&identity))
            .map_err(|error| failed(error.context("the controller's answer is unusable")))?;
        self.store(identity).await.map_err(failed)
    }
}
