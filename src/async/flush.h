/* Waiting for the disk, without holding up the other fibers. */
#pragma once

int flush_path(const char *path);
int flush_file(int fd);
