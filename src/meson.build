# What the guest agent shares with the host. It needs nothing but libc.
common_sources = files(
  'base/alloc.c', 'base/buf.c', 'base/clock.c', 'base/error.c', 'base/fd.c', 'base/fs.c', 'base/interface.c',
  'base/signals.c', 'base/str.c', 'base/strv.c', 'wire/frame.c', 'wire/guest.c', 'wire/mux.c', 'wire/tree.c',
)

guest_sources = files(
  'guest/account.c', 'guest/boot.c', 'guest/cgroup.c', 'guest/exec.c', 'guest/files.c', 'guest/helper.c',
  'guest/identity.c', 'guest/link.c', 'guest/loop.c', 'guest/main.c', 'guest/output.c', 'guest/port.c',
  'guest/process.c', 'guest/request.c', 'guest/spawn.c', 'guest/watch.c',
)

host_sources = files(
  'base/conn.c', 'base/crypto.c', 'base/fiber.c', 'base/home.c', 'base/json.c', 'base/log.c', 'base/pace.c',
  'base/relay.c', 'base/sealed.c', 'base/socket.c', 'base/tls.c', 'base/tool.c', 'base/units.c',
  'http/body.c', 'http/head.c', 'http/io.c', 'http/parse.c', 'http/url.c', 'http/websocket.c',
  'policy/address.c', 'policy/host.c', 'policy/policy.c', 'policy/secret.c',
  'config/config.c', 'config/policy_file.c', 'config/yaml.c',
  'wire/audit.c', 'wire/grant.c', 'wire/message.c', 'wire/role.c', 'wire/rpc.c',
  'gateway/credentials.c', 'gateway/dns.c', 'gateway/flow.c', 'gateway/gateway.c', 'gateway/names.c',
  'gateway/proxy.c', 'gateway/request.c', 'gateway/resolver.c', 'gateway/tls.c',
  'vault/authority.c', 'vault/seal.c', 'vault/secrets.c', 'vault/vault.c',
  'dialer/dialer.c', 'dialer/resolve.c', 'dialer/screen.c',
  'vmm/arch.c', 'vmm/firecracker.c', 'vmm/kvm.c', 'vmm/qemu.c', 'vmm/qmp.c', 'vmm/vmm.c',
  'launcher/api_port.c', 'launcher/cgroup.c', 'launcher/confine.c', 'launcher/jail.c', 'launcher/launcher.c',
  'launcher/network.c', 'launcher/prepare.c', 'launcher/requests.c', 'launcher/role.c', 'launcher/uids.c',
  'launcher/vmm_process.c',
  'image/base.c', 'image/debian.c', 'image/filesystem.c', 'image/initrd.c', 'image/kernel.c',
  'image/release.c', 'image/template.c',
  'store/audit_log.c', 'store/database.c', 'store/keys.c', 'store/sandboxes.c', 'store/snapshots.c',
  'sandbox/admission.c', 'sandbox/channel.c', 'sandbox/command.c', 'sandbox/egress.c', 'sandbox/events.c',
  'sandbox/fleet.c', 'sandbox/machine.c', 'sandbox/peers.c', 'sandbox/run.c', 'sandbox/sandbox.c',
  'sandbox/spec.c', 'sandbox/usage.c', 'sandbox/warm.c',
  'api/api.c', 'api/caller.c', 'api/page.c', 'api/port_token.c', 'api/ports.c', 'api/router.c',
  'api/server.c', 'api/v1/commands.c', 'api/v1/files.c', 'api/v1/keys.c', 'api/v1/monitoring.c',
  'api/v1/openapi.c', 'api/v1/processes.c', 'api/v1/routes.c', 'api/v1/sandboxes.c', 'api/v1/secrets.c',
  'api/v1/terminal.c',
  'cli/args.c', 'cli/audit.c', 'cli/autostart.c', 'cli/client.c', 'cli/commands.c', 'cli/completion.c',
  'cli/copy.c', 'cli/doctor.c', 'cli/endpoint.c', 'cli/exec.c', 'cli/files.c', 'cli/help.c', 'cli/keys.c',
  'cli/port.c', 'cli/print.c', 'cli/processes.c', 'cli/roles.c', 'cli/sandboxes.c', 'cli/secrets.c',
  'cli/serve.c', 'cli/session.c', 'cli/setup.c', 'cli/streams.c', 'cli/terminal.c',
)
