-- From format 2 to 3.

-- The entity's name as the entry's source writes it. `entity` is its name in the library.
ALTER TABLE entries ADD COLUMN source_entity TEXT;
UPDATE entries SET source_entity = entity WHERE entity IS NOT NULL;

-- When a wiki's page was written, as an ISO date or time.
ALTER TABLE entries ADD COLUMN revised TEXT;

-- Format 2 joined all pages of one title. The first keeps that name, and the others get their own.
CREATE TEMP TABLE pages AS
    SELECT row, entity, title, source, coalesce(url, source) AS place FROM entries
    WHERE entity = title AND key GLOB '*#[1-9]';
UPDATE entries SET source_entity = title WHERE row IN (SELECT row FROM pages);
CREATE TEMP TABLE renamed (row INTEGER PRIMARY KEY, entity TEXT);
INSERT INTO renamed
    WITH firsts AS (
        SELECT row, entity, title, source, min(row) OVER (PARTITION BY title, place) AS first_row,
            min(row) OVER (PARTITION BY entity COLLATE NOCASE) AS owner_row
        FROM pages
    ), others AS (
        SELECT row, title, min(source) OVER (PARTITION BY first_row) AS source, first_row
        FROM firsts WHERE first_row != owner_row
    )
    SELECT row, qualified_name(title, source, dense_rank() OVER (
        PARTITION BY lower(qualified_name(title, source, 1)) ORDER BY first_row
    )) FROM others;
UPDATE entries SET entity = (SELECT entity FROM renamed WHERE renamed.row = entries.row)
    WHERE row IN (SELECT row FROM renamed);
DROP TABLE pages;
DROP TABLE renamed;

CREATE INDEX entries_by_source_entity ON entries (source_entity) WHERE source_entity IS NOT NULL;
