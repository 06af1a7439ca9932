#include "clickhouse/address.h"

#include "base/text.h"
#include "base/units.h"

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
enum {
    MAX_SERVERS = 256
};

static bool is_made_of(const char *text, const char *letters)
{
    return *text && !text[strspn(text, letters)];
}

static struct error *take_name(const char *what, const char *text, char **name)
{
    if (!is_made_of(text, NAME_LETTERS))
        return error_new("the name of the %s may have only letters, digits and _", what);
    free(*name);
    *name = string_copy(text);
    return NULL;
}

static struct error *take_settings(char *settings, struct store_address *address)
{
    for (char *value; (value = strsep(&settings, "&"));) {
        const char *key = strsep(&value, "=");
        if (value && text_equals(key, "cluster"))
            TRY(take_name("cluster", value, &address->cluster));
        else if (value && text_equals(key, "retention"))
            TRY_IN(duration_parse(value, &address->retention_ns), "retention");
        else
            return error_new("after the ? there can be only cluster=NAME and retention=DURATION");
    }
    return NULL;
}

struct error *store_address_parse(const char *url, struct store_address *address)
{
    *address = (struct store_address){.database = string_copy("sonde")};
    bool is_secure = text_starts_with(url, "https://");
    if (strchr(url, '@') || strstr(url, "password"))
        return error_new("a URL is no place for credentials; set SONDE_STORE_USER and "
                         "SONDE_STORE_PASSWORD, or SONDE_STORE_CREDENTIALS");
    if (!is_secure && !text_starts_with(url, "http://"))
        return error_new(
            "it must begin with http:// or https://, as in http://localhost:8123/sonde");
    SCOPED(memory) char *copy = string_copy(strchr(url, '/') + 2);
    char *settings = copy;
    char *database = strsep(&settings, "?");
    char *hosts = strsep(&database, "/");
    if (database && *database)
        TRY(take_name("database", database, &address->database));
    for (const char *host; (host = strsep(&hosts, ","));) {
        if (!is_made_of(host, NAME_LETTERS ".-:[]") || address->servers.count == MAX_SERVERS)
            return error_new("it must name from 1 to %d hosts, each as HOST or HOST:PORT",
                             MAX_SERVERS);
        bool has_port = strchr(strrchr(host, ']') ?: host, ':');
        vector_push(&address->servers,
                    string_format("%s://%s%s", is_secure ? "https" : "http", host,
                                  has_port    ? ""
                                  : is_secure ? ":8443"
                                              : ":8123"));
    }
    return take_settings(settings, address);
}

struct error *store_address_choose(const char *url, struct store_address *address)
{
    url = url ?: getenv(STORE_VARIABLE);
    if (!url || !*url)
        return error_new("name the store with --store URL, or in " STORE_VARIABLE);
    TRY_IN(store_address_parse(url, address), "the store's URL");
    return NULL;
}

void store_address_cleanup(struct store_address *address)
{
    string_list_cleanup(&address->servers);
    free(MOVE(address->database));
    free(MOVE(address->cluster));
}
