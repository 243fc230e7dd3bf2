project(
  'airlock', 'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu17', 'buildtype=debugoptimized', 'warning_level=2', 'b_pie=true'],
)

compiler = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DAIRLOCK_VERSION="@0@"'.format(meson.project_version()),
  compiler.get_supported_arguments(
    '-Wformat=2', '-Wimplicit-fallthrough', '-Wmissing-prototypes', '-Wshadow', '-Wstrict-prototypes', '-Wvla',
    '-Wno-missing-field-initializers', '-Wno-unused-parameter',
    '-fstack-clash-protection', '-fstack-protector-strong', '-ftrivial-auto-var-init=zero',
  ),
  language: 'c',
)
if get_option('tests')
  add_project_arguments('-DAIRLOCK_FAILURE_POINTS', language: 'c')
endif
if get_option('b_sanitize') == 'none' and get_option('optimization') != '0'
  add_project_arguments('-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=2', language: 'c')
endif
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')

subdir('src')
host_sources += custom_target(output: 'stock_files.c', depfile: 'stock_files.d',
                              command: [find_program('scripts/embed-templates'),
                                        meson.project_source_root() / 'templates', '@OUTPUT@', '@DEPFILE@'])
host_sources += custom_target(output: 'agent_files.c', depfile: 'agent_files.d',
                              command: [find_program('scripts/embed-templates'),
                                        meson.project_source_root() / 'agents', '@OUTPUT@', '@DEPFILE@', 'agent_files'])
subdir('web')
includes = include_directories('src')
qemu_preload = shared_module('qemu-preload', 'src/vmm/qemu_preload.c', include_directories: includes,
                             link_args: '-s', override_options: ['b_sanitize=none'])
host_sources += custom_target(input: qemu_preload, output: 'qemu_preload_bytes.c',
                              command: [find_program('scripts/embed-file'), 'qemu_preload', '@OUTPUT@', '@INPUT@'])
host_sources += custom_target(input: 'docs/openapi.yaml', output: 'openapi_text.c',
                              command: [find_program('scripts/embed-file'), 'openapi_text', '@OUTPUT@', '@INPUT@'])
control_sources += custom_target(input: 'src/control/schema/1.sql', output: 'schema_1.c',
                                 command: [find_program('scripts/embed-file'), 'schema_1', '@OUTPUT@', '@INPUT@'])
libpq = dependency('libpq')
libraries = []
foreach name : ['jansson', 'libbrotlidec', 'libcares', 'libevent_core', 'libidn2', 'libnghttp2', 'libpsl',
                'libseccomp', 'libzstd', 'openssl', 'sqlite3', 'threads', 'yaml-0.1', 'zlib']
  libraries += dependency(name)
endforeach

libraries += compiler.find_library('wslay')
libraries += compiler.find_library('unistring') # libidn2 loads it anyway

# The gateway has its own copy of libssh; the script says why.
libssh = dependency('libssh', version: '>= 0.10')
libraries += libssh.partial_dependency(compile_args: true, includes: true)
gateway_libssh = declare_dependency(
  link_with: custom_target(input: libssh.get_variable('libdir') / 'libssh.a', output: 'libssh-adapted.a',
                           command: [find_program('scripts/adapt-libssh'), '@INPUT@', '@OUTPUT@']),
  link_args: '-Wl,--wrap=ssh_message_handle_channel_request',
)

# Only its tar code is used. Linked statically, that brings in no XML, Unicode or compression library.
tar = declare_dependency(dependencies: compiler.find_library('archive', static: true), link_args: '-Wl,--gc-sections')
libraries += tar

if get_option('tests')
  subdir('tests')
else
  common = static_library('common', common_sources, include_directories: includes)
  host = declare_dependency(include_directories: includes, dependencies: libraries,
                            link_with: static_library('host', host_sources, include_directories: includes,
                                                      link_with: common, dependencies: libraries))
  executable('airlock', 'src/cli/main.c', local_sources, dependencies: [host, gateway_libssh])
  executable('airlock-control', control_sources, dependencies: [host, libpq])
  executable('airlock-ssh-proxy', ssh_proxy_sources, dependencies: [host, libssh])
  executable('bench-searches', 'bench/searches.c', local_sources, dependencies: host, build_by_default: false)
  executable('airlock-guest', guest_sources, include_directories: includes, link_with: common,
             dependencies: [tar, compiler.find_library('acl', static: true), dependency('zlib', static: true),
                            dependency('liblzma', static: true), compiler.find_library('bz2', static: true),
                            dependency('libzstd', static: true),
                            dependency('nettle', static: true), dependency('jansson', static: true)],
             link_args: ['-static', '-s'], pie: false)
endif
