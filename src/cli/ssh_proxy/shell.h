/* An SSH session's shell or command, run as `airlock exec` would run it. */
#pragma once

/* A fiber's function. It takes a ProxyChannel, and frees it when the command has ended. */
void shell_serve(void *channel);
