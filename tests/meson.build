# Built with clang, ASan and UBSan; see `make sanitized`.
strict = ['-fno-sanitize-recover=all', '-fno-omit-frame-pointer']
library = static_library('airlock', common_sources, host_sources, '../src/guest/output.c',
                         '../src/guest/module_index.c', '../src/guest/oci_config.c',
                         include_directories: includes, dependencies: libraries,
                         c_args: strict + ['-fsanitize=fuzzer-no-link'])
shared = declare_dependency(link_with: library, include_directories: includes, dependencies: libraries,
                            compile_args: strict)
under_test = declare_dependency(dependencies: [shared, gateway_libssh],
                                link_whole: static_library('local', local_sources, dependencies: shared))

# Built only so that clang-tidy knows how; the guest init that ships is static.
static_library('rest', guest_sources, '../src/cli/main.c', '../bench/searches.c', dependencies: under_test,
               build_by_default: false)

executable('airlock', '../src/cli/main.c', 'system/peers/sanitizer_hooks.c', dependencies: under_test,
           c_args: '-DREPORTS_PATH="@0@"'.format(meson.current_build_dir() / 'reports'), build_by_default: false)

executable('airlock-control', control_sources, 'system/peers/sanitizer_hooks.c', dependencies: [shared, libpq],
           c_args: '-DREPORTS_PATH="@0@"'.format(meson.current_build_dir() / 'reports'), build_by_default: false)

executable('airlock-ssh-proxy', ssh_proxy_sources, 'system/peers/sanitizer_hooks.c', dependencies: [shared, libssh],
           c_args: '-DREPORTS_PATH="@0@"'.format(meson.current_build_dir() / 'reports'), build_by_default: false)

executable(
  'unit',
  'unit/main.c', 'unit/test_addresses.c', 'unit/test_agent_preset.c', 'unit/test_audit.c', 'unit/test_backup.c',
  'unit/test_base.c', 'unit/test_builds.c', 'unit/test_client_hello.c', 'unit/test_config.c', 'unit/test_console.c',
  'unit/test_conn.c', 'unit/test_cookies.c', 'unit/test_copy.c', 'unit/test_crypto.c', 'unit/test_databases.c',
  'unit/test_depth.c', 'unit/test_devcontainer.c', 'unit/test_dns.c', 'unit/test_e2b.c', 'unit/test_e2b_steps.c',
  'unit/test_fiber.c', 'unit/test_file_calls.c', 'unit/test_fleet.c', 'unit/test_forms.c', 'unit/test_guest_client.c',
  'unit/test_guest_formats.c', 'unit/test_http.c', 'unit/test_http2.c', 'unit/test_images.c', 'unit/test_keys.c',
  'unit/test_log.c', 'unit/test_mcp.c', 'unit/test_mover.c', 'unit/test_mux.c', 'unit/test_objects.c',
  'unit/test_operations.c', 'unit/test_overrides.c', 'unit/test_oversight.c', 'unit/test_paths.c', 'unit/test_peer.c',
  'unit/test_pieces.c', 'unit/test_platform.c', 'unit/test_policy.c', 'unit/test_pool.c', 'unit/test_qemu.c',
  'unit/test_redact.c', 'unit/test_redact_range.c', 'unit/test_routes.c', 'unit/test_rpc.c', 'unit/test_rules.c',
  'unit/test_sandbox_spec.c', 'unit/test_sandbox_state.c', 'unit/test_saves.c', 'unit/test_secret.c',
  'unit/test_service.c', 'unit/test_sniff.c', 'unit/test_ssh_signing.c', 'unit/test_store.c', 'unit/test_tar.c',
  'unit/test_text.c', 'unit/test_workspace.c',
  dependencies: [under_test, dependency('cmocka'), dependency('libbrotlienc')],
  c_args: '-DSAVES_PATH="@0@"'.format(meson.current_source_dir() / 'unit/saves'),
)

foreach target : [
  'agent_preset', 'audit', 'aws_file', 'aws_reply', 'backup', 'channel', 'client_hello', 'config', 'console',
  'cookie', 'cpu_template', 'devcontainer', 'diff', 'dns', 'dockerfile', 'e2b_steps', 'envelope', 'file_calls',
  'form', 'git', 'git_config', 'guest_formats', 'guest_reply', 'http', 'http2', 'image', 'json', 'launch', 'mcp',
  'message', 'multipart', 'mysql', 'override', 'oversight', 'peer', 'piece_map', 'policy', 'port', 'postgres',
  'range', 'redact', 'relays', 'save', 'secret', 'sniff', 'spec', 'ssh', 'tar', 'text', 'token', 'websocket',
]
  executable('fuzz-' + target, 'fuzz' / target + '.c', dependencies: under_test, link_args: '-fsanitize=fuzzer')
endforeach
