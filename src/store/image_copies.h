/* Each sandbox has a hard link to its image, and ext4 allows a file only 65,000 of those. Further sandboxes
 * share a copy of the image. Only the latest copy is kept here, for the next one to link. Both calls yield.
 */
#pragma once

#include "store/folder.h"

/* Gives the folder a PART_IMAGE with the content and the time of `image`, which can take no more links. */
int image_copy_link(const Folder *folder, int image, Error *err);

/* Deletes the copies that nothing links. */
void image_copies_trim(void);
