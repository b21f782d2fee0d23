-- From format 1 to 2. It runs with foreign keys off, so the vectors outlive the table of spaces.

ALTER TABLE entries ADD COLUMN entity TEXT COLLATE NOCASE;
CREATE INDEX entries_by_entity ON entries (entity) WHERE entity IS NOT NULL;

CREATE TABLE wider_spaces (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    items TEXT NOT NULL,
    live INTEGER NOT NULL,
    embedder TEXT NOT NULL,
    UNIQUE (items, live)
);
INSERT INTO wider_spaces SELECT * FROM spaces;
DROP TABLE spaces;
ALTER TABLE wider_spaces RENAME TO spaces;

-- The main figure of each picture, for finding look-alikes.
CREATE VIEW figures AS SELECT row FROM pictures;
CREATE TABLE figures_vectors (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    space INTEGER NOT NULL REFERENCES spaces ON DELETE CASCADE,
    item INTEGER NOT NULL REFERENCES pictures ON DELETE CASCADE,
    vector BLOB NOT NULL,
    details BLOB NOT NULL,  -- a colour histogram, a byte a bin, compressed with zlib
    UNIQUE (item, space)
);
CREATE INDEX figures_vectors_by_space ON figures_vectors (space);

-- Keywords in one spelling. Text that is all ASCII has only one.
UPDATE keywords SET (names, body) = (
    SELECT name_terms(title, aliases), body_terms(passages.text)
    FROM passages JOIN entries ON entries.row = entry WHERE passages.row = keywords.rowid
) WHERE names || body GLOB '*[^ -~]*';
