-- Version 1 of the fleet's schema. Never edit a version that has been released; add the next.
--
-- Whatever has to be atomic is one function here, so it costs one round trip, and a control server that dies or is cut
-- off holds no lock. Times are microseconds since 1970, by the database's clock. Locks are taken in this order: a
-- tenant's quota, a node, a sandbox, its volumes.

CREATE FUNCTION now_usec() RETURNS bigint LANGUAGE sql
AS $$ SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint $$;

-- The same when the statement began. Unlike now_usec(), it lets the planner use indexes and merge views.
CREATE FUNCTION start_usec() RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint $$;

CREATE FUNCTION now_text() RETURNS text LANGUAGE sql
AS $$ SELECT to_char(clock_timestamp() AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"') $$;

-- In SQL, it would be planned again in each transaction.
CREATE FUNCTION texts(list jsonb) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF list = '[]' THEN
        RETURN '{}';
    END IF;
    RETURN ARRAY(SELECT jsonb_array_elements_text(list));
END $$;

---------------------------------------------------------------------------------------------------- Machines

CREATE TABLE replicas (
    id bigint PRIMARY KEY,
    address text NOT NULL,
    closed_addresses text[] NOT NULL, -- of the database and the store, as this replica knows them
    seen bigint NOT NULL
);

-- What one replica holds in memory for a client, such as a console session. The others forward to it.
CREATE TABLE pins (
    key text PRIMARY KEY,
    replica bigint NOT NULL REFERENCES replicas ON DELETE CASCADE,
    expires bigint NOT NULL
);

CREATE TABLE join_tokens (hash text PRIMARY KEY, expires bigint NOT NULL);

CREATE TABLE nodes (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    key text NOT NULL, -- the digest of its public key, or empty once it has been shut out
    address text NOT NULL DEFAULT '',
    report json NOT NULL DEFAULT '{}', -- its room, its platform and what it has cached
    enrolled bigint NOT NULL DEFAULT now_usec(),
    renewed bigint NOT NULL DEFAULT 0,
    fenced_by bigint NOT NULL DEFAULT 0, -- unless it renews, its guests have stopped by then
    is_pod boolean NOT NULL DEFAULT false, -- so its row is deleted once it is lost and empty
    is_draining boolean NOT NULL DEFAULT false,
    is_announced_lost boolean NOT NULL DEFAULT false,
    secret_changes bigint NOT NULL DEFAULT 0 -- of secrets that its sandboxes have
);

CREATE TABLE keys (
    hash text PRIMARY KEY,
    id text NOT NULL UNIQUE,
    tenant text NOT NULL,
    name text NOT NULL,
    expires text COLLATE "C",
    content json NOT NULL, -- the row of store/api_keys.h
    UNIQUE (tenant, name)
);
CREATE INDEX ON keys (expires) WHERE expires IS NOT NULL;

---------------------------------------------------------------------------------------------------- Events

-- Transactions commit in any order, so events get their numbers afterwards, from one transaction at a time.
CREATE TABLE new_events (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, body json NOT NULL);
CREATE TABLE events (seq bigint PRIMARY KEY, body json NOT NULL);

-- They start at the time, as on one machine, so that a cursor from before the fleet is seen to be old.
INSERT INTO events VALUES (now_usec(), '{"internal": "start"}');

CREATE FUNCTION announce_key_end(key_id text) RETURNS void LANGUAGE sql
AS $$ INSERT INTO new_events (body) VALUES (json_build_object('internal', 'key_ended', 'id', key_id)) $$;

CREATE FUNCTION publish_events(kept bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    last bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('airlock'), hashtext('events'));
    SELECT coalesce(max(seq), 0) INTO last FROM events;
    WITH taken AS (DELETE FROM new_events RETURNING *)
    INSERT INTO events SELECT last + row_number() OVER (ORDER BY id), body FROM taken;
    IF FOUND THEN
        DELETE FROM events WHERE seq <= last - kept AND seq > last - 64 * kept;
        NOTIFY airlock_events;
    END IF;
END $$;

---------------------------------------------------------------------------------------------------- Files and objects

-- An object stays in the store while a file lists it, or a node claims it. The foreign keys make that safe: nothing can
-- begin to use an object that is being deleted.
CREATE TABLE objects (id uuid PRIMARY KEY, signed bigint NOT NULL);

-- The small files that one machine keeps in its home: sandboxes/ID, templates/TENANT/NAME:TAG, volumes/ID and vault/.
CREATE TABLE files (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, -- a replaced file gets a new one
    folder text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    content bytea NOT NULL,
    UNIQUE (folder, name)
);

CREATE TABLE object_uses (
    file bigint REFERENCES files ON DELETE CASCADE,
    object uuid REFERENCES objects,
    PRIMARY KEY (file, object)
);
CREATE INDEX ON object_uses (object);

CREATE TABLE object_claims (
    node bigint REFERENCES nodes ON DELETE CASCADE,
    object uuid REFERENCES objects,
    at bigint NOT NULL DEFAULT 0, -- by the node's clock, so that a release that was delayed ends no later claim
    PRIMARY KEY (node, object)
);
CREATE INDEX ON object_claims (object);

-- Objects that have lost a user, and then those that have lost the last and are to be deleted from the store.
CREATE TABLE object_checks (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, object uuid NOT NULL);
CREATE TABLE garbage (object uuid PRIMARY KEY, due bigint NOT NULL, signed bigint NOT NULL);
CREATE INDEX ON garbage (due);

CREATE FUNCTION queue_object_check() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO object_checks (object) VALUES (OLD.object);
    RETURN NULL;
END $$;
CREATE TRIGGER check_object AFTER DELETE ON object_uses FOR EACH ROW EXECUTE FUNCTION queue_object_check();
CREATE TRIGGER check_object AFTER DELETE ON object_claims FOR EACH ROW EXECUTE FUNCTION queue_object_check();

CREATE FUNCTION check_objects(batch int) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    checked uuid[];
BEGIN
    WITH taken AS (
        DELETE FROM object_checks
        WHERE id IN (SELECT id FROM object_checks ORDER BY id LIMIT batch FOR UPDATE SKIP LOCKED)
        RETURNING object)
    SELECT ARRAY(SELECT object FROM taken) INTO checked;
    WITH unused AS (
        DELETE FROM objects o
        WHERE id = ANY (checked)
            AND NOT EXISTS (SELECT FROM object_uses WHERE object = o.id)
            AND NOT EXISTS (SELECT FROM object_claims WHERE object = o.id)
        RETURNING *)
    INSERT INTO garbage SELECT id, 0, signed FROM unused ON CONFLICT DO NOTHING;
    RETURN cardinality(checked);
END $$;

-- A node may write an object only if it is new, or that node is sending the same bytes again.
CREATE TABLE object_uploads (object uuid PRIMARY KEY REFERENCES objects ON DELETE CASCADE, checksum text NOT NULL);

CREATE FUNCTION begin_upload(uploader bigint, wanted uuid, md5 text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO objects SELECT wanted, now_usec() WHERE NOT EXISTS (SELECT FROM garbage WHERE object = wanted)
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
        INSERT INTO object_uploads VALUES (wanted, md5);
        INSERT INTO object_claims VALUES (uploader, wanted);
        RETURN true;
    END IF;
    UPDATE objects SET signed = now_usec()
    WHERE id = wanted
        AND EXISTS (SELECT FROM object_uploads WHERE object = wanted AND checksum = md5)
        AND EXISTS (SELECT FROM object_claims WHERE node = uploader AND object = wanted);
    RETURN FOUND;
END $$;

-- `list` is as in protocol/file_list.h, with the "objects" of each save.
CREATE FUNCTION put_files(place text, list jsonb, bytes bytea) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    entry jsonb;
    wanted bytea;
    added bigint;
BEGIN
    FOR entry IN SELECT jsonb_array_elements(list) LOOP
        wanted := substring(bytes FROM (entry->>'at')::int + 1 FOR (entry->>'length')::int);
        CONTINUE WHEN EXISTS (SELECT FROM files WHERE folder = place AND name = entry->>'name' AND content = wanted);
        DELETE FROM files WHERE folder = place AND name = entry->>'name';
        INSERT INTO files (folder, name, content) VALUES (place, entry->>'name', wanted) RETURNING id INTO added;
        IF entry ? 'objects' THEN
            INSERT INTO object_uses
            SELECT DISTINCT added, object::uuid FROM jsonb_array_elements_text(entry->'objects') object;
        END IF;
    END LOOP;
END $$;

---------------------------------------------------------------------------------------------------- Templates and volumes

CREATE TABLE templates (
    owner text NOT NULL, -- a tenant, or @installation for a stock template
    name text COLLATE "C" NOT NULL,
    tag text COLLATE "C" NOT NULL,
    digest text NOT NULL,
    settings json NOT NULL,
    bytes bigint NOT NULL,
    PRIMARY KEY (owner, name, tag)
);

CREATE FUNCTION template_folder(owner text, name text, tag text) RETURNS text LANGUAGE sql IMMUTABLE
AS $$ SELECT 'templates/' || owner || '/' || name || ':' || tag $$;

-- Adds or replaces the row, and deletes the files that it had. Returns false if the owner has `most` others already.
CREATE FUNCTION replace_template(new templates, most int) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('airlock templates'), hashtext(new.owner));
    IF (SELECT count(*) FROM templates WHERE owner = new.owner AND (name, tag) <> (new.name, new.tag)) >= most THEN
        RETURN false;
    END IF;
    DELETE FROM templates WHERE (owner, name, tag) = (new.owner, new.name, new.tag);
    DELETE FROM files WHERE folder = template_folder(new.owner, new.name, new.tag);
    INSERT INTO templates SELECT new.*;
    RETURN true;
END $$;

-- Of the nodes that offer a stock template, the first wins.
CREATE FUNCTION put_template(whose text, its_name text, its_tag text, its_settings json, size bigint, list jsonb,
                             bytes bytea, most int) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('airlock templates'), hashtext(whose));
    IF whose = '@installation' AND EXISTS (SELECT FROM templates WHERE owner = whose AND name = its_name) THEN
        RETURN true;
    ELSIF NOT replace_template((whose, its_name, its_tag, its_settings->>'digest', its_settings, size), most) THEN
        RETURN false;
    END IF;
    PERFORM put_files(template_folder(whose, its_name, its_tag), list, bytes);
    RETURN true;
