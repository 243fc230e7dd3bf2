// Usage: node sdk_scenarios.js SCENARIO [ARGUMENT...]
// Uses the TypeScript SDK as a program would, for test_typescript_sdk.py.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import * as fs from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

import * as airlock from "airlock";
import { Airlock, type Sandbox } from "airlock";

async function until(condition: () => Promise<unknown>): Promise<void> {
  while (!(await condition())) await sleep(50);
}

async function all<T>(items: AsyncIterable<T>): Promise<T[]> {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

async function isRunning(box: Sandbox, mark: string): Promise<boolean> {
  return (await box.processes()).some(
    ({ argv, state }) => argv.at(-1)?.includes(mark) && state === "running",
  );
}

const scenarios: Record<string, (...args: string[]) => Promise<void>> = {
  async traffic(port, token) {
    const client = new Airlock(),
      place = `api.test:${port}`,
      other = `other.test:${port}`;
    const secret = await client.secrets.set("TS_TOKEN", token, { to: [place], ttl: "1h" });
    assert(secret.expires! > new Date() && secret.lastUsed === null);
    const ask = [{ host: place, methods: ["POST"] }];
    await using box = await client.create({
      policy: { deny: ["a.test"] },
      deny: ["b.test"],
      ask,
      secrets: ["TS_TOKEN"],
    });
    assert.deepEqual((await box.policy()).deny, ["a.test", "b.test"]);
    assert.notEqual((await box.run(`curl -s https://${other}/`)).stdout, "hello\n");
    assert.equal((await all(box.audit({ verdict: "deny", since: "1h" })))[0].host, "other.test");
    await box.allow(other);
    assert.equal((await box.run(`curl -s https://${other}/`)).stdout, "hello\n");

    for (const decision of ["refuse", "approve"] as const) {
      await using command = await box.start(`curl -s -d amount=5 https://${place}/pay`);
      await until(async () => (await client.approvals.list()).length);
      const [request] = await client.approvals.list();
      assert.deepEqual([request.path, request.body, request.bodySize], ["/pay", "amount=5", 8]);
      await client.approvals[decision](request);
      assert.equal((await command.wait()).stdout === "hello\n", decision === "approve");
    }
    await box.setPolicy({ deny: ["c.test"] });
    assert.deepEqual((await box.policy()).deny, ["c.test"]);
    assert((await box.verifyAudit()).intact);
    assert((await client.secrets.list()).some(({ name }) => name === "TS_TOKEN"));
    await client.secrets.remove("TS_TOKEN");
  },

  async commands() {
    await using box = await new Airlock().create({ env: { camelCase: "é" }, idleRemove: "1h" });
    const result = await box.run("[[ a ]] && echo $camelCase $PWD; printf '\\377' >&2; exit 3", {
      cwd: "/tmp",
    });
    assert.deepEqual([result.status, result.stdout, [...result.stderrBytes]], [3, "é /tmp\n", [255]]);
    assert.equal((await box.run(["echo", "$HOME; a"])).stdout, "$HOME; a\n");
    assert((await box.run("sleep 99", { timeout: "500ms" })).timedOut);
    await assert.rejects(box.run("false", { check: true }), airlock.CommandError);

    // More than the guest buffers, so it takes reading and writing at once.
    const input = randomBytes(6 << 20);
    assert(input.equals((await box.run(["cat"], { input })).stdoutBytes));
    assert.equal((await box.run("head -c1 | wc -c", { input })).stdout, "1\n");
    await assert.rejects(box.run("yes 111", { limit: 100_000 }), airlock.TooLargeError);
    await assert.rejects(box.run("sleep 111", { signal: AbortSignal.timeout(1000) }), {
      name: "TimeoutError",
    });
    {
      await using command = await box.start("sleep 111");
      assert(command.pid > 0);
    }
    await until(async () => !(await isRunning(box, "111")));

    // Silent for longer than an idle connection is kept.
    const talk = await box.start("printf 'a\\342'; read; printf '\\202\\254'; cat; sleep 5.5", {
      stdin: true,
    });
    for await (const { text } of talk) {
      assert.equal(text, "a");
      break;
    }
    await Promise.all([talk.write("\none, "), talk.write(Buffer.from("two")), talk.closeStdin()]);
    assert.equal((await all(talk)).map(({ text }) => text).join(""), "€one, two");

    const detached = await box.start("echo up; sleep 333", { detach: true });
    assert.equal((await detached[Symbol.asyncIterator]().next()).value?.text, "up\n");
    detached.close();
    assert(await isRunning(box, "333"));
    await detached.kill();
    const ended = await box.attach(detached.pid).wait();
    assert.deepEqual([ended.stdout, ended.signal], ["up\n", 9]);
  },

  async files() {
    await using box = await new Airlock().create();
    const { files } = box,
      name = "a b/+é&?#%41\u2028\n";
    assert.equal((await files.write(name, "\ufeffé\r\n", { mode: 0o600 })).mode, 0o600);
    assert.equal(await files.readText(name), "\ufeffé\r\n");
    assert.deepEqual(
      (await files.list("a b")).map((entry) => [entry.name, entry.size]),
      [[name.slice(4), 7]],
    );
    assert((await files.move(name, "moved")).modified instanceof Date);
    assert.deepEqual([await files.exists("moved"), await files.exists(name)], [true, false]);
    assert.equal((await files.mkdir("a b/c")).type, "folder");
    await assert.rejects(files.remove("a b"), airlock.ConflictError);
    await files.remove("a b", { recursive: true });
    await assert.rejects(files.read("/dev/zero", { limit: 100_000 }), airlock.TooLargeError);

    const data = randomBytes(8 << 20);
    await fs.mkdir("in");
    await fs.writeFile("in/large", data, { mode: 0o700 });
    await assert.rejects(files.write("/etc/passwd", data), airlock.ForbiddenError);
    await assert.rejects(files.upload("in/large", "/etc/passwd"), airlock.ForbiddenError);
    assert.equal((await files.upload("in/large", "large")).mode, 0o700);
    await assert.rejects(files.download("absent", "in/large"), airlock.NotFoundError);
    await files.download("large", "in/back");
    await fs.rm("in/large");
    await files.copyIn("in", "copied");
    await files.copyOut("copied", "out");
    assert.deepEqual(await fs.readdir("out"), ["back"]);
    assert(data.equals(await fs.readFile("out/back")));

    for await (const { event, path } of files.watch(".")) {
      if (event === "ready") await files.mkdir("new");
      else if (path.endsWith("new")) break;
    }
  },

  async saves() {
    const client = new Airlock(),
      labels = { by_sdk: "a b" };
    assert.equal((await client.volumes.create("ts", { size: "64M" })).size, 64 << 20);
    {
      await using box = await client.create({
        name: "saved",
        labels,
        ttl: "1h",
        volumes: [{ name: "ts", path: "/data", readOnly: true }],
      });
      assert.deepEqual([box.info.labels, (await client.volumes.get("ts")).readers], [labels, [box.id]]);
      await box.files.write("note", "first");
      const checkpoint = await box.checkpoint();
      await box.files.write("note", "second");
      {
        await using forks = await box.forkMany(2, checkpoint);
        assert.deepEqual(await Promise.all(forks.map((fork) => fork.files.readText("note"))), [
          "first",
          "first",
        ]);
      }
      assert.deepEqual(
        (await client.list({ labels })).map(({ id }) => id),
        [box.id],
      );
      await assert.rejects(box.removeCheckpoint(".."), airlock.AirlockError);
      await box.rollback();
      await box.removeCheckpoint((await box.checkpoints())[0]);
      const before = box.info.expires!.getTime();
      await box.extend("1m");
      assert.equal(box.info.expires!.getTime() - before, 60_000);
      for (const [change, state] of [
        ["pause", "paused"],
        ["resume", "running"],
        ["suspend", "suspended"],
      ] as const) {
        await box[change]();
        assert.equal(box.info.state, state);
      }
      {
        await using same = await client.get("saved");
        assert.equal(await same.files.readText("note"), "first");
      }
      assert.match((await box.port(80)).link, /^http:\/\/80-/);
    }
    assert((await client.volumes.list()).some(({ name }) => name === "ts"));
    await client.volumes.remove("ts");
  },

  async workspace(folder) {
    await using box = await new Airlock().create({ workspace: folder, idleRemove: "1h" });
    await using untouched = await box.fork();
    await box.run("echo more >>kept; rm gone; echo evil >.envrc", { check: true });
    const { files, result } = await box.diff();
    assert.deepEqual(
      files.map(({ path, oldMode }) => [path, oldMode]),
      [
        [".envrc", null],
        ["gone", "100644"],
        ["kept", "100644"],
      ],
    );
    assert.deepEqual((await untouched.diff(box)).files, files);
    assert.equal((await box.apply({ result, dryRun: true })).complete, false);
    assert.equal((await box.apply({ branch: "task", accept: [".envrc"] })).branch, "task");
    assert((await box.apply({ folder, accept: [".envrc"] })).complete);
    await assert.rejects(new Airlock().create({ workspace: "nowhere" }), {
      code: "program_failed",
      message: /nowhere/,
    });
  },

  async restart() {
    await using box = await new Airlock().create();
    const input = randomBytes(5 << 20),
      records = all(box.audit({ follow: true })),
      changes = box.files.watch("/tmp");
    assert.equal((await changes.next()).value?.event, "ready");
    const copying = box.run("head -c 1000; until [ -e go ]; do sleep 0.2; done; cat", { input });
    await using counting = await box.start("seq 1500000; sleep 3; echo end");
    await until(() => isRunning(box, "until"));
    console.log("ready");
    await once(process.stdin.resume(), "end");

    const expected = Array.from({ length: 1500000 }, (_, n) => `${n + 1}\n`).join("") + "end\n";
    assert((await counting.wait()).stdout === expected);
    await box.files.write("go", "");
    assert(input.equals((await copying).stdoutBytes));
    assert.equal((await changes.next()).value?.event, "overflow");
    await changes.return(undefined);
    await box.remove();
    assert.deepEqual(await records, await all(box.audit()));
  },

  async access(url, apiKey, caFile) {
    assert.deepEqual(await new Airlock({ url, apiKey }).list(), []);
    const elsewhere = { url, apiKey, home: "/nowhere" };
    await assert.rejects(new Airlock(elsewhere).list(), /AIRLOCK_CA_FILE/);
    await using client = new Airlock({ ...elsewhere, caFile });
    await using box = await client.create();
    assert.equal((await box.run(["cat"], { input: "over TLS" })).stdout, "over TLS");
    await assert.rejects(client.secrets.set("A", "value", { to: ["a.test"] }), airlock.ForbiddenError);
    await assert.rejects(new Airlock({ url, apiKey: "alk_wrong" }).list(), airlock.UnauthenticatedError);
    process.env.XDG_CONFIG_HOME = ".";
    assert.equal((await new Airlock({ url }).list()).length, 1);
  },

  async mistakes() {
    const client = new Airlock();
    // @ts-expect-error: the compiler catches it too
    await assert.rejects(client.create({ memroy: "1G" }), {
      name: "InvalidError",
      code: "invalid",
      message: /memroy/,
    });
    await assert.rejects(client.get("../secrets"), airlock.NotFoundError);
    for (const options of [
      { url: "example.com:7447" },
      { apiKey: "a\r\nb" },
      { url: "https://a", caFile: process.argv[1] },
    ]) {
      assert.throws(() => new Airlock(options), airlock.InvalidError);
    }
    process.env.PATH = "/nowhere";
    await assert.rejects(new Airlock({ home: "." }).list(), /airlock serve/);
  },

  async retries(url) {
    const client = new Airlock({ url, retries: 1 }),
      box = await client.create();
    await assert.rejects(box.run("true"), { name: "TransportError", code: "connection_lost" });
    await assert.rejects(box.fork(), airlock.UnavailableError);
    await assert.rejects(client.volumes.create("a"), airlock.QuotaExceededError);
    await assert.rejects(client.secrets.list(), /not Airlock's/);
  },
};

const [name, ...args] = process.argv.slice(2);
await scenarios[name](...args);
