#include "image/stock.h"

#define JSON(...) #__VA_ARGS__

/* clang-format off */
const StockTemplate stock_templates[] = {
    {
        .name = BASE_TEMPLATE,
        .packages = "git,iproute2,nodejs,npm,openssh-client,python3,python3-pip,python3-venv,wget",
        .settings = JSON({}),
    },
    {},
};
/* clang-format on */

const StockTemplate *stock_find(const char *name) {
    for (const StockTemplate *stock = stock_templates; stock->name; stock++)
        if (streq(stock->name, name))
            return stock;
    return NULL;
}