END $$;

CREATE FUNCTION copy_file(original files, place text, file_name text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    copy bigint;
BEGIN
    INSERT INTO files (folder, name, content) VALUES (place, file_name, original.content) RETURNING id INTO copy;
    INSERT INTO object_uses SELECT copy, object FROM object_uses WHERE file = original.id;
END $$;

-- Returns NULL if the source is gone, and otherwise as replace_template().
CREATE FUNCTION tag_template(source jsonb, whose text, its_name text, its_tag text, most int)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    t templates;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('airlock templates'), hashtext(whose));
    SELECT * INTO t FROM templates WHERE (owner, name, tag) = (source->>'owner', source->>'name', source->>'tag') FOR SHARE;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF (t.owner, t.name, t.tag) = (whose, its_name, its_tag) THEN
        RETURN true;
    ELSIF NOT replace_template((whose, its_name, its_tag, t.digest, t.settings, t.bytes), most) THEN
        RETURN false;
    END IF;
    PERFORM copy_file(f, template_folder(whose, its_name, its_tag), f.name) FROM files f
    WHERE folder = template_folder(t.owner, t.name, t.tag);
    RETURN true;
END $$;

CREATE FUNCTION remove_template(whose text, its_name text, its_tag text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('airlock templates'), hashtext(whose));
    DELETE FROM templates WHERE (owner, name, tag) = (whose, its_name, its_tag);
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM files WHERE folder = template_folder(whose, its_name, its_tag);
    RETURN true;
END $$;

CREATE TABLE volumes (
    id text PRIMARY KEY,
    tenant text NOT NULL,
    name text COLLATE "C" NOT NULL,
    size bigint NOT NULL,
    created text NOT NULL,
    committed text NOT NULL,
    secret text NOT NULL,
    UNIQUE (tenant, name)
);

---------------------------------------------------------------------------------------------------- Sandboxes

