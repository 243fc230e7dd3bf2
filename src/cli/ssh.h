/* What `airlock ssh` and the program in ssh_proxy/ both rely on. */
#pragma once

/* SSH always names a user. This name stands for the template's. */
#define SSH_DEFAULT_USER "default"
