-- "debian" or "rhel", as the node's machine claims. Asked only of a node whose roles have `os`.
ALTER TABLE nodes ADD COLUMN family TEXT;

-- Who applied it, as the audit log names them, with what message, and from which git commit.
ALTER TABLE generations ADD COLUMN who TEXT NOT NULL DEFAULT '';
ALTER TABLE generations ADD COLUMN message TEXT NOT NULL DEFAULT '';
ALTER TABLE generations ADD COLUMN commit_id TEXT;
ALTER TABLE generations ADD COLUMN is_uncommitted BIGINT NOT NULL DEFAULT 0;
UPDATE generations SET who = applies.actor
    FROM (SELECT subject, MAX(actor) AS actor FROM events WHERE kind = 'apply' GROUP BY subject) AS applies
    WHERE applies.subject = 'generation ' || generations.number;
