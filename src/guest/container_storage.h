/* Overlayfs cannot keep its upper layer on another overlay, and a sandbox's root is one. So each folder in
 * which a container engine stores its layers becomes a mount of a folder on the writable disk itself. It is
 * the same disk, so quotas, saves and forks cover it. */
#pragma once

/* Makes the folder if need be, for the owner of the folder above it. Does nothing if the folder is not on the
 * overlay, or if the sandbox has put files there already. What the image has there is copied, once. */
void container_storage_mount(const char *given);
