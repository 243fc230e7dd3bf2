sources = run_command('sh', '-c', 'find * -name "*.c" | sort', check: true).stdout().split()
common_sources = []
guest_sources = []
host_sources = []
foreach source : sources
  if source.startswith('guest/')
    guest_sources += files(source)
  elif source != 'cli/main.c'
    common_sources += files(source)
  endif
endforeach
