# Claude Code
install: |
  npm install --global --no-audit --no-fund @anthropic-ai/claude-code
  rm -rf "$(npm config get cache)"
  claude --version
memory: 2G
command: [claude, --dangerously-skip-permissions]
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" # updates, telemetry and error reports
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
  IS_SANDBOX: "1" # or it keeps its prompts in a template whose user is root
pass: [ANTHROPIC_MODEL]

# Answers the questions of a first start. It remembers an approved key by the last 20 characters.
prepare: |
  [ ! -e ~/.claude.json ] || exit 0
  mkdir -p ~/.claude
  echo '{"skipDangerousModePermissionPrompt": true}' >~/.claude/settings.json
  cat >~/.claude.json <<END
  {
    "hasCompletedOnboarding": true,
    "projects": {"$PWD": {"hasTrustDialogAccepted": true}},
    "customApiKeyResponses": {"approved": ["$(printf %s "${ANTHROPIC_API_KEY:-}" | tail -c 20)"], "rejected": []}
  }
  END

sign_in:
  - name: key
    variable: ANTHROPIC_API_KEY
    url_variable: ANTHROPIC_BASE_URL
    to: api.anthropic.com=header:x-api-key
    allow: api.anthropic.com

  - name: token
    variable: ANTHROPIC_AUTH_TOKEN
    url_variable: ANTHROPIC_BASE_URL
    to: api.anthropic.com
    allow: api.anthropic.com

  - name: subscription
    help: set CLAUDE_CODE_OAUTH_TOKEN to what `claude setup-token` prints
    variable: CLAUDE_CODE_OAUTH_TOKEN
    url_variable: ANTHROPIC_BASE_URL
    to: api.anthropic.com
    allow: api.anthropic.com

  # Only the access token, which lasts some hours. A refresh token works once, so to use it would sign this
  # machine out.
  - name: subscription
    help: sign in with `claude` here
    file: [$CLAUDE_CONFIG_DIR/.credentials.json, ~/.claude/.credentials.json]
    field: claudeAiOauth.accessToken
    expires: claudeAiOauth.expiresAt
    to: api.anthropic.com
    allow: api.anthropic.com
    env: {CLAUDE_CODE_OAUTH_TOKEN: airlock-placeholder}
