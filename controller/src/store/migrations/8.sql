-- The rotations that the node's machine has followed, as the cluster's keys mark them.
ALTER TABLE nodes ADD COLUMN root_mark BIGINT NOT NULL DEFAULT 0;
ALTER TABLE nodes ADD COLUMN key_mark BIGINT NOT NULL DEFAULT 0;
-- How many rotations of the root the operator has missed.
ALTER TABLE operators ADD COLUMN roots_behind BIGINT NOT NULL DEFAULT 0;
-- A copy of the state from before the last `rotate all` has this value.
ALTER TABLE secrets ADD COLUMN in_old_state BIGINT NOT NULL DEFAULT 0;
-- From a rotation until the next backup.
ALTER TABLE cluster ADD COLUMN needs_backup BIGINT NOT NULL DEFAULT 0;

-- The seeds of tokens that were printed before a `rotate all`. One works only with a key that was admitted.
CREATE TABLE retired_tokens (
    name TEXT NOT NULL,
    seed BLOB NOT NULL,
    is_due BIGINT NOT NULL,       -- a machine may yet come with it, since no newer user data has been printed
    PRIMARY KEY (name, seed)
);
CREATE TABLE admitted_keys (name TEXT NOT NULL, fingerprint TEXT NOT NULL, PRIMARY KEY (name, fingerprint));

-- For a key that is in a TPM: the SHA-256 of that TPM's endorsement key, and the key that signs its quotes.
ALTER TABLE nodes ADD COLUMN tpm_key BLOB;
ALTER TABLE nodes ADD COLUMN attestation_key BLOB;
CREATE UNIQUE INDEX nodes_by_tpm ON nodes (tpm_key) WHERE tpm_key IS NOT NULL;
