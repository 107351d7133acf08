-- The node looks and reports, and changes nothing.
CREATE TABLE holds (name TEXT PRIMARY KEY, who TEXT NOT NULL, reason TEXT NOT NULL, held_at BIGINT NOT NULL, held_until BIGINT);

-- There is one rollout of each kind: "apply", "maintenance" and "agent". `job` is JSON, and is absent for an apply.
ALTER TABLE rollout ADD COLUMN kind TEXT NOT NULL DEFAULT 'apply';
ALTER TABLE rollout ADD COLUMN job TEXT;
CREATE TABLE rollout_turns (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    wave BIGINT NOT NULL,
    generation BIGINT NOT NULL,   -- what the node keeps until its wave
    is_judged BIGINT NOT NULL,
    baseline TEXT NOT NULL,       -- JSON: what was wrong with the node before, and so is not the change's fault
    PRIMARY KEY (kind, name)
);
INSERT INTO rollout_turns SELECT 'apply', name, wave, generation, is_judged, baseline FROM rollout_nodes;
DROP TABLE rollout_nodes;
