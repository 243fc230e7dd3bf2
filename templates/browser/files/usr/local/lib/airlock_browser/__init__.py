"""The service that keeps Chromium running in a sandbox, and speaks CDP to it so that the host need not."""
