/* Builds a stock template from Debian's packages, in the home that is the working folder. These calls block.
 */
#pragma once

#include "base/error.h"
#include "image/stock.h"

/* Whether it has been built, and from the packages, files and settings that this program has for it. */
bool stock_is_current(const StockTemplate *stock);

/* Replaces any earlier build. Sandboxes that were made from the old image keep their own hard links to it. */
int stock_build(const StockTemplate *stock, Error *err);
