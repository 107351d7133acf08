-- A hosted directory. The founding names the domain as it was last made, and the serial its accounts' last change.
ALTER TABLE cluster ADD COLUMN directory_domain TEXT NOT NULL DEFAULT '';
ALTER TABLE cluster ADD COLUMN directory_founding TEXT NOT NULL DEFAULT '';
ALTER TABLE cluster ADD COLUMN directory_serial BIGINT NOT NULL DEFAULT 0;
-- The highest id that Muster has chosen for an account.
ALTER TABLE cluster ADD COLUMN directory_last_id BIGINT NOT NULL DEFAULT 0;

-- Every user and group that it has had. A row outlives its account, as the account's files do.
CREATE TABLE directory_accounts (
    name TEXT PRIMARY KEY, is_group BIGINT NOT NULL, id BIGINT NOT NULL,
    is_locked BIGINT NOT NULL, lock_serial BIGINT NOT NULL, password_serial BIGINT NOT NULL
);
-- The nodes whose machines have a copy of the domain. One that has left `servers` since has an outdated copy.
CREATE TABLE directory_copies (name TEXT PRIMARY KEY, is_outdated BIGINT NOT NULL);
