-- The local files that inventories name, each stored once. They leave the `source` of their generations.
CREATE TABLE contents (digest BLOB PRIMARY KEY, bytes BLOB NOT NULL);
CREATE TABLE generation_files (
    generation BIGINT NOT NULL, path TEXT NOT NULL, digest BLOB NOT NULL, PRIMARY KEY (generation, path)
);
-- From this version on, each report is compressed.
