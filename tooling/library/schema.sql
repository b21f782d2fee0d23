-- Format 1. A new library starts from this, and takes each upgrade as an old one does.

-- Every `row` is AUTOINCREMENT, so none is ever reused: an index built from this file stays
-- valid for the rows it has, and catches up by reading the rows beyond its last.

CREATE TABLE state (revision TEXT NOT NULL);
INSERT INTO state VALUES (lower(hex(randomblob(8))));

CREATE TABLE entries (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    key TEXT NOT NULL,
    digest TEXT NOT NULL,
    body_digest TEXT NOT NULL,
    title TEXT NOT NULL,
    aliases TEXT NOT NULL,  -- a JSON list
    url TEXT,
    kind TEXT,
    text TEXT NOT NULL,
    UNIQUE (source, key)
);
CREATE INDEX entries_by_digest ON entries (digest);
CREATE INDEX entries_by_body ON entries (body_digest);

CREATE TABLE pictures (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    entry INTEGER NOT NULL UNIQUE REFERENCES entries ON DELETE CASCADE,
    digest TEXT NOT NULL,
    jpeg BLOB NOT NULL
);
CREATE INDEX pictures_by_digest ON pictures (digest);

CREATE TABLE passages (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    text TEXT NOT NULL  -- empty for the passage that stands for the title and aliases
);
CREATE INDEX passages_by_entry ON passages (entry);

-- One row a passage, holding terms with spaces between. `ascii` leaves other scripts whole.
CREATE VIRTUAL TABLE keywords USING fts5 (names, body, tokenize = 'ascii');
CREATE TRIGGER forget_keywords AFTER DELETE ON passages BEGIN
    DELETE FROM keywords WHERE rowid = old.row;
END;

-- The vectors of one embedder. Re-embedding fills a second space and then makes it the live one.
CREATE TABLE spaces (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    items TEXT NOT NULL CHECK (items IN ('pictures', 'passages')),
    live INTEGER NOT NULL,
    embedder TEXT NOT NULL,
    UNIQUE (items, live)
);

-- Vectors are little-endian 16-bit floats of unit length.
CREATE TABLE pictures_vectors (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    space INTEGER NOT NULL REFERENCES spaces ON DELETE CASCADE,
    item INTEGER NOT NULL REFERENCES pictures ON DELETE CASCADE,
    vector BLOB NOT NULL,
    UNIQUE (item, space)
);
CREATE INDEX pictures_vectors_by_space ON pictures_vectors (space);

CREATE TABLE passages_vectors (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    space INTEGER NOT NULL REFERENCES spaces ON DELETE CASCADE,
    item INTEGER NOT NULL REFERENCES passages ON DELETE CASCADE,
    vector BLOB NOT NULL,
    UNIQUE (item, space)
);
CREATE INDEX passages_vectors_by_space ON passages_vectors (space);
