// A tour with E2B's JavaScript SDK. The argument names the package.
import assert from "node:assert/strict";

const { Sandbox, CommandExitError, TimeoutError } = await import(process.argv[2]);
const sandbox = await Sandbox.create({ timeoutMs: 3_000_000, metadata: { "a b": "c&d" } });
const { commands, files } = sandbox;

const listed = await Sandbox.list({ query: { metadata: { "a b": "c&d" } } }).nextItems();
assert.deepEqual(
  listed.map((found) => found.sandboxId),
  [sandbox.sandboxId],
);

await files.makeDir("work");
let changed;
const change = new Promise((resolve) => (changed = resolve));
const watch = await files.watchDir("work", changed);
await files.write([
  { path: 'work/a "b"', data: "one" },
  { path: "work/empty", data: "" },
]);
assert.equal((await change).name, 'a "b"');
await watch.stop();
await files.write("work/streamed", new Blob(["two"]).stream(), { gzip: true });
assert.equal(await files.read("work/empty"), "");
assert.equal((await commands.run("cat *", { cwd: "work" })).stdout, "onetwo");
assert.equal(await (await fetch(await sandbox.downloadUrl("work/streamed"))).text(), "two");
assert.equal(await files.exists("missing"), false);
await assert.rejects(commands.run("exit 3"), CommandExitError);

const reader = await commands.run("head -n 2", { background: true, stdin: true });
if (commands.streamInput) {
  const input = await commands.streamInput(reader.pid);
  await input.send("a\n");
  await input.send("b\n");
  await input.close();
} else {
  await commands.sendStdin(reader.pid, "a\nb\n");
}
assert.equal((await reader.wait()).stdout, "a\nb\n");

const again = await Sandbox.connect(sandbox.sandboxId);
const sleeper = await again.commands.run("sleep 600", { background: true });
const ended = assert.rejects(sleeper.wait(), TimeoutError);
await sandbox.kill();
await ended;
assert.equal(await Sandbox.kill(sandbox.sandboxId), false);