CREATE TABLE sandboxes (
    -- A control server sets these.
    id text COLLATE "C" PRIMARY KEY,
    tenant text NOT NULL,
    key text NOT NULL,
    name text,
    created text COLLATE "C" NOT NULL,
    family text NOT NULL, -- the sandbox whose budget it shares
    idempotency_key text,
    request_digest text,
    labels text[] NOT NULL, -- each as KEY and as KEY=VALUE
    is_builder boolean NOT NULL,

    -- Its placement. Each change of node raises the epoch, and a node can change a row only at the epoch that it has.
    node bigint REFERENCES nodes,
    epoch bigint NOT NULL DEFAULT 1,
    sequence bigint NOT NULL DEFAULT 0, -- of the node's last report, so that none overtakes another
    preferred_node bigint,
    lost_on text, -- the node that took its latest state with it

    -- Its node reports these.
    state text NOT NULL,
    is_removing boolean NOT NULL DEFAULT false,
    has_run boolean NOT NULL DEFAULT false, -- otherwise its removal leaves no audit log
    is_moving boolean NOT NULL DEFAULT false, -- it was suspended only to change nodes
    has_vmm boolean NOT NULL,
    cpus bigint NOT NULL,
    memory bigint NOT NULL,
    disk bigint NOT NULL,
    suspension bigint NOT NULL DEFAULT 0,
    expires bigint, -- when it is to be removed, if it is on no node then
    approvals json,
    has_guest_tokens boolean NOT NULL DEFAULT false, -- so a URL may be signed for it
    view json NOT NULL -- see member/view.h
) WITH (fillfactor = 80);
CREATE INDEX ON sandboxes (tenant, created, id);
CREATE INDEX ON sandboxes (key, created, id) WHERE key <> '';
CREATE UNIQUE INDEX ON sandboxes (tenant, name) WHERE name IS NOT NULL;
CREATE UNIQUE INDEX ON sandboxes (tenant, key, idempotency_key) WHERE idempotency_key IS NOT NULL AND NOT is_removing;
CREATE INDEX ON sandboxes USING gin (labels) WHERE labels <> '{}';
CREATE INDEX ON sandboxes (node) WHERE node IS NOT NULL;
CREATE INDEX ON sandboxes (id) WHERE node IS NOT NULL;
CREATE INDEX ON sandboxes (id) WHERE lost_on IS NOT NULL;
CREATE INDEX ON sandboxes (family) WHERE family <> id;
CREATE INDEX ON sandboxes (id) WHERE is_moving;
CREATE INDEX ON sandboxes (expires) WHERE expires IS NOT NULL;
CREATE INDEX ON sandboxes (tenant) WHERE approvals IS NOT NULL;
CREATE INDEX ON sandboxes (created) WHERE has_guest_tokens;

-- As callers see it. A sandbox is lost if what it has done since its last save is on a node that does not answer.
CREATE VIEW located AS
SELECT s.*, n.name AS node_name, coalesce(n.fenced_by < start_usec(), false) AS node_is_lost,
    coalesce(s.lost_on, CASE WHEN n.fenced_by < start_usec() AND (s.has_vmm OR s.state <> 'suspended') THEN n.name END) AS lost_with
FROM sandboxes s LEFT JOIN nodes n ON n.id = s.node;

-- It is planned at each call, since the best index depends on how common the labels are.
CREATE FUNCTION page_with_labels(whose text, its_key text, wanted text[], after_time text, after_id text, most bigint)
RETURNS SETOF located LANGUAGE plpgsql STABLE SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    RETURN QUERY SELECT * FROM located
    WHERE tenant = whose AND (its_key IS NULL OR key = its_key) AND labels @> wanted AND labels <> '{}'
        AND (created, id) > (after_time, after_id)
    ORDER BY created, id LIMIT most;
END $$;

-- The secrets that a sandbox's node may have. Only a caller's request adds one, never a node's.
CREATE TABLE grants (
    sandbox text COLLATE "C" REFERENCES sandboxes ON DELETE CASCADE,
    tenant text NOT NULL,
    secret text,
    changes_under_way int NOT NULL DEFAULT 0,
    changed bigint NOT NULL DEFAULT 0, -- when the last change that named it ended
    PRIMARY KEY (sandbox, secret)
);
CREATE INDEX ON grants (tenant, secret);

-- For a change that `began` then, and gave those `names`. `succeeded` is NULL if that is not known. The view has the
-- policy that is in force, but is the node's word. So after a success it decides only about changes that overlapped.
CREATE FUNCTION end_policy_change(wanted text, names jsonb, began bigint, succeeded boolean)
RETURNS void LANGUAGE sql AS $$
    UPDATE grants SET changes_under_way = changes_under_way - 1, changed = now_usec()
    WHERE sandbox = wanted AND secret = ANY (texts(names));
    DELETE FROM grants USING sandboxes s
    WHERE succeeded IS NOT NULL AND sandbox = wanted AND s.id = wanted AND changes_under_way = 0
        AND ((succeeded AND changed < began)
             OR NOT coalesce((s.view->'description'->'policy'->'secrets')::jsonb ? secret, false));
$$;

-- Secrets that a sandbox has stopped using. A temporary one is deleted if no other uses it.
CREATE TABLE secret_checks (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, tenant text NOT NULL, secret text NOT NULL);

CREATE FUNCTION queue_secret_check() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO secret_checks (tenant, secret) VALUES (OLD.tenant, OLD.secret);
    RETURN NULL;
END $$;
CREATE TRIGGER check_secret AFTER DELETE ON grants FOR EACH ROW EXECUTE FUNCTION queue_secret_check();

CREATE TABLE mounts (
    sandbox text COLLATE "C" REFERENCES sandboxes ON DELETE CASCADE,
    volume text REFERENCES volumes ON DELETE CASCADE,
    writes boolean NOT NULL,
    PRIMARY KEY (volume, sandbox)
);
CREATE INDEX ON mounts (sandbox);
CREATE UNIQUE INDEX one_writer ON mounts (volume) WHERE writes;

-- A client's hold on a leased sandbox. It outlasts its replica, so that the client can come back through another.
CREATE TABLE leases (
    id bigint PRIMARY KEY,
    sandbox text COLLATE "C" NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    replica bigint NOT NULL
);
CREATE INDEX ON leases (sandbox);
CREATE INDEX ON leases (replica);

