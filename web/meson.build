xterm = custom_target(
  'xterm.js',
  output: ['addon-fit.mjs', 'addon-unicode11.mjs', 'licences.txt', 'xterm.css', 'xterm.mjs'],
  depend_files: files('../scripts/npm/package-lock.json'),
  command: [find_program('../scripts/fetch-xterm'), '@OUTDIR@'],
)

host_sources += custom_target(
  'the console',
  input: [
    xterm,
    'api.js', 'app.js', 'approvals.js', 'audit.js', 'browser.js', 'cdp.js', 'changes.js', 'checkpoints.js', 'console.css',
    'controls.js', 'dialog.js', 'dom.js', 'format.js', 'icon.svg', 'index.html', 'main.js', 'nodes.js', 'policy.js',
    'sandbox.js', 'sandbox_list.js', 'screen.js', 'shortcuts.js', 'sso.js', 'state.js', 'tabs.js', 'terminal.js',
    'volumes.js',
  ],
  output: 'web_files.c',
  command: [find_program('../scripts/embed-web'), '@OUTPUT@', '@INPUT@'],
)
