#include "test.h"

#include "api/v1/v1.h"

static const char *group_of(Role roles) {
    return roles == MAY_ANYONE    ? "anyone"
           : roles == MAY_READ    ? "readers"
           : roles == MAY_USE     ? "users"
           : roles == MAY_APPROVE ? "approvers"
           : roles == MAY_MANAGE  ? "admins"
                                  : "operator";
}

TEST(the_openapi_document_has_exactly_the_routers_routes_and_roles) {
    json_t *paths = json_object_get(v1_openapi_document(), "paths"), *operations;
    size_t routed = 0, described = 0;
    for (const Route *route = v1_routes; route->method; route++, routed++) {
        char method[8] = {};
        for (size_t i = 0; route->method[i]; i++)
            method[i] = to_lower(route->method[i]);
        assert_string_equal(
            json_text(json_object_get(json_object_get(paths, route->path), method), "x-roles"),
            group_of(route->roles));
    }
    const char *path;
    json_object_foreach(paths, path, operations)
        described += json_object_size(operations);
    assert_int_equal(described, routed);
}