-- Returns the lease's sandbox if that has no other. The row then stays until the sandbox has been removed.
CREATE FUNCTION end_lease(wanted bigint) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    held text := (SELECT sandbox FROM leases WHERE id = wanted);
BEGIN
    PERFORM FROM sandboxes WHERE id = held FOR UPDATE;
    DELETE FROM leases WHERE id = wanted AND EXISTS (SELECT FROM leases WHERE sandbox = held AND id <> wanted);
    UPDATE leases SET replica = 0 WHERE id = wanted;
    RETURN CASE WHEN FOUND THEN held END;
END $$;

-- What a family's nodes have spent of each item of its budget, or hold for spending.
CREATE TABLE budgets (family text, item int, taken bigint NOT NULL, PRIMARY KEY (family, item));

---------------------------------------------------------------------------------------------------- Audit logs

CREATE TABLE audit_logs (
    sandbox text COLLATE "C" PRIMARY KEY,
    tenant text NOT NULL,
    key text NOT NULL,
    name text,
    created text COLLATE "C" NOT NULL,
    removed bigint,
    count bigint NOT NULL DEFAULT 0, -- these three are the head of its hash chain
    length bigint NOT NULL DEFAULT 0,
    hash text NOT NULL DEFAULT '',
    shipped bigint NOT NULL DEFAULT 0 -- of the log that its present node keeps
) WITH (fillfactor = 80);
CREATE INDEX ON audit_logs (tenant, name, created) WHERE name IS NOT NULL;
CREATE INDEX ON audit_logs (removed) WHERE removed IS NOT NULL;

-- Whole records. `count` and `hash` are the head of the chain before the first of them.
CREATE TABLE audit_chunks (
    sandbox text COLLATE "C",
    count bigint,
    hash text NOT NULL,
    lengths int[] NOT NULL,
    records bytea NOT NULL,
    PRIMARY KEY (sandbox, count)
);

-- A node that comes back may still send what it recorded before its sandbox was taken from it.
CREATE TABLE former_placements (
    sandbox text COLLATE "C" REFERENCES audit_logs ON DELETE CASCADE,
    epoch bigint,
    node bigint NOT NULL REFERENCES nodes ON DELETE CASCADE,
    shipped bigint NOT NULL,
    room bigint NOT NULL DEFAULT 64 * 2 ^ 20, -- for what it may still send
    PRIMARY KEY (sandbox, epoch)
);

CREATE FUNCTION audit_record(kind text, fields json) RETURNS bytea LANGUAGE sql AS $$
    SELECT convert_to(format(E'\x1e{"time":"%s","kind":"%s",%s\n', now_text(), kind, substr(fields::text, 2)), 'UTF8')
$$;

