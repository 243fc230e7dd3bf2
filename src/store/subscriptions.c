#include "store/subscriptions.h"

int store_list_subscriptions(sqlite3 *database, const char *tenant, json_t **rows, Error *err) {
    json_auto_t *found = NULL;
    TRY(database_query_documents(database,
                                 "SELECT * FROM subscriptions WHERE ?1 IS NULL OR tenant = ?1 ORDER BY name",
                                 json_pack("[s?]", tenant), "settings", &found, err));
    for (size_t i = 0; i < json_array_size(found); i++) {
        json_t *row = json_array_get(found, i), *progress = NULL;
        json_parse_object(str_from(json_text(row, "progress")), &progress, NULL);
        json_object_set_new(row, "progress", progress ?: json_object());
    }
    *rows = TAKE(found);
    return 0;
}
