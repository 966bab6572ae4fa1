CREATE TABLE namespaces (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE
);

-- One row: no id from `next` on has been handed out.
CREATE TABLE machine_ids (next INTEGER NOT NULL);
INSERT INTO machine_ids VALUES (1);

CREATE TABLE machines (
    id INTEGER PRIMARY KEY,
    namespace INTEGER NOT NULL,
    last_event INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    timer INTEGER,
    failure TEXT,
    label_group TEXT NOT NULL,
    state TEXT NOT NULL,
    rank INTEGER NOT NULL,
    holder TEXT,
    ended INTEGER NOT NULL
);
CREATE INDEX machines_by_label ON machines (namespace, state, label_group, rank);
CREATE INDEX machines_by_timer ON machines (namespace, timer) WHERE timer IS NOT NULL;

-- Rows are only ever appended, so a later step never rewrites the pages of an earlier payload.
CREATE TABLE events (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    namespace INTEGER NOT NULL,
    machine INTEGER NOT NULL,
    id INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE UNIQUE INDEX events_by_machine ON events (machine, id);

CREATE TABLE tags (
    namespace INTEGER NOT NULL,
    tag TEXT NOT NULL,
    machine INTEGER NOT NULL,
    PRIMARY KEY (namespace, tag)
) WITHOUT ROWID;
CREATE INDEX tags_by_machine ON tags (machine);

CREATE TABLE snapshots (
    machine INTEGER PRIMARY KEY,
    event INTEGER NOT NULL,
    version TEXT NOT NULL,
    body BLOB NOT NULL
);