-- docs/internals/formats.md has the hash. A log gets its first record here.
CREATE FUNCTION append_audit(id text, sizes int[], bytes bytea, now_shipped bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    log audit_logs;
    head text;
    size int;
    at int := 1;
BEGIN
    SELECT * INTO log FROM audit_logs WHERE sandbox = id FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    IF log.count = 0 THEN
        size := length(bytes);
        bytes := audit_record('log', json_build_object('version', 1, 'sandbox', id)) || bytes;
        sizes := (length(bytes) - size) || sizes;
    END IF;
    head := log.hash;
    FOREACH size IN ARRAY sizes LOOP
        head := encode(sha256(head::bytea || substring(bytes FROM at FOR size)), 'hex');
        at := at + size;
    END LOOP;
    IF at > 1 THEN
        INSERT INTO audit_chunks VALUES (id, log.count, log.hash, sizes, bytes);
    END IF;
    UPDATE audit_logs
    SET count = count + cardinality(sizes), length = length + at - 1, hash = head, shipped = coalesce(now_shipped, shipped)
    WHERE sandbox = id;
END $$;

CREATE FUNCTION write_audit(id text, kind text, fields json) RETURNS void LANGUAGE sql AS $$
    SELECT append_audit(id, ARRAY[length(record)], record, NULL) FROM audit_record(kind, fields) record
$$;

-- `batch` is {"from", "to", "at", "length", "sizes"}. Returns how much of that node's log is stored, or NULL if the node
-- has never had that placement.
CREATE FUNCTION ship_audit(sender bigint, wanted text, its_epoch bigint, batch jsonb, bytes bytea)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    is_current boolean;
    stored bigint;
BEGIN
    PERFORM FROM sandboxes WHERE id = wanted AND node = sender AND epoch = its_epoch FOR NO KEY UPDATE;
    is_current := FOUND;
    IF is_current THEN
        SELECT shipped INTO stored FROM audit_logs WHERE sandbox = wanted;
    ELSE
        SELECT shipped INTO stored FROM former_placements
        WHERE sandbox = wanted AND epoch = its_epoch AND node = sender AND room >= (batch->>'length')::bigint FOR UPDATE;
    END IF;
    IF stored IS NULL OR stored <> (batch->>'from')::bigint OR stored >= (batch->>'to')::bigint THEN
        RETURN stored;
    END IF;

    stored := batch->>'to';
    IF NOT is_current THEN
        UPDATE former_placements SET shipped = stored, room = room - (batch->>'length')::bigint - 1024
        WHERE sandbox = wanted AND epoch = its_epoch;
        PERFORM write_audit(wanted, 'late', json_build_object(
            'node', (SELECT name FROM nodes WHERE id = sender), 'records', jsonb_array_length(batch->'sizes')));
    END IF;
    PERFORM append_audit(wanted, texts(batch->'sizes')::int[],
                         substring(bytes FROM (batch->>'at')::int + 1 FOR (batch->>'length')::int),
                         CASE WHEN is_current THEN stored END);
    RETURN stored;
END $$;

---------------------------------------------------------------------------------------------------- Quotas

-- Running totals, so that a check costs the same however many sandboxes there are. Each connection adds to a row of its
-- own, at its commit, so that a tenant's transactions do not wait for each other.
CREATE TABLE accounts (
    tenant text,
    shard int,
    sandboxes bigint NOT NULL,
    cpus bigint NOT NULL,
    memory bigint NOT NULL,
    disk bigint NOT NULL,
    suspensions bigint NOT NULL,
    logs bigint NOT NULL,
    PRIMARY KEY (tenant, shard)
) WITH (fillfactor = 20);

CREATE FUNCTION add_to_account(whose text, change bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO accounts AS a
    VALUES (whose, pg_backend_pid() % 64, change[1], change[2], change[3], change[4], change[5], change[6])
    ON CONFLICT (tenant, shard) DO UPDATE
    SET sandboxes = a.sandboxes + change[1], cpus = a.cpus + change[2], memory = a.memory + change[3],
        disk = a.disk + change[4], suspensions = a.suspensions + change[5], logs = a.logs + change[6];
END $$;

-- OLD is NULL for an insertion, and NEW for a deletion.
CREATE FUNCTION count_sandbox() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_account(coalesce(NEW.tenant, OLD.tenant), ARRAY[
        (NEW.id IS NOT NULL)::int - (OLD.id IS NOT NULL)::int,
        coalesce(NEW.cpus * NEW.has_vmm::int, 0) - coalesce(OLD.cpus * OLD.has_vmm::int, 0),
        coalesce(NEW.memory * NEW.has_vmm::int, 0) - coalesce(OLD.memory * OLD.has_vmm::int, 0),
        coalesce(NEW.disk, 0) - coalesce(OLD.disk, 0),
        coalesce(NEW.suspension, 0) - coalesce(OLD.suspension, 0),
        0]);
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER count_presence AFTER INSERT OR DELETE ON sandboxes INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION count_sandbox();
CREATE CONSTRAINT TRIGGER count_change AFTER UPDATE ON sandboxes INITIALLY DEFERRED
FOR EACH ROW WHEN ((OLD.has_vmm, OLD.disk, OLD.suspension) <> (NEW.has_vmm, NEW.disk, NEW.suspension))
EXECUTE FUNCTION count_sandbox();

CREATE FUNCTION count_log() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_account(OLD.tenant, ARRAY[0, 0, 0, 0, 0, coalesce(NEW.length, 0) - OLD.length]);
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER count_log AFTER UPDATE OF length OR DELETE ON audit_logs INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION count_log();

-- `quota` and `wanted` have "sandboxes", "cpus", "memory" and "disk", where there is a limit or a need. Returns NULL if
-- it fits, and otherwise what the tenant uses. No other check for that tenant runs until this transaction has ended.
CREATE FUNCTION check_quota(whose text, quota jsonb, wanted jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    used jsonb;
BEGIN
    IF quota = '{}' THEN
        RETURN NULL;
    END IF;
    PERFORM pg_advisory_xact_lock(hashtext('airlock quota'), hashtext(whose));
    SELECT jsonb_build_object(
        'sandboxes', coalesce(sum(sandboxes), 0), 'cpus', coalesce(sum(cpus), 0), 'memory', coalesce(sum(memory), 0),
        'logs', coalesce(sum(logs), 0), 'suspensions', coalesce(sum(suspensions), 0),
        'disk', coalesce(sum(disk + logs), 0) + (SELECT coalesce(sum(bytes), 0) FROM
                (SELECT DISTINCT digest, bytes FROM templates WHERE owner = whose) each)
            + (SELECT coalesce(sum(size), 0) FROM volumes WHERE tenant = whose))
    INTO used FROM accounts WHERE tenant = whose;
    RETURN (SELECT used FROM jsonb_each_text(wanted) w
            WHERE w.value::bigint > 0 AND (used->>w.key)::bigint + w.value::bigint > (quota->>w.key)::bigint LIMIT 1);
END $$;

-- `p` has the volume's columns, its "quota", and the "most" that a tenant may have. Returns NULL, or {"used"} or
-- {"is_taken", "count"}. With no `list`, it only checks.
CREATE FUNCTION add_volume(p jsonb, list jsonb, bytes bytea) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    over_quota jsonb := check_quota(p->>'tenant', p->'quota', jsonb_build_object('disk', p->'size'));
    is_taken boolean;
    others bigint;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('airlock volumes'), hashtext(p->>'tenant'));
    SELECT count(*), coalesce(bool_or(name = p->>'name'), false) INTO others, is_taken FROM volumes WHERE tenant = p->>'tenant';
    IF is_taken OR others >= (p->>'most')::bigint THEN
        RETURN jsonb_build_object('is_taken', is_taken, 'count', others);
    ELSIF over_quota IS NOT NULL THEN
        RETURN jsonb_build_object('used', over_quota);
    ELSIF list IS NOT NULL THEN
        INSERT INTO volumes VALUES (p->>'id', p->>'tenant', p->>'name', (p->>'size')::bigint, p->>'created',
                                    list->0->>'committed', p->>'secret');
        PERFORM put_files('volumes/' || (p->>'id'), list, bytes);
    END IF;
    RETURN NULL;
END $$;

-- Returns NULL if there is no such volume, '' once it is removed, and otherwise a sandbox that has it.
CREATE FUNCTION remove_volume(whose text, its_name text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    wanted text;
    holder text;
BEGIN
    SELECT id INTO wanted FROM volumes WHERE tenant = whose AND name = its_name FOR UPDATE;
    SELECT sandbox INTO holder FROM mounts WHERE volume = wanted ORDER BY writes DESC LIMIT 1;
    IF wanted IS NULL OR holder IS NOT NULL THEN
        RETURN holder;
    END IF;
    DELETE FROM volumes WHERE id = wanted;
    DELETE FROM files WHERE folder = 'volumes/' || wanted;
    RETURN '';
END $$;

---------------------------------------------------------------------------------------------------- A sandbox's life

CREATE FUNCTION announce(s sandboxes, new_state text, reason text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO new_events (body)
    VALUES (json_build_object('time', now_text(), 'sandbox', s.id, 'name', s.name, 'state', new_state, 'reason', reason,
                              'tenant', s.tenant, 'key', s.key));
END $$;

-- Whether a node may be given a sandbox. It cannot begin to drain until this transaction has ended.
CREATE FUNCTION node_is_ready(wanted bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM nodes WHERE id = wanted AND NOT is_draining AND fenced_by > now_usec() FOR SHARE;
    RETURN FOUND;
END $$;

-- Adds a sandbox that a node is about to start. Returns NULL, or {"refusal", ...}.
CREATE FUNCTION admit_sandbox(p jsonb, its_view json) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    over_quota jsonb := check_quota(p->>'tenant', p->'quota', p->'wanted');
    mount jsonb;
    found_volume text;
    other sandboxes;
    added sandboxes;
BEGIN
    IF NOT node_is_ready((p->>'node')::bigint) THEN
        RETURN '{"refusal": "node"}';
    END IF;
    FOR mount IN SELECT m FROM jsonb_array_elements(p->'volumes') m ORDER BY m->>'name' LOOP
        SELECT id INTO found_volume FROM volumes WHERE tenant = p->>'tenant' AND name = mount->>'name' FOR UPDATE;
        IF NOT FOUND THEN
            RETURN jsonb_build_object('refusal', 'volume', 'volume', mount->>'name');
        END IF;
        SELECT s.* INTO other FROM mounts m JOIN sandboxes s ON s.id = m.sandbox WHERE m.volume = found_volume AND m.writes;
        IF FOUND AND NOT (mount->>'read_only')::boolean THEN
            RETURN jsonb_build_object('refusal', 'writer', 'volume', mount->>'name', 'sandbox', other.id, 'is_ending',
                                      other.is_removing OR (other.view->'info'->>'helper')::boolean);
        END IF;
    END LOOP;
    IF over_quota IS NOT NULL THEN
        RETURN jsonb_build_object('refusal', 'quota', 'used', over_quota);
    ELSIF EXISTS (SELECT FROM sandboxes WHERE tenant = p->>'tenant' AND name = p->>'id') THEN
        RETURN '{"refusal": "node"}'; -- as requests for that name would then go to this sandbox
    END IF;

    INSERT INTO sandboxes (id, tenant, key, name, created, family, idempotency_key, request_digest, labels, is_builder, node,
                           state, has_vmm, cpus, memory, disk, view)
    VALUES (p->>'id', p->>'tenant', p->>'key', p->>'name', p->>'created', p->>'family', p->>'idempotency_key',
            p->>'request_digest', texts(p->'labels'), (p->>'is_builder')::boolean, (p->>'node')::bigint, 'starting', true,
            (p->'wanted'->>'cpus')::bigint, (p->'wanted'->>'memory')::bigint, (p->'wanted'->>'disk')::bigint, its_view)
    ON CONFLICT DO NOTHING RETURNING * INTO added;
    IF NOT FOUND THEN
        RETURN '{"refusal": "name"}';
    END IF;
    INSERT INTO audit_logs (sandbox, tenant, key, name, created) VALUES (added.id, added.tenant, added.key, added.name, added.created);
    IF p->'secrets' <> '[]' THEN
        INSERT INTO grants (sandbox, tenant, secret) SELECT DISTINCT added.id, added.tenant, unnest(texts(p->'secrets'));
    END IF;
    IF p->'volumes' <> '[]' THEN
        INSERT INTO mounts SELECT added.id, v.id, NOT (m->>'read_only')::boolean
        FROM jsonb_array_elements(p->'volumes') m JOIN volumes v ON v.tenant = added.tenant AND v.name = m->>'name';
    END IF;
    IF p ? 'lease' THEN
        INSERT INTO leases VALUES ((p->>'lease')::bigint, added.id, (p->>'replica')::bigint);
    END IF;
    PERFORM announce(added, 'starting', NULL);
    RETURN NULL;
END $$;

-- Deletes all of a sandbox but its audit log, and that too if it never ran.
CREATE FUNCTION forget_sandbox(s sandboxes, has_run boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM sandboxes WHERE id = s.id;
    DELETE FROM files WHERE folder = 'sandboxes/' || s.id;
    DELETE FROM budgets WHERE family = s.family
        AND NOT EXISTS (SELECT FROM sandboxes WHERE id = s.family OR (family = s.family AND family <> id));
    IF has_run THEN
        UPDATE audit_logs SET removed = now_usec() WHERE sandbox = s.id;
    ELSE
        DELETE FROM audit_chunks WHERE sandbox = s.id;
        DELETE FROM audit_logs WHERE sandbox = s.id;
    END IF;
END $$;

-- Commits what a node reports of one of its sandboxes; see member/sync.c. Returns NULL if the sandbox is not that node's
-- at that epoch. Otherwise it returns {"shipped"} after a commit, and {"sequence"}, {"shipped", "is_behind"} or {"used"}
-- if the report is stale, leaves a hole in the audit log, or would exceed the quota.
CREATE FUNCTION sync_sandbox(sender bigint, p jsonb, its_view json, bytes bytea) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    s sandboxes;
    wakes boolean := (p->>'has_vmm')::boolean AND p->>'state' IN ('suspended', 'failed');
    releases boolean := (p->>'releases')::boolean AND p->>'state' = 'suspended' AND NOT wakes;
    place text := 'sandboxes/' || (p->>'id');
    over_quota jsonb;
    stored bigint;
    entry jsonb;
BEGIN
    IF wakes THEN
        over_quota := check_quota(p->>'tenant', p->'quota', p->'wanted');
        IF p->'quota' ? 'disk' AND (SELECT sum(suspensions) FROM accounts WHERE tenant = p->>'tenant')
            - (SELECT suspension FROM sandboxes WHERE id = p->>'id') > (p->'quota'->>'disk')::bigint THEN
            over_quota := coalesce(over_quota, '{"has_too_many_suspensions": true}');
        END IF;
    END IF;
    SELECT * INTO s FROM sandboxes
    WHERE id = p->>'id' AND tenant = p->>'tenant' AND node = sender AND epoch = (p->>'epoch')::bigint FOR UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF s.sequence >= (p->>'sequence')::bigint THEN
        RETURN jsonb_build_object('sequence', s.sequence);
    ELSIF wakes AND NOT s.has_vmm AND over_quota IS NOT NULL THEN
        RETURN jsonb_build_object('used', over_quota);
    END IF;
    stored := ship_audit(sender, s.id, s.epoch, p->'audit', bytes);
    IF stored < (p->'audit'->>'to')::bigint THEN
        RETURN jsonb_build_object('shipped', stored, 'is_behind', true);
    END IF;

    FOR entry IN SELECT jsonb_array_elements(p->'volumes') LOOP
        UPDATE volumes SET committed = entry->>'committed'
        WHERE id = entry->>'id' AND EXISTS (SELECT FROM mounts WHERE volume = id AND sandbox = s.id AND writes);
        IF FOUND THEN
            PERFORM put_files('volumes/' || (entry->>'id'), jsonb_build_array(entry), bytes);
        END IF;
    END LOOP;
    FOR entry IN SELECT jsonb_array_elements(p->'events') LOOP
        PERFORM announce(s, entry->>'state', entry->>'reason');
    END LOOP;
    IF p->>'state' = 'removed' THEN
        PERFORM forget_sandbox(s, s.has_run OR (p->>'has_run')::boolean);
        RETURN jsonb_build_object('shipped', stored);
    END IF;

    -- The save that it was resumed from is kept until there is a later one, in case its node is lost.
    IF s.state <> 'starting' THEN
        DELETE FROM files WHERE folder = place AND name <> ALL (texts(p->'names'))
            AND (name <> 'save' OR EXISTS (SELECT f->>'name' FROM jsonb_array_elements(p->'files') f
                                           WHERE f->>'name' LIKE 'checkpoints/%'
                                           EXCEPT SELECT name FROM files WHERE folder = place));
    END IF;
    PERFORM put_files(place, p->'files', bytes);
    IF p->'files' <> '[]' AND (SELECT sum(length(content) + 4096) FROM files WHERE folder = place) > 64 * 2 ^ 20 THEN
        RAISE 'the records of the sandbox''s saves would take more than 64 MiB';
    END IF;
    UPDATE sandboxes
    SET sequence = CASE WHEN releases THEN 0 ELSE (p->>'sequence')::bigint END, state = p->>'state',
        is_removing = is_removing OR (p->>'is_removing')::boolean, has_vmm = (p->>'has_vmm')::boolean,
        has_run = has_run OR (p->>'has_run')::boolean OR p->>'state' NOT IN ('starting', 'removing'),
        is_moving = (p->>'is_moving')::boolean, disk = (p->>'disk')::bigint, suspension = (p->>'suspension')::bigint,
        approvals = (p->>'approvals')::json, has_guest_tokens = (p->>'has_guest_tokens')::boolean, view = its_view,
        expires = (p->>'expires')::bigint, node = CASE WHEN NOT releases THEN node END, epoch = epoch + releases::int,
        preferred_node = coalesce((p->>'next_node')::bigint, sender)
    WHERE id = s.id;
    IF releases THEN
        UPDATE audit_logs SET shipped = 0 WHERE sandbox = s.id;
    END IF;
    RETURN jsonb_build_object('shipped', stored);
END $$;

-- Gives a suspended sandbox to a node. Returns whether it did.
CREATE FUNCTION place_sandbox(wanted text, its_epoch bigint, taker bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF NOT node_is_ready(taker) THEN
        RETURN false;
    END IF;
    UPDATE sandboxes SET node = taker, epoch = epoch + 1
    WHERE id = wanted AND epoch = its_epoch AND node IS NULL AND lost_on IS NULL;
    RETURN FOUND;
END $$;

-- Takes a sandbox from its node, which the caller has locked and knows not to be running it.
CREATE FUNCTION unplace_sandbox(wanted text, its_epoch bigint, holder nodes) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    s sandboxes;
    is_lost boolean;
BEGIN
    SELECT * INTO s FROM sandboxes WHERE id = wanted AND epoch = its_epoch AND node = holder.id FOR UPDATE;
    IF NOT FOUND THEN
        RETURN;
    ELSIF NOT s.has_run OR s.is_builder THEN
        PERFORM announce(s, 'removed', format('its node %s was lost', holder.name));
        PERFORM forget_sandbox(s, s.has_run);
        RETURN;
    END IF;
    is_lost := s.has_vmm OR s.state <> 'suspended';
    INSERT INTO former_placements SELECT s.id, s.epoch, holder.id, shipped FROM audit_logs WHERE sandbox = s.id;
    UPDATE audit_logs SET shipped = 0 WHERE sandbox = s.id;
    IF is_lost THEN
        PERFORM write_audit(s.id, 'gap', json_build_object('node', holder.name, 'reason',
            'the node was lost, and with it any records that it had not sent'));
        DELETE FROM files WHERE folder = 'sandboxes/' || s.id AND name IN ('channel', 'ahead');
    END IF;
    UPDATE sandboxes
    SET node = NULL, epoch = epoch + 1, sequence = 0, has_vmm = false, approvals = NULL,
        lost_on = CASE WHEN is_lost THEN holder.name END
    WHERE id = s.id;
END $$;

-- The same, if its node's lease has run out. A renewal waits for this lock, and then does not list the sandbox.
CREATE FUNCTION take_from_lost_node(wanted text, its_epoch bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    holder nodes;
BEGIN
    SELECT * INTO holder FROM nodes WHERE id = (SELECT node FROM sandboxes WHERE id = wanted) FOR UPDATE;
    IF holder.fenced_by < now_usec() THEN
        PERFORM unplace_sandbox(wanted, its_epoch, holder);
    END IF;
END $$;

-- Makes a lost sandbox suspended, at that file or else at its last save. Returns NULL if it has none, and false if
-- it is no longer lost.
CREATE FUNCTION bring_back(wanted text, its_epoch bigint, chosen text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    place text := 'sandboxes/' || wanted;
    s sandboxes;
    last files;
BEGIN
    SELECT * INTO last FROM files
    WHERE folder = place AND (name = chosen OR (chosen IS NULL AND (name = 'save' OR name LIKE 'checkpoints/%')))
    ORDER BY id DESC LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    PERFORM take_from_lost_node(wanted, its_epoch);
    SELECT * INTO s FROM sandboxes WHERE id = wanted AND lost_on IS NOT NULL AND epoch IN (its_epoch, its_epoch + 1) FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF last.name <> 'save' THEN
        DELETE FROM files WHERE folder = place AND name = 'save';
        PERFORM copy_file(last, place, 'save');
    END IF;
    UPDATE sandboxes SET state = 'suspended', lost_on = NULL, is_removing = false, is_moving = false, epoch = epoch + 1
    WHERE id = wanted;
    PERFORM write_audit(wanted, 'recovery', json_strip_nulls(json_build_object(
        'node', s.lost_on, 'checkpoint', substring(last.name FROM 'checkpoints/(.*)'))));
    PERFORM announce(s, 'suspended', format('it is back at its last save, as its node %s was lost', s.lost_on));
    RETURN true;
END $$;

-- Removes a sandbox that is on no node, or on a lost one. Returns false if it is on a node after all.
CREATE FUNCTION remove_unplaced(wanted text, its_epoch bigint, reason text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    s sandboxes;
BEGIN
    PERFORM take_from_lost_node(wanted, its_epoch);
    SELECT * INTO s FROM sandboxes WHERE id = wanted FOR UPDATE;
    IF NOT FOUND THEN
        RETURN true;
    ELSIF s.node IS NOT NULL OR s.epoch > its_epoch + 1 THEN
        RETURN false;
    END IF;
    PERFORM write_audit(wanted, 'lifecycle', json_strip_nulls(json_build_object('state', 'removed', 'reason', reason)));
    PERFORM announce(s, 'removing', reason);
    PERFORM announce(s, 'removed', reason);
    PERFORM forget_sandbox(s, true);
    RETURN true;
END $$;

---------------------------------------------------------------------------------------------------- Leases of nodes and budgets

-- `missing` maps the sandboxes that the node has been listed as having, and does not have, to their epochs. Returns
-- {"sandboxes", "secret_changes"}, or NULL if the node has been removed.
CREATE FUNCTION renew_node(renewer bigint, its_address text, its_report json, duration bigint, missing jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    n nodes;
    s sandboxes;
BEGIN
    SELECT * INTO n FROM nodes WHERE id = renewer AND key <> '' FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    UPDATE nodes
    SET address = its_address, report = its_report, renewed = now_usec(), is_announced_lost = false,
        fenced_by = greatest(fenced_by, now_usec() + duration)
    WHERE id = renewer;
    FOR s IN SELECT * FROM sandboxes
             WHERE id IN (SELECT jsonb_object_keys(missing)) AND node = renewer AND epoch = (missing->>id)::bigint LOOP
        PERFORM unplace_sandbox(s.id, s.epoch, n);
        IF s.state NOT IN ('starting', 'suspended') AND NOT s.is_builder THEN
            PERFORM announce(s, 'failed', format('its node %s no longer has it', n.name));
        END IF;
    END LOOP;
    IF n.is_announced_lost THEN
        PERFORM announce(each, state, format('its node %s is back', n.name)) FROM sandboxes each WHERE node = renewer;
    END IF;
    RETURN jsonb_build_object(
        'secret_changes', n.secret_changes,
        'sandboxes', (SELECT coalesce(jsonb_object_agg(id, epoch), '{}') FROM sandboxes WHERE node = renewer));
END $$;

-- Those of a node's "templates", "volumes" and "saves" that the fleet no longer has.
CREATE FUNCTION find_stale(caches jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN json_build_object(
        'templates', ARRAY(SELECT c FROM jsonb_array_elements(caches->'templates') c WHERE NOT EXISTS (
            SELECT FROM templates WHERE (owner, name, tag, digest) = (c->>'owner', c->>'name', c->>'tag', c->>'digest'))),
        'volumes', ARRAY(SELECT c FROM jsonb_array_elements(caches->'volumes') c WHERE NOT EXISTS (
            SELECT FROM volumes WHERE id = c->>'id')),
        'saves', ARRAY(SELECT c FROM unnest(texts(caches->'saves')) c
                       WHERE NOT EXISTS (SELECT FROM sandboxes WHERE id = c)
                           AND NOT EXISTS (SELECT FROM volumes WHERE id = substring(c FROM '^volume-(.*)'))));
END $$;

-- Its sandboxes stay its own until someone brings them back or removes them, as it may yet return.
CREATE FUNCTION announce_lost_nodes() RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    n nodes;
BEGIN
    FOR n IN UPDATE nodes SET is_announced_lost = true
             WHERE id IN (SELECT id FROM nodes WHERE NOT is_announced_lost AND renewed > 0 AND fenced_by < now_usec()
                          FOR UPDATE SKIP LOCKED)
             RETURNING * LOOP
        PERFORM unplace_sandbox(id, epoch, n) FROM sandboxes
        WHERE node = n.id AND (state = 'starting' OR is_builder OR (state = 'suspended' AND NOT has_vmm));
        PERFORM announce(each, 'failed', format('its node %s is lost', n.name)) FROM sandboxes each WHERE node = n.id;
        RETURN NEXT n.name;
    END LOOP;
END $$;

-- Returns NULL if there is no such node, and otherwise how many sandboxes keep it from being removed.
CREATE FUNCTION remove_node(wanted text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    n nodes;
    remaining bigint;
BEGIN
    SELECT * INTO n FROM nodes WHERE name = wanted FOR UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF n.fenced_by < now_usec() THEN
        PERFORM unplace_sandbox(id, epoch, n) FROM sandboxes WHERE node = n.id;
    END IF;
    SELECT count(*) INTO remaining FROM sandboxes WHERE node = n.id;
    DELETE FROM nodes WHERE id = n.id AND remaining = 0;
    RETURN remaining;
END $$;

-- Adds `change` to what the family has taken, and then gives the node half of what is left below `ceiling`, or `need` if
-- that is more. So a lost node never refills a budget, and leaves some of it.
CREATE FUNCTION lease_budget(whose text, which int, change bigint, ceiling bigint, need bigint,
                             OUT before bigint, OUT granted bigint) LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO budgets AS b VALUES (whose, which, greatest(change, 0))
    ON CONFLICT (family, item) DO UPDATE SET taken = greatest(b.taken + change, 0)
    RETURNING taken INTO before;
    granted := greatest(ceiling - before, 0);
    granted := least(granted, greatest(need, granted - granted / 2));
    UPDATE budgets SET taken = taken + granted WHERE family = whose AND item = which AND granted > 0;
END $$;

---------------------------------------------------------------------------------------------------- The vault

-- The replica that is refreshing an OAuth token. A row, since it must outlast a restart of the database.
CREATE TABLE refreshes (secret text PRIMARY KEY, holder bigint NOT NULL, expires bigint NOT NULL);

-- With no `bytes`, deletes the file, and returns whether there was one. A node that has the secret hears of the change
-- before its lease is next renewed, even if the replica that made it dies.
CREATE FUNCTION put_vault_file(place text, file_name text, bytes bytea) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    existed boolean;
BEGIN
    DELETE FROM files WHERE folder = place AND name = file_name;
    existed := FOUND;
    INSERT INTO files (folder, name, content) SELECT place, file_name, bytes WHERE bytes IS NOT NULL;
    UPDATE nodes SET secret_changes = secret_changes + 1
    WHERE id IN (SELECT node FROM grants g JOIN sandboxes s ON s.id = g.sandbox
                 WHERE g.tenant = substring(place FROM '^vault/secrets/(.*)') AND g.secret = file_name);
    RETURN existed;
END $$;
