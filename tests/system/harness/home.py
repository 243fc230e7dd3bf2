"""An Airlock home, used the way a person would use it."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import host
from harness.api import Api
from harness.timing import seconds, wait_for

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / "build"
IS_SANITIZED = "AIRLOCK_TEST_SANITIZED" in os.environ
AIRLOCK = BUILD / ("sanitized/tests/airlock" if IS_SANITIZED else "airlock")
IMAGES = BUILD / "home" / "images"


def copy(source, destination, *flags):
    subprocess.run(["cp", "-a", "--sparse=always", *flags, source, destination], check=True)


class Home:
    def __init__(self, path, vmm="qemu"):
        self.path = path
        self.vmm = vmm
        self.server = None
        self.program = [AIRLOCK]
        path.mkdir(mode=0o755, exist_ok=True)
        self.configure()

    def configure(self, **settings):
        """There is no pool unless a test asks for one, as many count the processes and files of a home."""
        self.settings = settings
        (self.path / "config.yaml").write_text(json.dumps({"vmm": self.vmm, "pool": 0, **settings}))

    def listen(self, **settings):
        """Serves on TCP too, with these further settings."""
        self.port = host.free_port()
        self.configure(**self.settings, **settings)
        self.serve("--listen", f"127.0.0.1:{self.port}")

    def key(self, name, *options, **more):
        """The environment of someone who holds a new key."""
        key = self("key", "create", name, *options, **more).strip()
        return {"AIRLOCK_URL": f"http://127.0.0.1:{self.port}", "AIRLOCK_API_KEY": key}

    def link_images(self):
        copy(IMAGES, self.path, "--link")

    def clone(self, seed, link=True):
        """Saves the time of a setup. Owners change when the server starts, so their files are copies."""
        for name in ("images", "firecracker", "vault", "state", "work.xfs"):
            if (seed.path / name).exists():
                shared = link and name in ("images", "firecracker")
                copy(seed.path / name, self.path, *(["--link"] if shared else []))

    def start(self, *args, env=None, **options):
        environment = {**os.environ, "AIRLOCK_HOME": str(self.path), **(env or {})}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*self.program, *map(str, args)], env=environment, **{**pipes, **options})

    def attempt(self, *args, input=None, text=True, limit=120, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*args, text=text, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout=seconds(limit))
            finally:
                process.kill()
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def __call__(self, *args, **options):
        """Runs a command that has to succeed, and returns its output."""
        result = self.attempt(*args, **options)
        assert result.returncode == 0, f"{args}: {result.returncode}: {result.stdout!r} {result.stderr!r}"
        return result.stdout

    def refuse(self, *args, status=None, **options):
        """Runs a command that has to fail with one line, and returns that line."""
        result = self.attempt(*args, **options)
        assert result.returncode == (status or (125 if args[0] in ("run", "exec") else 1)), result
        assert result.stdout == ""
        assert result.stderr.startswith("airlock: ") and result.stderr.count("\n") == 1, result.stderr
        return result.stderr

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options))

    def audit(self, sandbox, **wanted):
        records = map(json.loads, self("audit", sandbox, "--json").splitlines())
        return [record for record in records if wanted.items() <= record.items()]

    def create(self, *options):
        return Sandbox(self, self("create", *options).strip())

    def build(self, name, *options, **more):
        """Returns its digest."""
        return self("template", "build", name, *options, limit=600, **more).strip()

    def refuse_build(self, name, *options, **more):
        """Returns the last line of its log, which says why."""
        result = self.attempt("template", "build", name, *options, limit=600, **more)
        assert (result.returncode, result.stdout) == (1, ""), result
        return result.stderr.splitlines()[-1]

    def create_with(self, *options, **policy):
        return Sandbox(self, self("create", "--policy=-", *options, input=json.dumps(policy)).strip())

    def serve(self, *options, env=None):
        with open(self.path / "test.log", "ab") as log:
            self.server = self.start("serve", *options, stdout=log, stderr=log, env=env)
        wait_for(lambda: self.server.poll() is not None or self.is_answering(), "the server")
        assert self.server.poll() is None, (self.path / "test.log").read_text()

    def serve_without_reflinks(self):
        """A plain folder that has files stays in use. On a host with XFS it has reflinks even so."""
        (self.path / "work.xfs").unlink(missing_ok=True)
        (self.path / "state/work/plain").touch()
        self.serve()

    def is_answering(self):
        with contextlib.suppress(OSError), Api(self) as api:
            return api.call("GET", "/v1")[0] == 200
        return False

    def shutdown(self):
        self("shutdown")
        if self.server:
            self.server.wait(seconds(30))

    def remove_sandboxes(self, **options):
        if ids := [sandbox["id"] for sandbox in self.json("ls", **options)]:
            self.attempt("rm", *ids, **options)

    def destroy(self):
        self.configure()
        if any((self.path / "jails" / "slots").glob("*")):
            for tenant in {key["tenant"] for key in self.json("key", "ls")} | {"default"}:
                self.remove_sandboxes(env={"AIRLOCK_TENANT": tenant})
        self.shutdown()
        if (self.path / "work.xfs").exists() and not self.processes():
            wait_for(lambda: not self.resizers() and not self.loop_devices(), "the work filesystem to go")
        shutil.rmtree(self.path, ignore_errors=self.path.is_mount())

    @property
    def first_uid(self):
        return (self.path / "state").stat().st_uid

    def processes(self):
        """Those of this home's range of uids."""
        return [process for process in host.processes() if 0 <= process.uid - self.first_uid < 16384]

    def resizers(self):
        """They run as root, so processes() leaves them out."""
        return [
            p
            for p in host.processes()
            if p.uid == 0 and p.argv[1:] == ["role", "resizer", str(self.first_uid)]
        ]

    def loop_devices(self):
        command = ["losetup", "--noheadings", "--output=NAME", "--associated", self.path / "work.xfs"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    @property
    def work(self):
        """state/work as the server sees it, until the launcher is next started. If nothing has it mounted,
        this starts a server."""
        if not (self.path / "work.xfs").exists():
            return self.path / "state/work"
        if not self.resizers():
            self("ls")
        return self.role("resizer").proc / "root" / self.path.relative_to("/") / "state/work"

    def free_space(self):
        """On the host's filesystem, in the work filesystem, and on its way between them."""
        free = shutil.disk_usage(self.path).free
        for resizer in self.resizers():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, StopIteration):
                filler = next(link for link, name in resizer.open_files().items() if name.endswith("/filler"))
                image = (self.path / "work.xfs").stat()
                moving = max(image.st_blocks * 512 + filler.stat().st_size - image.st_size, 0) >> 20 << 20
                return shutil.disk_usage(self.path).free + shutil.disk_usage(filler).free + moving
        return free

    def fill(self, leave=0):
        """Makes the free space that much with the file `filler`, which takes what the resizer releases."""
        filler = self.path / "filler"

        def take_more():
            excess = self.free_space() - leave
            if not leave:
                host.fill(filler)
            elif (size := min(excess, shutil.disk_usage(self.path).free - leave // 4)) > 0:
                with open(filler, "ab") as file:
                    os.posix_fallocate(file.fileno(), file.tell(), size)
            return excess <= 2 << 20  # from here the resizer moves nothing

        wait_for(take_more, "the disk to fill")

    @contextlib.contextmanager
    def obstacle(self, folder):
        """A new folder that the launcher cannot remove meanwhile."""
        inside = ["nsenter", f"--target={self.role('launcher').pid}", "--mount"]
        folder.mkdir()
        subprocess.run([*inside, "mount", "-t", "tmpfs", "tmpfs", folder], check=True)
        try:
            yield
        finally:
            subprocess.run([*inside, "umount", folder], check=True)

    def role(self, name):
        if name == "resizer":
            return wait_for(lambda: len(found := self.resizers()) == 1 and found, name)[0]
        if name == "launcher":
            return host.Process(self.role("server").parent)
        return wait_for(lambda: [p for p in self.processes() if p.argv[1:3] == ["role", name]], name)[0]

    def power_off(self):
        """Ends all its processes at once, and takes away their cgroups, as a reboot of the host does."""

        def kill(processes):
            for process in processes:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
            return processes

        kill([self.role("launcher"), *self.resizers(), *self.processes()])
        # One that was being started was still root then.
        wait_for(lambda: not kill(self.processes()), "its processes to end")
        wait_for(lambda: not self.loop_devices(), "its loop device to go")
        for cgroup in host.cgroups(f"airlock-{self.first_uid}-"):
            wait_for(
                lambda cgroup=cgroup: (
                    subprocess.run(["rmdir", cgroup], stderr=subprocess.DEVNULL).returncode == 0
                ),
                cgroup,
            )

    def tree(self, *folders):
        return host.tree(*(self.path / folder for folder in folders))

    def work_files(self, *folders):
        """Starts no server, and so finds none in an image that is not mounted."""
        work = self.work if self.resizers() else self.path / "state/work"
        return [str(path.relative_to(work)) for path in host.tree(*(work / folder for folder in folders))]

    def footprint(self):
        """All that sandboxes take on the host."""
        services = self.first_uid + 2
        return {
            "processes": sorted(p.pid for p in self.processes() if p.uid > services),
            "cgroups": host.cgroups(f"airlock-{self.first_uid}-"),
            "mounts": [
                line for line in Path("/proc/mounts").read_text().splitlines() if f"{self.path}/" in line
            ],
            "resizers": len(self.resizers()),
            "loop devices": len(self.loop_devices()),
            "interfaces": sorted(os.listdir("/sys/class/net")),
            "files": [str(path) for path in self.tree("jails", "state/sandboxes", "state/drafts")],
            "work files": self.work_files("sandboxes", "drafts", "cache"),
        }


class Sandbox:
    def __init__(self, home, id):
        self.home = home
        self.id = id

    def __call__(self, script, *options, **more):
        return self.home("exec", self.id, *options, "--", "sh", "-c", script, **more)

    def attempt(self, script, *options, **more):
        return self.home.attempt("exec", self.id, *options, "--", "sh", "-c", script, **more)

    def start(self, script, *options, **more):
        return self.home.start("exec", self.id, *options, "--", "sh", "-c", script, **more)

    def detach(self, script, *options):
        return self(script, "--detach", *options).strip()

    def python(self, source, *options):
        return self.home("exec", self.id, "-i", *options, "--", "python3", "-", input=source)

    def audit(self, **wanted):
        return self.home.audit(self.id, **wanted)

    def do(self, action, *arguments):
        return self.home(action, self.id, *arguments).strip()

    def fork(self, *options):
        return [Sandbox(self.home, id) for id in self.do("fork", *options).split()]

    @property
    def state(self):
        return self.home.json("inspect", self.id)["state"]

    def await_state(self, state, limit=30):
        wait_for(lambda: self.state == state, f"{self.id} to be {state}", limit)

    @property
    def folder(self):
        return self.home.path / "state/sandboxes" / self.id

    @property
    def work(self):
        """Where its guest's disk and memory are."""
        return self.home.work / "sandboxes" / self.id

    def count(self):
        """Starts a process that counts in its own memory."""
        self("(n=0; while :; do n=$((n+1)); echo $n; sleep 0.2; done >/dev/shm/counted 2>&1 &)")

    def counted(self):
        """Waits for that process to go further, checks that it has missed no number, and says which."""
        numbers = self(
            "cd /dev/shm; was=$(wc -l <counted);"
            "while [ $(wc -l <counted) = $was ]; do sleep 0.1; done; cat counted"
        )
        assert numbers.split() == [str(n + 1) for n in range(numbers.count("\n"))]
        return numbers.count("\n")

    def set_policy(self, **policy):
        self.home("policy", "set", self.id, "-", input=json.dumps(policy))

    def processes(self, gateway):
        return [p for p in self.home.processes() if self.id in p.argv and ("gateway" in p.argv) == gateway]

    @property
    def vmm(self):
        (process,) = self.processes(gateway=False)
        return process

    @property
    def gateway(self):
        return wait_for(lambda: self.processes(gateway=True), "the gateway")[0]
