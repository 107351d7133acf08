-- The generation whose inventory this one repeats: a rollback's, or the one before it.
ALTER TABLE generations ADD COLUMN repeats BIGINT;
UPDATE generations SET repeats =
    (SELECT earlier.number FROM generations AS earlier WHERE generations.note = 'rollback to ' || earlier.number);

ALTER TABLE rollout ADD COLUMN settle_ms BIGINT;
-- JSON: what was wrong with the node before, and so is not the change's fault.
ALTER TABLE rollout_nodes ADD COLUMN baseline TEXT NOT NULL DEFAULT '{}';

-- Nodes and pools whose present token has left the controller. Version 1 did not record it.
CREATE TABLE printed_tokens (name TEXT PRIMARY KEY);
INSERT INTO printed_tokens SELECT name FROM nodes WHERE pool IS NULL UNION SELECT name FROM pools;

-- Every uid and gid that was applied. It outlives its account, as the account's files do.
CREATE TABLE account_ids (kind TEXT NOT NULL, name TEXT NOT NULL, number BIGINT NOT NULL, PRIMARY KEY (kind, name));

-- Each of these three speaks of a secret's present value, and is cleared when that changes.
CREATE TABLE given_secrets (name TEXT NOT NULL, secret TEXT NOT NULL, PRIMARY KEY (name, secret));
-- The machine that had it is no longer trusted.
CREATE TABLE exposed_secrets (name TEXT NOT NULL, secret TEXT NOT NULL, PRIMARY KEY (name, secret));
-- The node has a value that a restore has lost.
CREATE TABLE lost_secrets (name TEXT NOT NULL, secret TEXT NOT NULL, PRIMARY KEY (name, secret));
-- Exposures of earlier values, in case one is set again. The fingerprint is keyed.
CREATE TABLE former_exposures (
    secret TEXT NOT NULL, fingerprint TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (secret, fingerprint, name)
);
-- From a restore until an operator gives up whatever secrets it lost.
ALTER TABLE cluster ADD COLUMN secrets_in_doubt BIGINT NOT NULL DEFAULT 0;
UPDATE cluster SET secrets_in_doubt = paused;
