# Built with clang, ASan and UBSan; see `make sanitized`.
strict = ['-fno-sanitize-recover=all', '-fno-omit-frame-pointer']
library = static_library('airlock', common_sources, host_sources, '../src/guest/output.c',
                         include_directories: includes, dependencies: libraries,
                         c_args: strict + ['-fsanitize=fuzzer-no-link'])
under_test = declare_dependency(link_with: library, include_directories: includes, dependencies: libraries,
                                compile_args: strict)

# Built only so that clang-tidy knows how; the agent that ships is static.
static_library('rest', guest_sources, '../src/cli/main.c', '../bench/searches.c', dependencies: under_test,
               build_by_default: false)

executable('airlock', '../src/cli/main.c', 'system/peers/sanitizer_hooks.c', dependencies: under_test,
           c_args: '-DREPORTS_PATH="@0@"'.format(meson.current_build_dir() / 'reports'), build_by_default: false)

executable(
  'unit',
  run_command('sh', '-c', 'ls unit/*.c', check: true).stdout().split(),
  dependencies: [under_test, dependency('cmocka'), dependency('libbrotlienc')],
  c_args: '-DSAVES_PATH="@0@"'.format(meson.current_source_dir() / 'unit/saves'),
)

foreach source : run_command('sh', '-c', 'ls fuzz/*.c', check: true).stdout().split()
  executable('fuzz-' + fs.stem(source), source, dependencies: under_test, link_args: '-fsanitize=fuzzer')
endforeach
