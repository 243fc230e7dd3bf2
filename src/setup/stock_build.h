/* Building a stock template, in the home that is the working folder. */
#pragma once

#include "base/error.h"
#include "image/stock.h"

/* Whether it has been built, and from the packages, files and settings that this program has for it. */
bool stock_is_current(const StockTemplate *stock);

/* Replaces any earlier build. Sandboxes that were made from that keep their own links to it. */
int stock_build(const StockTemplate *stock, Error *err);
