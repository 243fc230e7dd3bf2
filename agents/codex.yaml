# OpenAI's Codex CLI
install: |
  npm install --global --no-audit --no-fund @openai/codex
  rm -rf "$(npm config get cache)"
memory: 2G
command: [codex, --dangerously-bypass-approvals-and-sandbox]

prepare: |
  mkdir -p ~/.codex
  [ -e ~/.codex/config.toml ] || cat >~/.codex/config.toml <<END
  check_for_update_on_startup = false
  analytics.enabled = false
  features.plugins = false
  features.apps = false
  features.api_key_model_discovery = false

  [projects."$PWD"]
  trust_level = "trusted"
  END
  sed -i '/^openai_base_url/d' ~/.codex/config.toml
  [ -z "${OPENAI_BASE_URL:-}" ] || sed -i "1i openai_base_url = \"$OPENAI_BASE_URL\"" ~/.codex/config.toml

# In Codex's own order: it prefers a login to the variable.
sign_in:
  # Only the access token, which lasts some days. A refresh token works once, so to use it would sign this
  # machine out. The token also opens the user's chats, hence the paths.
  - name: subscription
    help: run `codex login` here
    file: [$CODEX_HOME/auth.json, ~/.codex/auth.json]
    field: tokens.access_token
    share: {CHATGPT_ACCOUNT_ID: tokens.account_id}
    to: [chatgpt.com/backend-api/codex, chatgpt.com/backend-api/wham]
    allow:
      - {host: chatgpt.com, paths: [/backend-api/codex/**]}
      - host: chatgpt.com
        methods: [GET]
        paths:
          - /backend-api/wham/accounts/check
          - /backend-api/wham/rate-limit-reset-credits
          - /backend-api/wham/settings/user
          - /backend-api/wham/usage
    # Codex wants tokens in the form of a JWT, and renews them unless they are recent.
    prepare: |
      claims="{\"https://api.openai.com/auth\": {\"chatgpt_account_id\": \"$CHATGPT_ACCOUNT_ID\"}}"
      token=e30.$(printf %s "$claims" | base64 | tr -d '=\n' | tr '+/' '-_').airlock-placeholder
      cat >~/.codex/auth.json <<END
      {
        "auth_mode": "chatgpt",
        "tokens": {"id_token": "$token", "access_token": "$token", "refresh_token": "", "account_id": "$CHATGPT_ACCOUNT_ID"},
        "last_refresh": "$(date -u +%Y-%m-%dT%H:%M:%SZ)"
      }
      END

  - name: key
    variable: OPENAI_API_KEY
    url_variable: OPENAI_BASE_URL
    to: api.openai.com
    allow: api.openai.com
    prepare: |
      echo "{\"auth_mode\": \"apikey\", \"OPENAI_API_KEY\": \"$OPENAI_API_KEY\"}" >~/.codex/auth.json
