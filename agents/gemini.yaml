# Google's Gemini CLI, which needs Node.js 20
install: |
  npm install --global --no-audit --no-fund --ignore-scripts --engine-strict @google/gemini-cli
  rm -rf "$(npm config get cache)"
memory: 2G
command: [gemini, --approval-mode=yolo]
env: {GEMINI_CLI_TRUST_WORKSPACE: "true"}
pass: [GEMINI_MODEL, GOOGLE_CLOUD_PROJECT]

prepare: |
  mkdir -p ~/.gemini
  [ -e ~/.gemini/settings.json ] || cat >~/.gemini/settings.json <<'END'
  {
    "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
    "privacy": {"usageStatisticsEnabled": false},
    "security": {"auth": {"selectedType": "${GEMINI_DEFAULT_AUTH_TYPE}"}}
  }
  END

sign_in:
  - name: key
    variable: GEMINI_API_KEY
    url_variable: GOOGLE_GEMINI_BASE_URL
    to: generativelanguage.googleapis.com=header:x-goog-api-key
    allow: generativelanguage.googleapis.com
    env: {GEMINI_DEFAULT_AUTH_TYPE: gemini-api-key}

  # An access token lasts an hour, so Airlock keeps the refresh token, and renews it as the same OAuth client.
  # The token opens all of the user's Google Cloud, and goes to this one service alone.
  - name: subscription
    help: sign in with `gemini` here
    file: [$GEMINI_CLI_HOME/.gemini/oauth_creds.json, ~/.gemini/oauth_creds.json]
    field: refresh_token
    oauth:
      url: https://oauth2.googleapis.com/token
      client: |
        cd "$(dirname "$(readlink -f "$(command -v gemini)")")"
        for part in ID SECRET; do
          grep -h -m 1 "OAUTH_CLIENT_$part = \"" ./*.js | head -n 1 | cut -d '"' -f 2
        done
    to: cloudcode-pa.googleapis.com
    allow: cloudcode-pa.googleapis.com
    env:
      GEMINI_DEFAULT_AUTH_TYPE: oauth-personal
      GOOGLE_GENAI_USE_GCA: "true"
      GOOGLE_CLOUD_ACCESS_TOKEN: airlock-placeholder
