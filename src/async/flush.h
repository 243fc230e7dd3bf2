/* Flushes files to the disk on a thread, so that other fibers keep running. Both yield. */
#pragma once

int flush_path(const char *path);
int flush_file(int fd);
