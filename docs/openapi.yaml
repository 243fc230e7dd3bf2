# The server serves this as /v1/openapi.json. A test compares its routes and x-roles with src/api/v1/routes.c.
openapi: "3.1.0"
info:
  title: Airlock
  version: "1"
  description: >-
    Sandboxes for AI agents. Each route's x-roles says who may call it: anyone (no key is needed), readers (every role),
    users (agent and admin), approvers (approver and admin), admins, or operator (root on the server's socket).
    The operator may call every route. Over TCP, send an API key as a bearer token.
    The schema of an application/x-ndjson response is that of each line. A client that accepts only
    application/octet-stream gets any stream under that type, with the same bytes.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers: [{url: /}]
security: [{key: []}]

components:
  securitySchemes:
    key: {type: http, scheme: bearer}

  parameters:
    id: &id {name: id, in: path, required: true, description: The sandbox's id or name, schema: &text {type: string}}
    name: &name {name: name, in: path, required: true, schema: *text}
    pid: &pid {name: pid, in: path, required: true, schema: &number {type: integer}}
    port: &port {name: port, in: path, required: true, schema: *number}
    limit: &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
    after: &after {name: after, in: query, description: The value of next in the previous page, schema: *text}
    offset: &offset {name: offset, in: query, schema: *number}
    path: &path {name: path, in: query, required: true, schema: *text}
    user: &user {name: user, in: query, schema: *text}
    recursive: &recursive {name: recursive, in: query, schema: &flag {type: boolean}}

  schemas:
    Error:
      type: object
      required: [error]
      properties:
        error: &failure {$ref: "#/components/schemas/Failure"}
    Failure:
      type: object
      required: [code, message, retryable]
      properties: {code: *text, message: *text, retryable: *flag}
    Rule:
      oneOf:
        - *text
        - $ref: "#/components/schemas/NarrowRule"
    NarrowRule:
      type: object
      required: [host]
      additionalProperties: false
      properties:
        host: *text
        port: {type: [integer, string]}
        methods: &texts {type: array, items: *text}
        paths: *texts
        git: {type: object, additionalProperties: false, properties: {repos: *texts, push: *texts, delete: *flag}}
        commands: *texts
        forward: *texts
        databases: *texts
        log: {type: string, enum: [statements]}
        inspect: *flag
    Mount: {type: object, required: [name, path], additionalProperties: false, properties: {name: *text, path: *text, read_only: *flag}}
    McpMessage:
      description: A JSON-RPC message, or a batch of them
      type: [object, array]
      items: {}
    Policy:
      type: object
      additionalProperties: false
      properties:
        allow: &rules {type: array, items: &rule {$ref: "#/components/schemas/Rule"}}
        ask: *rules
        deny: *rules
        secrets: *texts
        volumes: {type: array, items: *text, description: "In a key's policy, the volumes that the key may use: NAME, or NAME:ro to only read it"}
        budget:
          type: object
          additionalProperties: false
          properties:
            requests: *number
            upload: &size {type: [integer, string], description: 'Bytes, or text such as "2G"'}
            download: *size
    NewSandbox:
      type: object
      additionalProperties: false
      properties:
        name: *text
        template: *text
        cpus: *number
        memory: *size
        disk: *size
        disk_rate: *size
        volumes: &mounts
          type: array
          maxItems: 4
          items: {$ref: "#/components/schemas/Mount"}
        workspace:
          type: object
          description: Set by `airlock create --workspace`, which then sends the files
          required: [base]
          additionalProperties: false
          properties: {base: *text, head: *text, source: *text, origin: *text, user: *text}
        ttl: &duration {type: [number, string], description: 'Seconds, or text such as "5m"'}
        env: &pairs {type: object, additionalProperties: *text}
        labels: *pairs
        policy: &policy {$ref: "#/components/schemas/Policy"}
        leased: {type: boolean, description: Remove the sandbox when the connection that created it closes}
        idle: &interval {type: [number, string], description: A duration; 0 or "never" for never}
        idle_pause: *interval
        idle_remove: *interval
        checkpoint_every: *interval
        checkpoint_keep: *number
    Sandbox:
      type: object
      required: [id, name, state, tenant, template, vmm, isolation, created, expires, cpus, memory, disk, labels, policy]
      properties:
        id: *text
        name: &maybe {type: [string, "null"]}
        state: &state {type: string, enum: [starting, running, paused, suspended, failed, removing, removed]}
        reason: *text
        lost: {type: boolean, description: It is failed because its node is lost. A resume goes back to its last save.}
        node: {type: [string, "null"], description: "Only in a fleet: the node that has the sandbox, or null if none does"}
        tenant: *text
        template: *text
        vmm: *text
        isolation: *text
        created: *text
        expires: *maybe
        cpus: *number
        memory: *number
        disk: *number
        disk_rate: *number
        volumes: *mounts
        workspace:
          type: [object, "null"]
          required: [path, base]
          properties:
            path: {type: string, description: Where the checkout is in the sandbox}
            base: {type: string, description: The git tree of the files as they were sent}
            head: {type: string, description: The commit that was checked out}
            source: {type: string, description: The folder that it came from}
            origin: {type: string, description: A digest by which the CLI knows that folder again}
            user: {type: string, description: "Who owns the files, if not the template's user"}
        template_digest: *text
        workdir: *text
        browser: {type: boolean, description: Whether the sandbox has a browser}
        parent: *text
        idle: &seconds {type: number, description: Seconds; 0 for never}
        idle_pause: *seconds
        idle_remove: *seconds
        checkpoint_every: *seconds
        checkpoint_keep: *number
        user: *text
        labels: *pairs
        policy: *policy
        key_policy: *policy
        standing_answers: {type: array, items: {$ref: "#/components/schemas/StandingAnswer"}}
        warnings: *texts
        transfer:
          type: [object, "null"]
          description: The save or restore that is under way
          properties: {direction: {type: string, enum: [upload, download]}, done_bytes: *number, total_bytes: *number}
        usage:
          type: object
          properties:
            cpu_seconds: {type: number}
            memory_bytes: *number
            disk_bytes: *number
            saved_bytes: *number
            sent_bytes: *number
            received_bytes: *number
            spent: {type: object, properties: {requests: *number, upload: *number, download: *number}}
    Checkpoint:
      type: object
      required: [id, created]
      properties:
        id: *text
        created: *text
        automatic: *flag
        encrypted: *flag
        damaged: *flag
        memory_bytes: *number
        disk_bytes: *number
        paused_seconds: {type: number}
        platform: *pairs
    Template:
      type: object
      required: [name]
      properties:
        name: *text
        tag: *text
        digest: *text
        created: *text
        common: *flag
        saved: *flag
        damaged: *flag
        user: *text
        workdir: *text
        env: *pairs
        onbuild: *texts
        start: *texts
        ready: *texts
        cpus: *number
        memory: *number
        disk: *number
    Volume:
      type: object
      required: [name]
      properties:
        name: *text
        tenant: *text
        size: *number
        created: *text
        committed: {type: string, description: The time of its last commit}
        writer: {type: [string, "null"], description: The id of the sandbox that may write to it}
        readers: {type: array, items: *text, description: The ids of the sandboxes that have it read-only}
        damaged: *flag
    BuildStep:
      type: object
      required: [kind, text]
      properties:
        kind: {type: string, enum: [layers, copy, run]}
        text: {type: string, description: The step as it is shown in the build's log}
        uploads: {type: array, items: *text, description: "Keys in the build cache: an image's layers, or the one tar stream of a copy"}
        to: {type: string, description: An absolute path. If it ends in a slash it is a folder that is created if missing.}
        from: {type: integer, description: The index of an earlier stage to copy the sources from}
        sources: *texts
        exclude: {type: array, items: *text, description: Patterns for what to leave out of the sources}
        parents: {type: boolean, description: The sources keep the folders that lead to them}
        download:
          type: object
          description: >-
            A command to run on the template of the stage `from`, which has no steps. The sources are taken from its working folder.
            The step is cached by what the command prints. A pinned command always gives the same files, so it runs only once.
          properties: {argv: *texts, pinned: *flag}
        unpack: {type: boolean, description: "Each named file that is a tar archive is unpacked, and the others become root's"}
        replace: {type: boolean, description: "A file may replace a folder, and a folder a file"}
        within: {type: string, description: "The one file or folder to take from the upload, which may be gzipped"}
        owner: *text
        mode: {type: [integer, string], description: "The bits, or a symbolic mode like u=rwX,go=rX"}
        argv: *texts
        env: *pairs
        uncached_env: *pairs
        user: *text
        cwd: *text
        offline: {type: boolean, description: The command runs under a policy that allows nothing}
        mounts:
          type: array
          items:
            type: object
            required: [type]
            description: A bind mount needs an upload, or `from` and one source. A cache may have those as its first content.
            properties:
              type: {type: string, enum: [bind, cache, tmpfs, secret, file]}
              target: {type: string, description: An absolute path. Only a secret may have none.}
              read_only: *flag
              uploads: *texts
              from: *number
              sources: *texts
              id: {type: string, description: The name of a cache or a secret}
              env: {type: string, description: A variable that gets a secret's placeholder}
              required: *flag
              content: {type: string, description: The text of a file}
              size: *number
              uid: *number
              gid: *number
              mode: *number
    Build:
      type: object
      required: [stages]
      additionalProperties: false
      properties:
        stages:
          type: array
          description: The last stage becomes the template. Each starts from a template, from an earlier stage, or empty.
          items:
            type: object
            required: [steps]
            properties:
              template: *text
              parent: *number
              steps: {type: array, items: {$ref: "#/components/schemas/BuildStep"}}
              no_cache_from: {type: integer, description: Run this step and the later ones even if they are cached}
        policy: *policy
        no_cache: *flag
        timeout: *duration
        user: *text
        workdir: *text
        env: *pairs
        onbuild: {type: array, items: *text, description: Instructions for each Dockerfile that builds on the template}
        start: *texts
        ready: *texts
        ready_timeout: *duration
        cpus: *number
        memory: *size
        disk: *size
    Command:
      type: object
      required: [argv]
      additionalProperties: false
      properties:
        argv: *texts
        env: *pairs
        user: *text
        cwd: *text
        timeout: *duration
        stdin: *flag
        detach: *flag
        terminal: {type: object, properties: {rows: *number, columns: *number}}
    CommandEvent:
      type: object
      required: [event]
      properties:
        event: {type: string, enum: [started, stdout, stderr, gap, exit, running, error]}
        offset: *number
        pid: *number
        data: {type: string, contentEncoding: base64}
        status: *number
        signal: {type: [integer, "null"]}
        timed_out: *flag
        out_of_memory: *flag
        out_of_processes: *flag
        error: *failure
    Process:
      type: object
      required: [pid, state, user, started, argv]
      properties: {pid: *number, state: {enum: [running, exited]}, user: *text, started: *text, argv: *texts, status: *number}
    FileInfo:
      type: object
      required: [name, type, size, mode, modified, uid, gid]
      properties:
        name: *text
        type: {type: string, enum: [file, folder, link, other]}
        size: *number
        mode: *text
        modified: *text
        uid: *number
        gid: *number
        target: *text
    AuditRecord:
      type: object
      description: Each kind has further fields. A record of the kind damaged has no time.
      required: [time, seq, kind, hash]
      properties: {time: *maybe, seq: *number, kind: *text, hash: *text, verdict: {type: string, enum: [allow, deny]}, host: *text, port: *number}
    FeedRecord:
      type: object
      description: A record of a sandbox's audit log, or of the admin log, whose kind is admin. Each kind has further fields.
      required: [kind, tenant, cursor]
      properties: {time: *maybe, seq: *number, kind: *text, hash: *text, sandbox: *text, name: *maybe, tenant: *text, action: *text, by: *text, cursor: *text}
    StandingAnswer:
      type: object
      description: An answer that covers later requests too. One given under release 0.1.0 has only the required fields.
      required: [id, approved]
      properties: {id: *text, approved: *flag, request: *text, rule: *text, by: *text, time: *text}
    Webhook:
      type: object
      required: [name, url, events, format, created]
      properties:
        name: *text
        url: {type: string, description: Only its origin}
        events: &subscribed {type: array, items: {type: string, enum: [approval, refusal, lifecycle, admin]}}
        format: &format {type: string, enum: [json, slack]}
        created: *text
        delivered: *maybe
        error: *maybe
        dropped: *number
        secret: {type: string, description: The signing secret. It is shown only when the webhook is added.}
    Approval:
      type: object
      required: [id, sandbox, time, expires, host, port, rule]
      properties:
        id: *text
        sandbox: *text
        name: *maybe
        time: *text
        expires: *text
        host: *text
        port: *number
        rule: *text
        method: *text
        path: *text
        query: *text
        headers: {type: array, items: *texts}
        secrets: *texts
        refs: *texts
        deletes: *texts
        operation: {type: string, description: "For SSH or a database, a digest of the user and of what is asked for, which the body shows"}
        overrides: {type: array, items: *text, description: Other methods and paths that a server might act on}
        body_size: {type: [integer, "null"], description: Null for a stream of unknown size}
        body: *text
        body_base64: {type: string, contentEncoding: base64}
    NewSecret:
      type: object
      additionalProperties: false
      description: Give exactly one of value, oauth and source
      properties:
        to: *texts
        for: {type: string, enum: [github, anthropic, openai]}
        keep: {type: array, items: *text, maxItems: 16, description: Credential headers and query parameters set by the guest that may be sent together with this secret}
        ttl: *duration
        value: *text
        known_hosts: {type: string, description: "For an SSH key, lines in OpenSSH's format with the host keys to pin"}
        tls: {type: string, enum: [verified, optional], description: "For PostgreSQL, optional allows SCRAM without verified TLS"}
        oauth:
          type: object
          required: [url, client_id]
          properties:
            url: *text
            client_id: *text
            client_secret: *text
            refresh_token: *text
            scope: *text
            audience: *text
            resource: {type: array, items: *text, maxItems: 16}
            client_auth: {type: string, enum: [basic, body]}
        source:
          type: object
          description: Only the operator may set this. The id names a file in the home's sources folder.
          required: [id, kind]
          properties: {id: *text, kind: {type: string, enum: [file, command]}, cache: *duration}
    Secret:
      type: object
      required: [name, to, from, updated, expires, last_used]
      properties:
        name: *text
        to: *texts
        for: *text
        keep: *texts
        tls: {type: string, enum: [optional]}
        host_keys: {type: object, additionalProperties: *texts, description: "For an SSH key, the pinned fingerprints of each HOST:PORT"}
        from: {type: string, enum: [store, oauth, file, command, profile]}
        oauth: {type: object}
        e2b: {type: object, description: Metadata of a secret that was stored through E2B's API}
        updated: *text
        expires: *maybe
        last_used: *maybe
        warnings: *texts
    Key:
      type: object
      required: [id, tenant, name, role, created]
      properties:
        id: *text
        tenant: *text
        name: *text
        role: &role {type: string, enum: [agent, approver, admin]}
        created: *text
        expires: *text
        last_used: *text
        person: {type: string, description: "Who signed in, if the key is from a sign-in"}
        policy: *policy
        e2b_policy: *policy
        damaged: {type: boolean, description: "The stored key is damaged, so it is not accepted. Other fields may be missing"}
        key: {type: string, description: The key itself. It is shown only when it is created.}
    Node:
      type: object
      required: [name, state, address, sandboxes, renewed, vmm, isolation, version, memory, promised_memory, available_memory, free_disk]
      properties:
        name: *text
        state: {type: string, enum: [joining, ready, late, lost, draining, drained]}
        address: {type: string, description: Where the control servers reach it}
        sandboxes: *number
        renewed: {type: [string, "null"], description: When it last renewed its lease}
        vmm: *text
        isolation: *text
        version: *text
        memory: {type: integer, description: The bytes that it can promise to sandboxes}
        promised_memory: *number
        available_memory: *number
        free_disk: *number

  responses:
    error: &error
      description: A failure
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    sandbox: &sandbox
      description: The sandbox
      content: {application/json: {schema: &Sandbox {$ref: "#/components/schemas/Sandbox"}}}
    file: &file
      description: The file
      content: {application/json: {schema: &File {$ref: "#/components/schemas/FileInfo"}}}
    events: &events
      description: One event per line
      content:
        application/x-ndjson: {schema: {$ref: "#/components/schemas/CommandEvent"}}
        application/octet-stream: &raw {schema: {type: string, format: binary}}
    changed: &changed
      description: The policy is in force, and connections that it forbids have been closed
      content: {application/json: {schema: {type: object, required: [policy], properties: {policy: *policy, warnings: *texts}}}}
    done: &done {description: Done}
    upgraded: &upgraded {description: The connection has switched protocols}

paths:
  /healthz:
    get:
      operationId: checkHealth
      summary: Check that the server is up
      x-roles: anyone
      security: []
      responses: {"200": {description: The server is up, content: {application/json: {schema: {type: object}}}}, default: *error}
  /metrics:
    get:
      operationId: getMetrics
      summary: Get metrics for Prometheus
      x-roles: readers
      responses: {"200": {description: The metrics, content: {text/plain: {schema: *text}}}, default: *error}
  /v1:
    get:
      operationId: getStatus
      summary: Get the version, the VMM, and the caller's tenant and role
      x-roles: readers
      responses:
        "200":
          description: The status
          content:
            application/json:
              schema:
                type: object
                properties:
                  version: *text
                  fleet: {type: boolean, description: "True on a fleet's control server, and otherwise absent"}
                  vmm: *text
                  isolation: *text
                  background: *flag
                  tenant: *text
                  role: *text
        default: *error
  /v1/openapi.json:
    get:
      operationId: getOpenapi
      summary: Get this document
      x-roles: anyone
      security: []
      responses: {"200": {description: The document, content: {application/json: {schema: {type: object}}}}, default: *error}
  /v1/events:
    get:
      operationId: followEvents
      summary: Stream the state changes of sandboxes and of their approvals
      x-roles: readers
      parameters: [{name: after, in: query, description: Start after the item with this seq, schema: *number}]
      responses:
        "200":
          description: One event per line
          content:
            application/octet-stream: *raw
            application/x-ndjson:
              schema:
                type: object
                required: [seq]
                properties: {seq: *number, time: *text, sandbox: *text, name: *maybe, state: *state, reason: *text, approval: {type: object}, gap: *flag}
        default: *error
  /v1/shutdown:
    post: {operationId: shutDown, summary: Stop the server, x-roles: operator, responses: {"204": *done, default: *error}}
  /v1/recovery:
    get:
      operationId: listLostSandboxes
      summary: List the sandboxes whose database rows are missing or damaged
      x-roles: operator
      responses:
        "200":
          description: The ids of sandbox folders that have no row (unknown), and of rows that cannot be read (unreadable)
          content: {application/json: {schema: {type: object, required: [unknown, unreadable], properties: {unknown: *texts, unreadable: *texts}}}}
        default: *error
    post:
      operationId: recoverSandboxes
      summary: Rebuild missing and damaged rows from the sandboxes' folders
      x-roles: operator
      responses:
        "200":
          description: The recovered sandboxes
          content: {application/json: {schema: {type: object, required: [sandboxes], properties: {sandboxes: {type: array, items: *Sandbox}}}}}
        default: *error
  /v1/store/check:
    post:
      operationId: checkStore
      summary: Write, read and delete an object in the store
      x-roles: operator
      responses:
        "200":
          description: The store's folder or bucket
          content: {application/json: {schema: {type: object, required: [store], properties: {store: *text}}}}
        default: *error
  /v1/backups:
    get:
      operationId: listBackups
      summary: List the backups whose objects are kept in the store
      x-roles: operator
      responses:
        "200":
          description: The backups, oldest first. The size of each includes the objects that it shares with others.
          content:
            application/json:
              schema:
                type: object
                required: [backups]
                properties:
                  backups:
                    type: array
                    items: {type: object, required: [id], properties: {id: *text, created: *text, expires: *maybe, bytes: *number, damaged: *flag}}
        default: *error
    post:
      operationId: stageBackup
      summary: Stage a copy of the server's state, for `airlock backup` to archive
      x-roles: operator
      requestBody:
        content:
          application/json: {schema: {type: object, additionalProperties: false, properties: {ttl: {type: string, description: When to forget the backup. By default never.}}}}
      responses:
        "200":
          description: Events, of which the last is "staged". Its folder lasts until the backup is finished, or the client hangs up.
          content:
            application/octet-stream: *raw
            application/x-ndjson:
              schema:
                type: object
                required: [event]
                properties:
                  event: {type: string, enum: [transfer, staged, error]}
                  direction: *text
                  done_bytes: *number
                  total_bytes: *number
                  id: *text
                  folder: *text
                  needs_store: *flag
                  stored_templates: *texts
                  warnings: *texts
        default: *error
  /v1/backups/{backup}/finish:
    post:
      operationId: finishBackup
      summary: Report that a staged backup has been archived, so that its objects are kept
      x-roles: operator
      parameters: [&backup {name: backup, in: path, required: true, schema: *text}]
      responses: {"204": *done, default: *error}
  /v1/backups/{backup}:
    delete: {operationId: forgetBackup, summary: Forget a backup, x-roles: operator, parameters: [*backup], responses: {"204": *done, default: *error}}
  /v1/e2b:
    post:
      operationId: startE2b
      summary: Start listening for E2B's clients, and keep an automatically started server from exiting when idle
      x-roles: readers
      responses:
        "200":
          description: The API's URL and the ports' domain, as seen from the server's host
          content:
            application/json:
              schema: {type: object, required: [url, domain], properties: {url: *text, domain: *text}}
        default: *error
  /v1/space:
    get:
      operationId: measureSpace
      summary: Show disk usage
      x-roles: admins
      responses:
        "200":
          description: The usage of each item. A shared file is counted once.
          content:
            application/json:
              schema:
                type: object
                required: [items]
                properties:
                  free_bytes: *number
                  items:
                    type: array
                    items: {type: object, properties: {kind: *text, tenant: *maybe, sandbox: *maybe, name: *maybe, bytes: *number}}
        default: *error

  /v1/fleet/{ca}:
    get:
      operationId: getFleet
      summary: Get the fleet's CA and its control servers, for a node that is joining
      x-roles: anyone
      security: []
      parameters: [{name: ca, in: path, required: true, description: "The digest of the CA's key, which ends a join token", schema: *text}]
      responses:
        "200":
          description: The CA's certificate, and each control server as HOST:PORT
          content: {application/json: {schema: {type: object, required: [pem, controls], properties: {pem: *text, controls: *texts}}}}
        default: *error
  /v1/join-tokens:
    post:
      operationId: createJoinToken
      summary: Create a token with which any number of nodes can join the fleet
      x-roles: operator
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {ttl: *duration}}}}}
      responses:
        "201":
          description: The token, which by default lasts 24 hours
          content: {application/json: {schema: {type: object, required: [token, expires], properties: {token: *text, expires: *text}}}}
        default: *error
  /v1/nodes:
    get:
      operationId: listNodes
      summary: List the fleet's nodes
      x-roles: operator
      parameters: [*limit, *after]
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema: {type: object, properties: {nodes: {type: array, items: {$ref: "#/components/schemas/Node"}}, next: *maybe}}
        default: *error
  /v1/nodes/{name}:
    delete:
      operationId: removeNode
      summary: Remove a node that is empty or lost
      x-roles: operator
      parameters:
        - *name
        - {name: force, in: query, description: Shut it out even if it has sandboxes, schema: {type: boolean}}
      responses: {"204": *done, default: *error}
  /v1/nodes/{name}/drain:
    post:
      operationId: drainNode
      summary: Move every sandbox off a node, and place none there
      x-roles: operator
      parameters: [*name]
      responses:
        "200":
          description: One event for each sandbox that has left. The last event is drained or error.
          content:
            application/octet-stream: *raw
            application/x-ndjson:
              schema:
                type: object
                required: [event]
                properties: {event: {type: string, enum: [moved, suspended, drained, error]}, sandbox: *text, node: *text, reason: *text}
        default: *error
  /v1/nodes/{name}/undrain:
    post: {operationId: undrainNode, summary: Let a node take sandboxes again, x-roles: operator, parameters: [*name], responses: {"204": *done, default: *error}}

  /v1/templates:
    get:
      operationId: listTemplates
      summary: List the templates
      x-roles: readers
      parameters: [*limit, *after]
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema: {type: object, properties: {templates: {type: array, items: &Template {$ref: "#/components/schemas/Template"}}, next: *maybe}}
        default: *error
  /v1/templates/{name}:
    get:
      operationId: getTemplate
      summary: Show a template and its variables
      x-roles: admins
      parameters: [*name]
      responses: {"200": &template {description: The template, content: {application/json: {schema: *Template}}}, default: *error}
    put:
      operationId: putTemplate
      summary: Create a template from a sandbox or a checkpoint, or tag an existing template
      x-roles: admins
      parameters: [*name]
      requestBody:
        content: {application/json: {schema: {type: object, additionalProperties: false, properties: {sandbox: *text, checkpoint: *text, template: *text}}}}
      responses: {"200": *template, default: *error}
    delete: {operationId: removeTemplate, summary: Remove a template, x-roles: admins, parameters: [*name], responses: {"204": *done, default: *error}}
  /v1/templates/{name}/builds:
    post:
      operationId: buildTemplate
      summary: Build a template, and stream its progress
      x-roles: admins
      parameters: [*name]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Build"}}}}
      responses:
        "200":
          description: One event per line. The last one is built, missing or error.
          content:
            application/octet-stream: *raw
            application/x-ndjson:
              schema:
                type: object
                required: [event]
                properties:
                  event: {type: string, enum: [sandbox, step, output, done, note, transfer, boot, built, missing, error]}
                  direction: *text
                  done_bytes: *number
                  total_bytes: *number
                  sandbox: *text
                  text: *text
                  cached: *flag
                  number: {type: integer, description: "The step's place among all the build's steps, from 1"}
                  count: {type: integer, description: The number of those steps}
                  seconds: {type: number, description: How long the step took}
                  data: {type: string, contentEncoding: base64}
                  uploads: *texts
                  template: *Template
                  warnings: *texts
        default: *error
  /v1/build-cache/{key}:
    put:
      operationId: uploadToBuildCache
      summary: Upload an uncompressed tar stream to the build cache
      x-roles: admins
      parameters: [{name: key, in: path, required: true, schema: *text}]
      requestBody: &bytes {content: {application/octet-stream: *raw}}
      responses: {"204": *done, default: *error}
  /v1/build-cache:
    delete: {operationId: emptyBuildCache, summary: Empty the build cache, x-roles: admins, responses: {"204": *done, default: *error}}
  /v1/templates/{name}/snapshots:
    post:
      operationId: snapshotTemplate
      summary: Boot a template and snapshot it, so that its first sandbox starts quickly
      x-roles: operator
      parameters: [*name]
      requestBody:
        content: {application/json: {schema: {type: object, additionalProperties: false, properties: {cpus: *number, memory: *size, disk: *size}}}}
      responses:
        "200":
          description: The snapshot
          content: {application/json: {schema: {type: object, properties: {snapshot: *text, built: *flag}}}}
        default: *error

  /v1/volumes:
    post:
      operationId: createVolume
      summary: Create a volume
      x-roles: admins
      requestBody: {required: true, content: {application/json: {schema: {type: object, required: [name], additionalProperties: false, properties: {name: *text, size: *size}}}}}
      responses:
        "201": &volume {description: The volume, content: {application/json: {schema: &Volume {$ref: "#/components/schemas/Volume"}}}}
        default: *error
    get:
      operationId: listVolumes
      summary: List the volumes. An agent sees those that its key's policy names.
      x-roles: readers
      parameters: [*limit, *after]
      responses:
        "200":
          description: A page
          content: {application/json: {schema: {type: object, properties: {volumes: {type: array, items: *Volume}, next: *maybe}}}}
        default: *error
  /v1/volumes/{name}:
    get: {operationId: getVolume, summary: Describe a volume, x-roles: readers, parameters: [*name], responses: {"200": *volume, default: *error}}
    delete: {operationId: removeVolume, summary: Remove a volume that no sandbox has, x-roles: admins, parameters: [*name], responses: {"204": *done, default: *error}}

  /v1/sandboxes:
    post:
      operationId: createSandbox
      summary: Create a sandbox, and wait until it is ready
      x-roles: users
      parameters: [{name: Idempotency-Key, in: header, schema: {type: string, maxLength: 255}}, {name: follow, in: query, schema: *flag}]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/NewSandbox"}}}}
      responses:
        "200": {description: "With follow: the sandbox at once, and again when it is ready", content: {application/octet-stream: *raw, application/x-ndjson: {schema: *Sandbox}}}
        "201": *sandbox
        default: *error
    get:
      operationId: listSandboxes
      summary: List the sandboxes, oldest first
      x-roles: readers
      parameters:
        - *limit
        - *after
        - {name: label, in: query, description: KEY or KEY=VALUE, schema: *texts}
        - {name: usage, in: query, schema: *flag}
        - {name: table, in: query, description: "Return every sandbox in one tab-separated table, with the columns of `airlock ls`", schema: *flag}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema: {type: object, required: [sandboxes, next], properties: {sandboxes: {type: array, items: *Sandbox}, next: *maybe}}
            text/tab-separated-values: {schema: *text}
        default: *error
  /v1/sandboxes/{id}:
    get: {operationId: getSandbox, summary: Show a sandbox and its usage, x-roles: readers, parameters: [*id], responses: {"200": *sandbox, default: *error}}
    delete: {operationId: removeSandbox, summary: Remove a sandbox, x-roles: users, parameters: [*id], responses: {"204": *done, default: *error}}
  /v1/sandboxes/{id}/extend:
    post:
      operationId: extendSandbox
      summary: Extend a sandbox's time to live
      x-roles: users
      parameters: [*id]
      requestBody: {required: true, content: {application/json: {schema: {type: object, required: [by], additionalProperties: false, properties: {by: *duration}}}}}
      responses: {"200": *sandbox, default: *error}
  /v1/sandboxes/{id}/lease:
    post: {operationId: leaseSandbox, summary: Keep a sandbox that was created with leased alive until this connection closes, x-roles: users, parameters: [*id], responses: {"204": *done, default: *error}}
  /v1/sandboxes/{id}/pause:
    post: {operationId: pauseSandbox, summary: Pause a sandbox and keep it in memory, x-roles: users, parameters: [*id], responses: {"200": *sandbox, default: *error}}
  /v1/sandboxes/{id}/suspend:
    post: {operationId: suspendSandbox, summary: Save a sandbox to disk and free its memory, x-roles: users, parameters: [*id], responses: {"200": *sandbox, default: *error}}
  /v1/sandboxes/{id}/resume:
    post:
      operationId: resumeSandbox
      summary: Resume a sandbox, or boot it from its disk
      x-roles: users
      parameters: [*id]
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {boot: *flag}}}}}
      responses: {"200": *sandbox, default: *error}
  /v1/sandboxes/{id}/move:
    post:
      operationId: moveSandbox
      summary: Move a sandbox to another node of the fleet, by default the best one
      x-roles: operator
      parameters: [*id]
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {node: *text}}}}}
      responses: {"200": *sandbox, default: *error}
  /v1/sandboxes/{id}/checkpoints:
    post:
      operationId: takeCheckpoint
      summary: Take a checkpoint
      x-roles: users
      parameters: [*id]
      responses:
        "201": {description: The checkpoint, content: {application/json: {schema: &Checkpoint {$ref: "#/components/schemas/Checkpoint"}}}}
        default: *error
    get:
      operationId: listCheckpoints
      summary: List a sandbox's checkpoints, oldest first
      x-roles: readers
      parameters: [*id, *limit, *after]
      responses:
        "200":
          description: A page
          content: {application/json: {schema: {type: object, properties: {checkpoints: {type: array, items: *Checkpoint}, next: *maybe}}}}
        default: *error
  /v1/sandboxes/{id}/checkpoints/{checkpoint}:
    delete:
      operationId: removeCheckpoint
      summary: Remove a checkpoint
      x-roles: users
      parameters: [*id, {name: checkpoint, in: path, required: true, schema: *text}]
      responses: {"204": *done, default: *error}
  /v1/sandboxes/{id}/rollback:
    post:
      operationId: rollBackSandbox
      summary: Roll back to a checkpoint, by default the latest
      x-roles: users
      parameters: [*id]
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {checkpoint: *text, boot: *flag}}}}}
      responses: {"200": *sandbox, default: *error}
  /v1/sandboxes/{id}/fork:
    post:
      operationId: forkSandbox
      summary: Fork a sandbox from its current state or from a checkpoint
      x-roles: users
      parameters: [*id]
      requestBody: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {count: *number, checkpoint: *text}}}}}
      responses:
        "201":
          description: The children, all running
          content: {application/json: {schema: {type: object, required: [sandboxes], properties: {sandboxes: {type: array, items: *Sandbox}}}}}
        default: *error
  /v1/audit:
    get:
      operationId: readFeed
      summary: Read the audit records of every sandbox that the caller sees
      x-roles: readers
      parameters: &feed
        - {name: follow, in: query, schema: *flag}
        - {name: after, in: query, description: Start after the record with this cursor, schema: *text}
        - {name: since, in: query, description: A duration or a time in UTC, schema: *text}
        - {name: kind, in: query, schema: *texts}
        - {name: verdict, in: query, schema: *texts}
        - {name: host, in: query, description: A host name or a wildcard, schema: *text}
      responses: &fed
        "200":
          description: One record per line
          content: {application/octet-stream: *raw, application/x-ndjson: {schema: {$ref: "#/components/schemas/FeedRecord"}}}
        default: *error
  /v1/audit/admin:
    get: {operationId: readAdminLog, summary: Read the admin log, x-roles: admins, parameters: *feed, responses: *fed}
  /v1/audit/admin/verify:
    get:
      operationId: verifyAdminLog
      summary: Verify the admin log against its hash chain
      x-roles: admins
      responses: &verified
        "200":
          description: The result
          content:
            application/json:
              schema: {type: object, required: [intact], properties: {intact: *flag, records: *number, hash: *text, problem: *text}}
        default: *error
  /v1/sandboxes/{id}/audit:
    get:
      operationId: readAudit
      summary: Read a sandbox's audit log
      x-roles: readers
      parameters:
        - *id
        - {name: follow, in: query, schema: *flag}
        - {name: after, in: query, description: Start after the item with this seq, schema: *number}
        - {name: last, in: query, description: Begin this many matching records before the end, schema: {type: integer, maximum: 10000}}
        - {name: since, in: query, description: A duration or a time in UTC, schema: *text}
        - {name: kind, in: query, schema: *texts}
        - {name: verdict, in: query, schema: *texts}
        - {name: host, in: query, description: A host name or a wildcard, schema: *text}
      responses:
        "200":
          description: One record per line. In a fleet, the kinds include gap, late and recovery, which follow the loss of a node.
          content: {application/octet-stream: *raw, application/x-ndjson: {schema: {$ref: "#/components/schemas/AuditRecord"}}}
        default: *error
  /v1/sandboxes/{id}/audit/verify:
    get:
      operationId: verifyAudit
      summary: Verify a sandbox's audit log against its hash chain
      x-roles: readers
      parameters: [*id]
      responses: *verified
  /v1/sandboxes/{id}/policy:
    get:
      operationId: getPolicy
      summary: Show a sandbox's policy
      x-roles: readers
      parameters: [*id]
      responses: {"200": {description: The policy, content: {application/json: {schema: *policy}}}, default: *error}
    put:
      operationId: setPolicy
      summary: Replace a sandbox's policy
      x-roles: users
      parameters: [*id, {name: keep_key_limits, in: query, description: Otherwise an admin's policy also replaces that of the sandbox's key, schema: *flag}]
      requestBody: {content: {application/json: {schema: *policy}}}
      responses: {"200": *changed, default: *error}
  /v1/sandboxes/{id}/policy/allow:
    post:
      operationId: allowRule
      summary: Add an allow rule to a sandbox's policy
      x-roles: users
      parameters: [*id]
      requestBody: {required: true, content: {application/json: {schema: {type: object, required: [rule], additionalProperties: false, properties: {rule: *rule}}}}}
      responses: {"200": *changed, default: *error}

  /v1/approvals:
    get:
      operationId: listApprovals
      summary: List the requests that are waiting for approval, oldest first
      x-roles: readers
      parameters: [*limit, *after]
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema: {type: object, properties: {approvals: {type: array, items: {$ref: "#/components/schemas/Approval"}}, next: *maybe}}
        default: *error
  /v1/approvals/{request}/approve:
    post:
      operationId: approveRequest
      summary: Approve a waiting request
      description: The key that created or forked the sandbox may not approve, nor may any key that it created
      x-roles: approvers
      parameters: [&request {name: request, in: path, required: true, schema: *text}]
      requestBody: &scope {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {scope: {enum: [once, task]}}}}}}
      responses: {"204": *done, default: *error}
  /v1/approvals/{request}/refuse:
    post: {operationId: refuseRequest, summary: Refuse a waiting request, x-roles: approvers, parameters: [*request], requestBody: *scope, responses: {"204": *done, default: *error}}
  /v1/sandboxes/{id}/policy/approvals/{request}:
    delete: {operationId: withdrawAnswer, summary: End a standing answer, x-roles: approvers, parameters: [*id, *request], responses: {"204": *done, default: *error}}

  /v1/sandboxes/{id}/exec:
    post:
      operationId: runCommand
      summary: Run a command, and stream its events
      x-roles: users
      parameters: [*id]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Command"}}}}
      responses: {"200": *events, default: *error}
  /v1/sandboxes/{id}/mcp:
    post:
      operationId: sendMcpMessage
      summary: Send a Model Context Protocol message, over Streamable HTTP
      x-roles: users
      parameters: [*id]
      requestBody: {required: true, content: {application/json: &mcp {schema: {$ref: "#/components/schemas/McpMessage"}}}}
      responses:
        "200": {description: The JSON-RPC response, content: {application/json: *mcp, text/event-stream: {schema: *text}}}
        "202": {description: The message needs no response}
        default: {description: An error of JSON-RPC or of this API, content: {application/json: {schema: {type: object, required: [error]}}}}
  /v1/sandboxes/{id}/terminal:
    get: {operationId: openTerminal, summary: Open a terminal over a WebSocket, x-roles: users, parameters: [*id], responses: {"101": *upgraded, default: *error}}
  /v1/sandboxes/{id}/processes:
    get:
      operationId: listProcesses
      summary: List a sandbox's running and recent commands
      x-roles: readers
      parameters: [*id]
      responses:
        "200":
          description: The commands
          content:
            application/json:
              schema: {type: object, properties: {processes: {type: array, items: {$ref: "#/components/schemas/Process"}}}}
        default: *error
  /v1/sandboxes/{id}/processes/{pid}/output:
    get:
      operationId: readOutput
      summary: Stream a command's events from an offset
      x-roles: users
      parameters: [*id, *pid, *offset, {name: follow, in: query, schema: *flag}, {name: own, in: query, schema: *flag}]
      responses: {"200": *events, default: *error}
  /v1/sandboxes/{id}/processes/{pid}/stdin:
    post:
      operationId: writeStdin
      summary: Write to a command's stdin
      x-roles: users
      parameters: [*id, *pid, *offset, {name: close, in: query, schema: *flag}]
      requestBody: *bytes
      responses:
        "200":
          description: The number of bytes written to stdin so far
          content: {application/json: {schema: {type: object, properties: {offset: *number}}}}
        default: *error
  /v1/sandboxes/{id}/processes/{pid}/signal:
    post:
      operationId: sendSignal
      summary: Send a command a signal
      x-roles: users
      parameters: [*id, *pid]
      requestBody: {required: true, content: {application/json: {schema: {type: object, required: [signal], additionalProperties: false, properties: {signal: *number}}}}}
      responses: {"204": *done, default: *error}
  /v1/sandboxes/{id}/processes/{pid}/resize:
    post:
      operationId: resizeTerminal
      summary: Change the size of a command's terminal
      x-roles: users
      parameters: [*id, *pid]
      requestBody: {content: {application/json: {schema: {type: object, properties: {rows: *number, columns: *number}}}}}
      responses: {"204": *done, default: *error}

  /v1/sandboxes/{id}/files:
    get:
      operationId: readFile
      summary: Read a file
      x-roles: users
      parameters: [*id, *path, *user]
      responses: {"200": {description: The file's contents, content: {application/octet-stream: *raw}}, default: *error}
    put:
      operationId: writeFile
      summary: Create or replace a file atomically
      x-roles: users
      parameters: [*id, *path, *user, {name: mode, in: query, description: In octal, schema: *text}]
      requestBody: *bytes
      responses: {"200": *file, default: *error}
    delete:
      operationId: removeFile
      summary: Remove a file or a folder
      x-roles: users
      parameters: [*id, *path, *user, *recursive]
      responses: {"204": *done, default: *error}
  /v1/sandboxes/{id}/files/stat:
    get: {operationId: statFile, summary: Describe a file, x-roles: users, parameters: [*id, *path, *user], responses: {"200": *file, default: *error}}
  /v1/sandboxes/{id}/files/list:
    get:
      operationId: listFiles
      summary: List a folder
      x-roles: users
      parameters: [*id, *path, *user]
      responses: {"200": {description: One file per line, content: {application/octet-stream: *raw, application/x-ndjson: {schema: *File}}}, default: *error}
  /v1/sandboxes/{id}/files/watch:
    get:
      operationId: watchFiles
      summary: Follow changes to a file or a folder
      x-roles: users
      parameters: [*id, *path, *user, *recursive]
      responses:
        "200":
          description: One change per line
          content:
            application/octet-stream: *raw
            application/x-ndjson:
              schema:
                type: object
                properties: {event: {enum: [ready, create, write, remove, attributes, overflow, error]}, path: *text}
        default: *error
  /v1/sandboxes/{id}/files/move:
    post:
      operationId: moveFile
      summary: Move a file or a folder
      x-roles: users
      parameters: [*id, *path, *user, {name: to, in: query, required: true, schema: *text}]
      responses: {"200": *file, default: *error}
  /v1/sandboxes/{id}/files/mkdir:
    post: {operationId: makeFolder, summary: Make a folder, x-roles: users, parameters: [*id, *path, *user], responses: {"200": *file, default: *error}}
  /v1/sandboxes/{id}/archive:
    get:
      operationId: readArchive
      summary: Read a file or a folder as a tar stream
      x-roles: users
      parameters: [*id, *path, *user]
      responses: {"200": {description: The stream, content: {application/octet-stream: *raw, application/x-tar: *raw}}, default: *error}
    put:
      operationId: writeArchive
      summary: Unpack a tar stream into a folder
      x-roles: users
      parameters:
        - *id
        - *path
        - *user
        - {name: name, in: query, description: Treat the stream as one file or folder of this name and place it as cp would, schema: *text}
        - {name: merge, in: query, description: If name is given and is a folder then unpack its contents directly into path, schema: *flag}
      requestBody: *bytes
      responses: {"204": *done, default: *error}

  /v1/sandboxes/{id}/workspace:
    put:
      operationId: writeWorkspace
      summary: Replace the workspace's files, with the tar stream that `airlock create --workspace` makes
      x-roles: users
      parameters: [*id]
      requestBody: *bytes
      responses: {"204": *done, default: *error}
  /v1/sandboxes/{id}/workspace/diff:
    get:
      operationId: getWorkspaceDiff
      summary: Get what the task has changed in its workspace; 501 if the sandbox has no git
      x-roles: users
      parameters: [*id, {name: stat, in: query, description: Leave the patch empty, schema: *flag}]
      responses:
        "200":
          description: The sandbox's own account. In paths and the patch, control characters are escaped.
          content:
            application/json:
              schema:
                type: object
                required: [base, result, files, patch, truncated]
                properties:
                  base: *text
                  result: {type: string, description: The git tree of the files as they are now}
                  patch: *text
                  truncated: *flag
                  files:
                    type: array
                    items:
                      type: object
                      required: [path, old_path, status, old_mode, mode, binary, additions, deletions, caution]
                      properties:
                        path: *text
                        old_path: *maybe
                        status: {type: string, enum: [added, modified, deleted, renamed]}
                        old_mode: *maybe
                        mode: *maybe
                        binary: *flag
                        additions: *number
                        deletions: *number
                        caution: {type: [string, "null"], description: "autorun, ci or scripts, for a file that deserves a closer look"}
        default: *error
  /v1/sandboxes/{id}/workspace/changes:
    get:
      operationId: readWorkspaceChanges
      summary: Get the git objects that `airlock diff` and `airlock apply` read; 501 if the sandbox has no git
      x-roles: users
      parameters: [*id, {name: commits, in: query, description: Add the task's commits, schema: *flag}]
      responses:
        "200":
          description: A line with the id of the files' tree and perhaps that of the last commit, and then a git pack
          content: {application/octet-stream: *raw}
        default: *error

  /v1/sandboxes/{id}/browser:
    get:
      operationId: getBrowser
      summary: Get the URL at which Playwright or Puppeteer can drive the sandbox's browser
      x-roles: users
      parameters: [*id]
      responses:
        "200":
          description: The URL holds a token, which lasts as long as the sandbox and the caller's key
          content: {application/json: {schema: {type: object, required: [cdp_url], properties: {cdp_url: *text}}}}
        default: *error
  /v1/sandboxes/{id}/browser/screenshot:
    get:
      operationId: takeScreenshot
      summary: Take a screenshot of the browser's current tab
      x-roles: users
      parameters: [*id, {name: full_page, in: query, schema: *flag}]
      responses: {"200": {description: The screenshot, content: {application/octet-stream: *raw, image/png: *raw}}, default: *error}
  /v1/sandboxes/{id}/browser/dialog:
    post:
      operationId: answerDialog
      summary: Read or answer a tab's alert, confirm or prompt
      description: CDP shows a dialog only to clients that were attached when it opened. Without `accept`, it stays open.
      x-roles: users
      parameters: [*id]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [target]
              additionalProperties: false
              properties: {target: {type: string, description: The tab's CDP target id}, accept: *flag, text: *text}
      responses:
        "200":
          description: The dialog, if one is open
          content:
            application/json:
              schema: {type: object, required: [open], properties: {open: *flag, type: *text, message: *text, default: *text}}
        default: *error
  /v1/sandboxes/{id}/browser/cdp:
    get:
      operationId: openCdp
      summary: Open a Chrome DevTools Protocol WebSocket to the browser
      x-roles: users
      parameters: [*id]
      responses: {"101": *upgraded, default: *error}
  /v1/cdp/{sandbox}:
    get:
      operationId: openCdpByToken
      summary: Open that WebSocket with a token instead of an API key. This is the route in cdp_url.
      x-roles: anyone
      security: []
      parameters:
        - {name: sandbox, in: path, required: true, description: The sandbox's id, schema: *text}
        - {name: airlock_token, in: query, required: true, schema: *text}
      responses: {"101": *upgraded, default: *error}

  /v1/sandboxes/{id}/ports/{port}:
    get:
      operationId: getPort
      summary: Get the URL and the token for a port in the sandbox
      x-roles: users
      parameters: [*id, *port]
      responses:
        "200":
          description: The link is the URL with the token in it
          content:
            application/json:
              schema: {type: object, required: [url, link, token], properties: {url: *text, link: *text, token: *text}}
        default: *error
  /v1/sandboxes/{id}/ports/{port}/tunnel:
    get:
      operationId: openTunnel
      summary: 'Open a raw TCP tunnel to a port in the sandbox, with "Upgrade: tcp"'
      x-roles: users
      parameters: [*id, *port]
      responses: {"101": *upgraded, default: *error}

  /v1/sandboxes/{id}/ssh:
    post:
      operationId: logInForSsh
      summary: Wake the sandbox, record an SSH login, and find the user's shell
      x-roles: users
      parameters: [*id]
      requestBody: {content: {application/json: {schema: {type: object, properties: {user: *text}}}}}
      responses:
        "200":
          description: The login. `shell` is null if the image has none.
          content: {application/json: {schema: {type: object, properties: {id: *text, user: *text, shell: *maybe}}}}
        default: *error
  /v1/sandboxes/{id}/ssh/{stream}:
    get:
      operationId: openSshStream
      summary: 'Record and open a stream for `airlock ssh-proxy`, with "Upgrade: tcp"'
      x-roles: users
      parameters:
        - *id
        - {name: stream, in: path, required: true, schema: {type: string, enum: [sftp, connect, listen, accept]}}
        - *user
        - {name: port, in: query, schema: *number}
        - {name: listener, in: query, schema: *number}
      responses: {"101": *upgraded, default: *error}

  /v1/secrets:
    get:
      operationId: listSecrets
      summary: List the secrets, without their values
      x-roles: readers
      parameters: [*limit, *after]
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema: {type: object, properties: {secrets: {type: array, items: &Secret {$ref: "#/components/schemas/Secret"}}, next: *maybe}}
        default: *error
  /v1/secrets/{name}:
    put:
      operationId: setSecret
      summary: Store a secret
      x-roles: admins
      parameters: [*name]
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/NewSecret"}}}}
      responses: {"200": {description: The secret without its value, content: {application/json: {schema: *Secret}}}, default: *error}
    delete: {operationId: removeSecret, summary: Remove a secret, x-roles: admins, parameters: [*name], responses: {"204": *done, default: *error}}

  /v1/sandboxes/{id}/profile:
    post:
      operationId: saveProfile
      summary: Save a sandbox's cookies as a profile, which is listed, granted and removed like a secret
      x-roles: admins
      parameters: [*id]
      requestBody: {required: true, content: {application/json: {schema: {type: object, required: [name], additionalProperties: false, properties: {name: *text, ttl: *duration}}}}}
      responses: {"200": {description: The profile without its cookies, content: {application/json: {schema: *Secret}}}, default: *error}

  /v1/master-key/rotate:
    post: {operationId: rotateMasterKey, summary: Replace the master key, x-roles: operator, responses: {"204": *done, default: *error}}

  /v1/keys:
    get:
      operationId: listKeys
      summary: List the API keys
      x-roles: admins
      parameters: [*limit, *after]
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema: {type: object, properties: {keys: {type: array, items: &Key {$ref: "#/components/schemas/Key"}}, next: *maybe}}
        default: *error
    post:
      operationId: createKey
      summary: Create an API key
      x-roles: admins
      requestBody:
        required: true
        content:
          application/json: {schema: {type: object, required: [name], additionalProperties: false, properties: {name: *text, role: *role, ttl: *duration, policy: *policy, e2b_policy: *policy}}}
      responses: {"201": {description: The key, content: {application/json: {schema: *Key}}}, default: *error}
  /v1/keys/{name}:
    delete: {operationId: removeKey, summary: Remove an API key, x-roles: admins, parameters: [*name], responses: {"204": *done, default: *error}}

  /v1/webhooks:
    get:
      operationId: listWebhooks
      summary: List the webhooks
      x-roles: admins
      parameters: [*limit, *after]
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema: {type: object, properties: {webhooks: {type: array, items: &Webhook {$ref: "#/components/schemas/Webhook"}}, next: *maybe}}
        default: *error
    post:
      operationId: addWebhook
      summary: Add a webhook
      x-roles: admins
      requestBody:
        required: true
        content:
          application/json: {schema: {type: object, required: [name, url], additionalProperties: false, properties: {name: *text, url: *text, events: *subscribed, format: *format}}}
      responses: {"201": {description: The webhook, content: {application/json: {schema: *Webhook}}}, default: *error}
  /v1/webhooks/{name}:
    delete: {operationId: removeWebhook, summary: Remove a webhook, x-roles: admins, parameters: [*name], responses: {"204": *done, default: *error}}
  /v1/webhooks/{name}/test:
    post: {operationId: testWebhook, summary: Send a webhook a test message, x-roles: admins, parameters: [*name], responses: {"204": *done, default: *error}}

  /v1/sso:
    get:
      operationId: getSso
      summary: Say where people sign in
      x-roles: anyone
      security: []
      responses:
        "200":
          description: >-
            What a client needs to begin OpenID Connect's authorization code flow, with PKCE. Check that `url` is the server that you
            dialled. The provider's nonce is the SHA-256, in hex, of `url`, a space, and the nonce that you give signIn.
          content:
            application/json:
              schema: {type: object, required: [url, authorization_endpoint, client_id, scope], properties: {url: *text, authorization_endpoint: *text, client_id: *text, scope: *text}}
        default: *error
  /v1/sso/sessions:
    post:
      operationId: signIn
      summary: Exchange the provider's code for a key, or for a console session
      x-roles: anyone
      security: []
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [code, code_verifier, redirect_uri, nonce]
              additionalProperties: false
              properties: {code: *text, code_verifier: *text, redirect_uri: *text, nonce: *text, tenant: *text, console: *flag}
      responses:
        "201":
          description: A key, or for the console a token
          content:
            application/json:
              schema: {type: object, required: [person, tenant, role, expires], properties: {person: *text, tenant: *text, role: *role, expires: *text, key: *text, token: *text}}
        default: *error
  /v1/sso/session:
    delete: {operationId: signOut, summary: Remove the key that a sign-in gave the caller, x-roles: readers, responses: {"204": *done, default: *error}}

  /v1/console/links:
    post:
      operationId: createConsoleLink
      summary: Create a link that signs the caller in to the console
      x-roles: readers
      requestBody:
        content:
          application/json: {schema: {type: object, additionalProperties: false, properties: {url: {type: string, description: The server's URL as the browser will see it}}}}
      responses:
        "201":
          description: The link. Its fragment is a token that works once.
          content: {application/json: {schema: {type: object, required: [link, expires], properties: {link: *text, expires: *text}}}}
        default: *error
  /v1/console/sessions:
    post:
      operationId: startConsoleSession
      summary: Exchange a link's token, sent as the bearer token, for a session token
      x-roles: readers
      responses: &pass
        "201":
          description: The token
          content: {application/json: {schema: {type: object, required: [token, expires], properties: {token: *text, expires: *text}}}}
        default: *error
  /v1/console/session:
    delete: {operationId: endConsoleSession, summary: Sign out, x-roles: readers, responses: {"204": *done, default: *error}}
  /v1/console/tickets:
    post: {operationId: createConsoleTicket, summary: "Get a single-use token for a WebSocket, to be sent as console_ticket in its query", x-roles: readers, responses: *pass}
