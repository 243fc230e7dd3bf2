# The server serves this as /v1/openapi.json. A test holds its routes and x-roles against the router's table.
openapi: "3.1.0"
info:
  title: Airlock
  version: "1"
  description: Sandboxes for AI agents. Over TCP, every route with x-roles other than anyone needs an API key.
  license: {name: Apache-2.0, identifier: Apache-2.0}
security: [{key: []}]

components:
  securitySchemes:
    key: {type: http, scheme: bearer}

  parameters:
    id: &id {name: id, in: path, required: true, description: An id or a name, schema: &text {type: string}}
    name: &name {name: name, in: path, required: true, schema: *text}
    pid: &pid {name: pid, in: path, required: true, schema: &number {type: integer}}
    port: &port {name: port, in: path, required: true, schema: *number}
    limit: &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
    after: &after {name: after, in: query, description: The last page's next, schema: *text}
    offset: &offset {name: offset, in: query, schema: *number}
    path: &path {name: path, in: query, required: true, schema: *text}
    user: &user {name: user, in: query, schema: *text}
    recursive: &recursive {name: recursive, in: query, schema: &flag {type: boolean}}

  schemas:
    Error:
      type: object
      required: [error]
      properties:
        error:
          type: object
          required: [code, message, retryable]
          properties: {code: *text, message: *text, retryable: *flag}
    Rule: &rule
      oneOf:
        - *text
        - type: object
          required: [host]
          additionalProperties: false
          properties:
            host: *text
            port: {type: [integer, string]}
            methods: &texts {type: array, items: *text}
            paths: *texts
            git: {type: object, additionalProperties: false, properties: {repos: *texts, push: *texts}}
            inspect: *flag
    Policy: &policy
      type: object
      additionalProperties: false
      properties:
        allow: &rules {type: array, items: {$ref: "#/components/schemas/Rule"}}
        ask: *rules
        deny: *rules
        secrets: *texts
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
        ttl: &duration {type: [number, string], description: 'Seconds, or text such as "5m"'}
        env: &pairs {type: object, additionalProperties: *text}
        labels: *pairs
        policy: *policy
        leased: *flag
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
        template_digest: *text
        workdir: *text
        browser: {type: boolean, description: Whether it has one}
        parent: *text
        idle: &seconds {type: number, description: Seconds; 0 for never}
        idle_pause: *seconds
        idle_remove: *seconds
        checkpoint_every: *seconds
        checkpoint_keep: *number
        user: *text
        labels: *pairs
        policy: *policy
        warnings: *texts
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
        start: *texts
        ready: *texts
        cpus: *number
        memory: *number
        disk: *number
    BuildStep:
      type: object
      required: [kind, text]
      properties:
        kind: {type: string, enum: [layers, copy, run]}
        text: {type: string, description: For people}
        uploads: {type: array, items: *text, description: "Keys in the build cache: an image's layers, or the one tar stream of a copy"}
        to: {type: string, description: An absolute path. With a slash at its end it is a folder and is made.}
        from: {type: integer, description: An earlier stage to take the sources from}
        sources: *texts
        within: {type: string, description: "The one file or folder to take from the upload, which may be gzipped"}
        owner: *text
        mode: *number
        argv: *texts
        env: *pairs
        user: *text
        cwd: *text
    Build:
      type: object
      required: [stages]
      additionalProperties: false
      properties:
        stages:
          type: array
          description: The last is the template. Each begins as a template, as an earlier stage, or empty.
          items:
            type: object
            required: [steps]
            properties:
              template: *text
              parent: *number
              steps: {type: array, items: {$ref: "#/components/schemas/BuildStep"}}
              no_cache_from: {type: integer, description: The first step to take even if it is cached}
        policy: *policy
        no_cache: *flag
        timeout: *duration
        user: *text
        workdir: *text
        env: *pairs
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
    Process:
      type: object
      required: [pid, state, user, started, argv]
      properties: {pid: *number, state: {enum: [running, exited]}, user: *text, started: *text, argv: *texts, status: *number}
    File:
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
        overrides: {type: array, items: *text, description: Other methods and paths that a server might act on}
        body_size: {type: [integer, "null"], description: Null for a stream of unknown size}
        body: *text
        body_base64: {type: string, contentEncoding: base64}
    NewSecret:
      type: object
      additionalProperties: false
      description: It has one of value, oauth and source
      properties:
        to: *texts
        for: {type: string, enum: [github, anthropic, openai]}
        keep: {type: array, items: *text, maxItems: 16, description: The guest's own credential headers and query parameters that may go along with it}
        ttl: *duration
        value: *text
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
          description: For the operator. The id names a file in the home's sources folder.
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
        from: {type: string, enum: [store, oauth, file, command, profile]}
        oauth: {type: object}
        e2b: {type: object, description: Of one that was stored through E2B's API}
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
        policy: *policy
        e2b_policy: *policy
        damaged: {type: boolean, description: "Its record cannot be read whole, so it is refused. Other fields may be missing"}
        key: {type: string, description: Only in the answer that creates it}

  responses:
    error: &error
      description: A failure
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    sandbox: &sandbox
      description: The sandbox
      content: {application/json: {schema: &Sandbox {$ref: "#/components/schemas/Sandbox"}}}
    file: &file
      description: The file
      content: {application/json: {schema: &File {$ref: "#/components/schemas/File"}}}
    events: &events
      description: One event to a line
      content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/CommandEvent"}}}
    changed: &changed
      description: It is in force, and what it forbids has been cut
      content: {application/json: {schema: {type: object, required: [policy], properties: {policy: *policy, warnings: *texts}}}}
    done: &done {description: Done}
    upgraded: &upgraded {description: The connection has switched protocols}

paths:
  /healthz:
    get:
      summary: Whether the server answers
      x-roles: anyone
      security: []
      responses: {"200": {description: It does, content: {application/json: {schema: {type: object}}}}}
  /metrics:
    get:
      summary: Figures for Prometheus
      x-roles: readers
      responses: {"200": {description: The figures, content: {text/plain: {schema: *text}}}, default: *error}
  /v1:
    get:
      summary: The version, the VMM, and who the caller is
      x-roles: readers
      responses:
        "200":
          description: The status
          content:
            application/json:
              schema:
                type: object
                properties: {version: *text, vmm: *text, isolation: *text, background: *flag, tenant: *text, role: *text}
        default: *error
  /v1/openapi.json:
    get:
      summary: This document
      x-roles: anyone
      security: []
      responses: {"200": {description: The document, content: {application/json: {schema: {type: object}}}}}
  /v1/events:
    get:
      summary: Follow changes of state
      x-roles: readers
      parameters: [{name: after, in: query, description: The last seq seen, schema: *number}]
      responses:
        "200":
          description: One event to a line
          content:
            application/x-ndjson:
              schema:
                type: object
                required: [seq]
                properties: {seq: *number, time: *text, sandbox: *text, name: *maybe, state: *state, reason: *text, gap: *flag}
        default: *error
  /v1/shutdown:
    post: {summary: Stop the server, x-roles: operator, responses: {"204": *done, default: *error}}
  /v1/recovery:
    get:
      summary: The sandboxes that the database has lost track of
      x-roles: operator
      responses:
        "200":
          description: The ids of folders that no row names, and of rows that cannot be read
          content: {application/json: {schema: {type: object, required: [unknown, unreadable], properties: {unknown: *texts, unreadable: *texts}}}}
        default: *error
    post:
      summary: Rebuild their rows from their folders
      x-roles: operator
      responses:
        "200":
          description: Those sandboxes
          content: {application/json: {schema: {type: object, required: [sandboxes], properties: {sandboxes: {type: array, items: *Sandbox}}}}}
        default: *error
  /v1/e2b:
    post:
      summary: Open the server's port to E2B's clients, and keep a server that started itself running
      x-roles: readers
      responses:
        "200":
          description: Where they find it, from the server's own host
          content:
            application/json:
              schema: {type: object, required: [url, domain], properties: {url: *text, domain: *text}}
  /v1/space:
    get:
      summary: Where the disk space has gone
      x-roles: admins
      responses:
        "200":
          description: What is shared counts once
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

  /v1/templates:
    get:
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
      summary: Show a template and its variables
      x-roles: admins
      parameters: [*name]
      responses: {"200": &template {description: The template, content: {application/json: {schema: *Template}}}, default: *error}
    put:
      summary: Make a template of a sandbox or its checkpoint, or give a template this name too
      x-roles: admins
      parameters: [*name]
      requestBody:
        content: {application/json: {schema: {type: object, properties: {sandbox: *text, checkpoint: *text, template: *text}}}}
      responses: {"200": *template, default: *error}
    delete: {summary: Remove a template, x-roles: admins, parameters: [*name], responses: {"204": *done, default: *error}}
  /v1/templates/{name}/builds:
    post:
      summary: Build a template, and stream its progress
      x-roles: admins
      parameters: [*name]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Build"}}}}
      responses:
        "200":
          description: One event to a line. The last is built, missing or error.
          content:
            application/x-ndjson:
              schema:
                type: object
                required: [event]
                properties:
                  event: {type: string, enum: [sandbox, step, output, boot, built, missing, error]}
                  sandbox: *text
                  text: *text
                  cached: *flag
                  data: {type: string, contentEncoding: base64}
                  uploads: *texts
                  template: *Template
                  warnings: *texts
        default: *error
  /v1/build-cache/{key}:
    put:
      summary: Store a plain tar stream for builds
      x-roles: admins
      parameters: [{name: key, in: path, required: true, schema: *text}]
      requestBody: {content: {application/x-tar: {}}}
      responses: {"204": *done, default: *error}
  /v1/build-cache:
    delete: {summary: Empty the build cache, x-roles: admins, responses: {"204": *done, default: *error}}
  /v1/templates/{name}/snapshots:
    post:
      summary: Boot a template ahead of time
      x-roles: operator
      parameters: [*name]
      requestBody:
        content: {application/json: {schema: {type: object, properties: {cpus: *number, memory: *size, disk: *size}}}}
      responses:
        "200":
          description: The snapshot
          content: {application/json: {schema: {type: object, properties: {snapshot: *text, built: *flag}}}}
        default: *error

  /v1/sandboxes:
    post:
      summary: Create a sandbox, and wait until it is ready
      x-roles: users
      parameters: [{name: Idempotency-Key, in: header, schema: {type: string, maxLength: 255}}, {name: follow, in: query, schema: *flag}]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/NewSandbox"}}}}
      responses:
        "200": {description: "With follow: the sandbox at once, and again when it is ready", content: {application/x-ndjson: {schema: *Sandbox}}}
        "201": *sandbox
        default: *error
    get:
      summary: List the sandboxes, oldest first
      x-roles: readers
      parameters:
        - *limit
        - *after
        - {name: label, in: query, description: KEY or KEY=VALUE, schema: *texts}
        - {name: usage, in: query, schema: *flag}
        - {name: table, in: query, description: "All of them in one answer, with the columns of `airlock ls`", schema: *flag}
      responses:
        "200":
          description: A page
          content:
            application/json:
              schema: {type: object, required: [sandboxes, next], properties: {sandboxes: {type: array, items: *Sandbox}, next: *maybe}}
            text/tab-separated-values: {schema: *text}
        default: *error
  /v1/sandboxes/{id}:
    get: {summary: Show a sandbox and its usage, x-roles: readers, parameters: [*id], responses: {"200": *sandbox, default: *error}}
    delete: {summary: Remove a sandbox, x-roles: users, parameters: [*id], responses: {"204": *done, default: *error}}
  /v1/sandboxes/{id}/extend:
    post:
      summary: Add to its time to live
      x-roles: users
      parameters: [*id]
      requestBody: {content: {application/json: {schema: {type: object, required: [by], properties: {by: *duration}}}}}
      responses: {"200": *sandbox, default: *error}
  /v1/sandboxes/{id}/lease:
    post: {summary: Take up its lease again, x-roles: users, parameters: [*id], responses: {"204": *done, default: *error}}
  /v1/sandboxes/{id}/pause:
    post: {summary: Stop its processors, x-roles: users, parameters: [*id], responses: {"200": *sandbox, default: *error}}
  /v1/sandboxes/{id}/suspend:
    post: {summary: Put it on disk, x-roles: users, parameters: [*id], responses: {"200": *sandbox, default: *error}}
  /v1/sandboxes/{id}/resume:
    post:
      summary: Let it carry on, or boot its disk
      x-roles: users
      parameters: [*id]
      requestBody: {content: {application/json: {schema: {type: object, properties: {boot: *flag}}}}}
      responses: {"200": *sandbox, default: *error}
  /v1/sandboxes/{id}/checkpoints:
    post:
      summary: Take a checkpoint
      x-roles: users
      parameters: [*id]
      responses:
        "201": {description: The checkpoint, content: {application/json: {schema: &Checkpoint {$ref: "#/components/schemas/Checkpoint"}}}}
        default: *error
    get:
      summary: List its checkpoints, oldest first
      x-roles: readers
      parameters: [*id, *limit, *after]
      responses:
        "200":
          description: A page
          content: {application/json: {schema: {type: object, properties: {checkpoints: {type: array, items: *Checkpoint}, next: *maybe}}}}
        default: *error
  /v1/sandboxes/{id}/checkpoints/{checkpoint}:
    delete:
      summary: Remove a checkpoint
      x-roles: users
      parameters: [*id, {name: checkpoint, in: path, required: true, schema: *text}]
      responses: {"204": *done, default: *error}
  /v1/sandboxes/{id}/rollback:
    post:
      summary: Go back to a checkpoint, by default the latest
      x-roles: users
      parameters: [*id]
      requestBody: {content: {application/json: {schema: {type: object, properties: {checkpoint: *text, boot: *flag}}}}}
      responses: {"200": *sandbox, default: *error}
  /v1/sandboxes/{id}/fork:
    post:
      summary: Copy it, as it is now or was at a checkpoint
      x-roles: users
      parameters: [*id]
      requestBody: {content: {application/json: {schema: {type: object, properties: {count: *number, checkpoint: *text}}}}}
      responses:
        "201":
          description: The children, all running
          content: {application/json: {schema: {type: object, required: [sandboxes], properties: {sandboxes: {type: array, items: *Sandbox}}}}}
        default: *error
  /v1/sandboxes/{id}/audit:
    get:
      summary: Read its audit log
      x-roles: readers
      parameters:
        - *id
        - {name: follow, in: query, schema: *flag}
        - {name: after, in: query, description: The last seq seen, schema: *number}
        - {name: last, in: query, description: Begin this many matching records before the end, schema: {type: integer, maximum: 10000}}
        - {name: since, in: query, description: A duration or a time in UTC, schema: *text}
        - {name: kind, in: query, schema: *texts}
        - {name: verdict, in: query, schema: *texts}
        - {name: host, in: query, description: A name or a wildcard, schema: *text}
      responses:
        "200":
          description: One record to a line
          content: {application/x-ndjson: {schema: {type: object, required: [time, seq, kind, hash]}}}
        default: *error
  /v1/sandboxes/{id}/audit/verify:
    get:
      summary: Check its audit log against the hash chain
      x-roles: readers
      parameters: [*id]
      responses:
        "200":
          description: The finding
          content:
            application/json:
              schema: {type: object, required: [intact], properties: {intact: *flag, records: *number, hash: *text, problem: *text}}
        default: *error
  /v1/sandboxes/{id}/policy:
    get:
      summary: Show its policy
      x-roles: readers
      parameters: [*id]
      responses: {"200": {description: The policy, content: {application/json: {schema: *policy}}}, default: *error}
    put:
      summary: Replace its policy
      x-roles: users
      parameters: [*id]
      requestBody: {content: {application/json: {schema: *policy}}}
      responses: {"200": *changed, default: *error}
  /v1/sandboxes/{id}/policy/allow:
    post:
      summary: Add a rule to its policy
      x-roles: users
      parameters: [*id]
      requestBody: {content: {application/json: {schema: {type: object, required: [rule], properties: {rule: *rule}}}}}
      responses: {"200": *changed, default: *error}

  /v1/approvals:
    get:
      summary: List the requests that are waiting, oldest first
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
      summary: Let one go out
      description: Forbidden to the key that made or forked the sandbox, and to the keys that it made
      x-roles: approvers
      parameters: [&request {name: request, in: path, required: true, schema: *text}]
      requestBody: &scope {content: {application/json: {schema: {type: object, properties: {scope: {enum: [once, task]}}}}}}
      responses: {"204": *done, default: *error}
  /v1/approvals/{request}/refuse:
    post: {summary: Refuse one, x-roles: approvers, parameters: [*request], requestBody: *scope, responses: {"204": *done, default: *error}}

  /v1/sandboxes/{id}/exec:
    post:
      summary: Run a command, and stream its events
      x-roles: users
      parameters: [*id]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Command"}}}}
      responses: {"200": *events, default: *error}
  /v1/sandboxes/{id}/mcp:
    post:
      summary: The Model Context Protocol, over Streamable HTTP
      x-roles: users
      parameters: [*id]
      requestBody: {description: A JSON-RPC message, content: {application/json: {schema: {type: [object, array]}}}}
      responses:
        "200": {description: Its answer, content: {application/json: {schema: {type: [object, array]}}, text/event-stream: {}}}
        "202": {description: It calls for no answer}
        default: {description: An error of JSON-RPC or of this API, content: {application/json: {schema: {type: object, required: [error]}}}}
  /v1/sandboxes/{id}/terminal:
    get: {summary: A terminal over WebSocket, x-roles: users, parameters: [*id], responses: {"101": *upgraded, default: *error}}
  /v1/sandboxes/{id}/processes:
    get:
      summary: List its commands
      x-roles: readers
      parameters: [*id]
      responses:
        "200":
          description: All of them
          content:
            application/json:
              schema: {type: object, properties: {processes: {type: array, items: {$ref: "#/components/schemas/Process"}}}}
        default: *error
  /v1/sandboxes/{id}/processes/{pid}/output:
    get:
      summary: Stream a command's events from an offset
      x-roles: users
      parameters: [*id, *pid, *offset, {name: follow, in: query, schema: *flag}, {name: own, in: query, schema: *flag}]
      responses: {"200": *events, default: *error}
  /v1/sandboxes/{id}/processes/{pid}/stdin:
    post:
      summary: Write to a command's stdin
      x-roles: users
      parameters: [*id, *pid, *offset, {name: close, in: query, schema: *flag}]
      requestBody: &bytes {content: {application/octet-stream: {}}}
      responses:
        "200":
          description: How much it has had
          content: {application/json: {schema: {type: object, properties: {offset: *number}}}}
        default: *error
  /v1/sandboxes/{id}/processes/{pid}/signal:
    post:
      summary: Send a command a signal
      x-roles: users
      parameters: [*id, *pid]
      requestBody: {content: {application/json: {schema: {type: object, required: [signal], properties: {signal: *number}}}}}
      responses: {"204": *done, default: *error}

  /v1/sandboxes/{id}/files:
    get:
      summary: Read a file
      x-roles: users
      parameters: [*id, *path, *user]
      responses: {"200": {description: Its bytes, content: {application/octet-stream: {}}}, default: *error}
    put:
      summary: Replace a file, all at once
      x-roles: users
      parameters: [*id, *path, *user, {name: mode, in: query, description: In octal, schema: *text}]
      requestBody: *bytes
      responses: {"200": *file, default: *error}
    delete:
      summary: Remove a file or a folder
      x-roles: users
      parameters: [*id, *path, *user, *recursive]
      responses: {"204": *done, default: *error}
  /v1/sandboxes/{id}/files/stat:
    get: {summary: Describe a file, x-roles: users, parameters: [*id, *path, *user], responses: {"200": *file, default: *error}}
  /v1/sandboxes/{id}/files/list:
    get:
      summary: List a folder
      x-roles: users
      parameters: [*id, *path, *user]
      responses: {"200": {description: One file to a line, content: {application/x-ndjson: {schema: *File}}}, default: *error}
  /v1/sandboxes/{id}/files/watch:
    get:
      summary: Follow changes to a file or a folder
      x-roles: users
      parameters: [*id, *path, *user, *recursive]
      responses:
        "200":
          description: One change to a line
          content:
            application/x-ndjson:
              schema:
                type: object
                properties: {event: {enum: [ready, create, write, remove, attributes, overflow, error]}, path: *text}
        default: *error
  /v1/sandboxes/{id}/files/move:
    post:
      summary: Move a file or a folder
      x-roles: users
      parameters: [*id, *path, *user, {name: to, in: query, required: true, schema: *text}]
      responses: {"200": *file, default: *error}
  /v1/sandboxes/{id}/files/mkdir:
    post: {summary: Make a folder, x-roles: users, parameters: [*id, *path, *user], responses: {"200": *file, default: *error}}
  /v1/sandboxes/{id}/archive:
    get:
      summary: Read a file or a folder as a tar stream
      x-roles: users
      parameters: [*id, *path, *user]
      responses: {"200": {description: The stream, content: {application/x-tar: {}}}, default: *error}
    put:
      summary: Unpack a tar stream into a folder
      x-roles: users
      parameters:
        - *id
        - *path
        - *user
        - {name: name, in: query, description: Treat the stream as one file or folder of this name and place it as cp would, schema: *text}
        - {name: merge, in: query, description: With a name a folder becomes the path itself, schema: *flag}
      requestBody: {content: {application/x-tar: {}}}
      responses: {"204": *done, default: *error}

  /v1/sandboxes/{id}/browser:
    get:
      summary: The URL at which Playwright or Puppeteer drives the sandbox's browser
      x-roles: users
      parameters: [*id]
      responses:
        "200":
          description: The URL holds a token, which lasts as long as the sandbox and the caller's key
          content: {application/json: {schema: {type: object, required: [cdp_url], properties: {cdp_url: *text}}}}
        default: *error
  /v1/sandboxes/{id}/browser/screenshot:
    get:
      summary: A picture of the browser's current tab
      x-roles: users
      parameters: [*id, {name: full_page, in: query, schema: *flag}]
      responses: {"200": {description: The picture, content: {image/png: {}}}, default: *error}
  /v1/sandboxes/{id}/browser/cdp:
    get:
      summary: The Chrome DevTools Protocol, as a WebSocket to the browser's own target
      x-roles: users
      parameters: [*id]
      responses: {"101": *upgraded, default: *error}
  /v1/cdp/{sandbox}:
    get:
      summary: The same with a token in the place of a key; this is where cdp_url leads
      x-roles: anyone
      security: []
      parameters:
        - {name: sandbox, in: path, required: true, description: An id, schema: *text}
        - {name: airlock_token, in: query, required: true, schema: *text}
      responses: {"101": *upgraded, default: *error}

  /v1/sandboxes/{id}/ports/{port}:
    get:
      summary: The URL and the token of a guest's port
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
      summary: Raw TCP to a guest's port, after an upgrade to tcp
      x-roles: users
      parameters: [*id, *port]
      responses: {"101": *upgraded, default: *error}

  /v1/secrets:
    get:
      summary: List names and destinations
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
      summary: Store a secret
      x-roles: admins
      parameters: [*name]
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/NewSecret"}}}}
      responses: {"200": {description: The secret without its value, content: {application/json: {schema: *Secret}}}, default: *error}
    delete: {summary: Remove a secret, x-roles: admins, parameters: [*name], responses: {"204": *done, default: *error}}

  /v1/sandboxes/{id}/profile:
    post:
      summary: Keep its cookies as a profile, which is then listed, granted and removed as a secret is
      x-roles: admins
      parameters: [*id]
      requestBody: {content: {application/json: {schema: {type: object, required: [name], properties: {name: *text, ttl: *duration}}}}}
      responses: {"200": {description: The profile without its cookies, content: {application/json: {schema: *Secret}}}, default: *error}

  /v1/master-key/rotate:
    post: {summary: Replace the master key, x-roles: operator, responses: {"204": *done, default: *error}}

  /v1/keys:
    get:
      summary: List the keys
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
      summary: Make a key
      x-roles: admins
      requestBody:
        content:
          application/json: {schema: {type: object, required: [name], properties: {name: *text, role: *role, ttl: *duration, policy: *policy, e2b_policy: *policy}}}
      responses: {"201": {description: The key, content: {application/json: {schema: *Key}}}, default: *error}
  /v1/keys/{name}:
    delete: {summary: Remove a key, x-roles: admins, parameters: [*name], responses: {"204": *done, default: *error}}

  /v1/console/links:
    post:
      summary: Make a link that signs the caller in to the console
      x-roles: readers
      requestBody:
        content:
          application/json: {schema: {type: object, properties: {url: {type: string, description: Where the browser reaches the server}}}}
      responses:
        "201":
          description: Its fragment is a token
          content: {application/json: {schema: {type: object, required: [link, expires], properties: {link: *text, expires: *text}}}}
        default: *error
  /v1/console/sessions:
    post:
      summary: Trade a link's token, as the bearer token, for a session's
      x-roles: readers
      responses: &pass
        "201":
          description: The token
          content: {application/json: {schema: {type: object, required: [token, expires], properties: {token: *text, expires: *text}}}}
        default: *error
  /v1/console/session:
    delete: {summary: Sign out, x-roles: readers, responses: {"204": *done, default: *error}}
  /v1/console/tickets:
    post: {summary: "Get a session a token that opens one WebSocket, as console_ticket in its query", x-roles: readers, responses: *pass}
