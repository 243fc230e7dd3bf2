# What the guest agent shares with the host. It needs nothing but libc.
common_sources = files(
  'base/alloc.c', 'base/buf.c', 'base/clock.c', 'base/error.c', 'base/fd.c', 'base/fs.c', 'base/interface.c',
  'base/signals.c', 'base/str.c', 'base/strv.c', 'wire/frame.c', 'wire/guest.c', 'wire/mux.c', 'wire/sources.c',
  'wire/tree.c',
)

guest_sources = files(run_command('sh', '-c', 'ls guest/*.c', check: true).stdout().split())

host_sources = []
foreach source : run_command('sh', '-c', 'find * -name "*.c" | sort', check: true).stdout().split()
  if files(source)[0] not in common_sources and not source.startswith('guest/') and source != 'cli/main.c'
    host_sources += files(source)
  endif
endforeach
