// A flame graph in one SVG file. It reads well as a still picture; in a browser, a click zooms and
// "Search" highlights. Names appear only as XML text, never in the script.
#include <xxhash.h>

#include "base/file.h"
#include "base/pool.h"
#include "base/text.h"
#include "base/units.h"
#include "export/export.h"

enum {
    WIDTH = 1200,
    MARGIN = 10,
    ROW_HEIGHT = 17,
    TOP = 58,
    MAX_ROWS = 1500
};
#define MIN_BOX_WIDTH 0.1
#define CHARACTER_WIDTH 7.3

struct box_key {
    uint32_t parent;
    uint32_t name;
};

struct box {
    uint64_t weight;
    double change;   // new less old, where the weight is their sum
    uint64_t start;  // the weight to its left
    uint64_t filled; // by the children placed so far
    uint32_t depth;
    enum step_kind kind;
};

struct svg_sink {
    struct table_sink sink;
    FILE *out;
    char *title;
    char *subtitle;
    const char *unit;
    struct stack_columns columns;
    int change_column; // -1 unless the graph is differential
    step_vector steps;
    struct string_pool names;
    struct pool keys;
    VECTOR(struct box) boxes; // by key; the first is everything
};

static const char script[] =
    "const boxes = [...document.querySelectorAll('g')].map(g => ({g, rect: g.children[1],\n"
    "  label: g.children[2], name: g.firstChild.textContent.replace(/ \\([^(]*$/, ''),\n"
    "  x: +g.dataset.x, w: +g.dataset.w, y: +g.children[1].getAttribute('y')}));\n"
    "function zoom(to) {\n"
    "  for (const b of boxes) {\n"
    "    const left = Math.max(b.x, to.x), right = Math.min(b.x + b.w, to.x + to.w);\n"
    "    const x = 10 + (left - to.x) / to.w * 1180, w = (right - left) / to.w * 1180;\n"
    "    b.g.style.display = w > 0.01 ? '' : 'none';\n"
    "    b.g.style.opacity = b.y > to.y ? 0.5 : 1;\n"
    "    if (w <= 0.01) continue;\n"
    "    const room = Math.floor((w - 6) / 7.3);\n"
    "    b.rect.setAttribute('x', x); b.rect.setAttribute('width', w);\n"
    "    b.label.setAttribute('x', x + 3);\n"
    "    b.label.textContent = room < 3 ? '' : b.name.length <= room ? b.name\n"
    "      : b.name.slice(0, room - 2) + '..';\n"
    "  }\n"
    "}\n"
    "for (const b of boxes) b.g.onclick = () => zoom(b);\n"
    "const search = document.getElementById('search');\n"
    "search.style.display = '';\n"
    "search.onclick = () => {\n"
    "  const part = prompt('Highlight functions that contain:');\n"
    "  let end = 0, total = 0;\n"
    "  for (const b of [...boxes].sort((p, q) => p.x - q.x || q.w - p.w)) {\n"
    "    const hit = !!part && b.name.includes(part);\n"
    "    b.rect.style.fill = hit ? '#d9f' : '';\n"
    "    if (hit && b.x >= end - 1e-9) { total += b.w; end = b.x + b.w; }\n"
    "  }\n"
    "  search.textContent = part ? 'Matched ' + (100 * total).toFixed(1) + '%' : 'Search';\n"
    "};\n";

static void write_escaped(FILE *out, const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        const char *entity = text[i] == '&'   ? "&amp;"
                             : text[i] == '<' ? "&lt;"
                             : text[i] == '>' ? "&gt;"
                                              : NULL;
        if (entity)
            fputs(entity, out);
        else
            fputc(text[i], out);
    }
}

// Writes at most `room` characters.
static void write_text(FILE *out, const char *raw, size_t room)
{
    SCOPED(buffer) struct buffer clean = {0};
    text_append_clean(&clean, raw, TEXT_PRINTABLE);
    const char *text = buffer_text(&clean);
    bool fits = text_width(text) <= room;
    if (room < 3)
        return;
    write_escaped(out, text, fits ? clean.count : text_prefix_bytes(text, room - 2));
    fputs(fits ? "" : "..", out);
}

static void svg_open(struct table_sink *sink, const struct report_head *head)
{
    struct svg_sink *svg = (struct svg_sink *)sink;
    svg->title = string_copy(head->title ?: "Flame graph");
    svg->subtitle = quality_line(head->quality ?: &UNKNOWN_QUALITY);
}

static void svg_begin(struct table_sink *sink, const struct table *table)
{
    struct svg_sink *svg = (struct svg_sink *)sink;
    svg->columns = stack_columns_of(table);
    svg->change_column = table_find_flag(table, COLUMN_SIGNED);
    if (svg->change_column >= 0) {
        free(svg->subtitle);
        svg->subtitle = string_copy(
            "Red grew and blue shrank. A box is as wide as its old and new cost together.");
    }
    const char *name = table->columns[svg->columns.weight].name;
    svg->unit = strrchr(name, '_') ? strrchr(name, '_') + 1 : name;
    if (table->weighs && text_equals(svg->unit, "samples"))
        svg->unit = string_pool_keep(&svg->names, table->weighs);
}

static uint32_t add_box(struct svg_sink *svg, uint32_t parent, const char *name,
                        enum step_kind kind, uint64_t weight)
{
    uint32_t id =
        pool_intern(&svg->keys, &(struct box_key){parent, string_pool_intern(&svg->names, name)});
    if (id == svg->boxes.count)
        vector_push(&svg->boxes,
                    (struct box){.depth = svg->boxes.items[parent].depth + 1, .kind = kind});
    svg->boxes.items[id].weight += weight;
    return id;
}

// Many modules of a script have a `main` or a `<module>`, and a picture has no column for them.
static uint32_t add_step(struct svg_sink *svg, uint32_t parent, const struct stack_step *step,
                         uint64_t weight)
{
    bool shows_module = (step->kind == STEP_PYTHON || step->kind == STEP_JAVASCRIPT) &&
                        step->module && *step->module;
    SCOPED(memory)
    char *name = shows_module ? string_format("%s (%s)", step->function, step->module) : NULL;
    return add_box(svg, parent, name ?: step->function, step->kind, weight);
}

static bool svg_row(struct table_sink *sink, const struct cell *cells)
{
    struct svg_sink *svg = (struct svg_sink *)sink;
    uint64_t weight = cells[svg->columns.weight].number;
    const struct cell *root = &cells[svg->columns.root];
    svg->boxes.items[0].weight += weight;
    uint32_t id = svg->change_column >= 0 ? 0
                                          : add_box(svg, 0, root->known ? root->text : "[unknown]",
                                                    STEP_MARKER, weight);
    stack_unroll(cells[svg->columns.stack].stack, &svg->steps);
    for (size_t i = 0; i < min_u64(svg->steps.count, MAX_ROWS); i++)
        id = add_step(svg, id, svg->steps.items[i], weight);
    if (svg->steps.count > MAX_ROWS)
        id = add_box(svg, id, "[deeper frames not drawn]", STEP_MARKER, weight);
    // svg_close() adds it to the callers.
    if (svg->change_column >= 0)
        svg->boxes.items[id].change += (double)cells[svg->change_column].signed_number;
    return true;
}

static const char *name_of(const struct svg_sink *svg, uint32_t id)
{
    return id ? string_pool_get(&svg->names,
                                ((const struct box_key *)pool_get(&svg->keys, id))->name)
              : "all";
}

static uint32_t parent_of(const struct svg_sink *svg, uint32_t id)
{
    return ((const struct box_key *)pool_get(&svg->keys, id))->parent;
}

// Parents come before children, and siblings by name, so that two graphs can be compared by eye.
static int compare_boxes(const void *left, const void *right, void *context)
{
    const struct svg_sink *svg = context;
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    return COMPARE(parent_of(svg, a), parent_of(svg, b))
               ?: strcmp(name_of(svg, a), name_of(svg, b));
}

static unsigned colour_of(const struct svg_sink *svg, const struct box *box, const char *name)
{
    if (svg->change_column >= 0) {
        double strength = sqrt(fmin(fabs(box->change) / (double)box->weight, 1));
        unsigned strong = 235 + (unsigned)(20 * strength);
        unsigned weak = 235 - (unsigned)(135 * strength);
        return box->change > 0 ? strong << 16 | weak << 8 | weak
                               : weak << 16 | (weak + 235) / 2 << 8 | strong;
    }
    const uint8_t *palette = step_styles[box->kind].palette;
    unsigned shade = (unsigned)(XXH3_64bits(name, strlen(name)) % 256);
    unsigned colour = 0;
    for (int i = 0; i < 3; i++)
        colour = colour << 8 | (palette[i] + palette[3 + i] * shade / 255);
    return colour;
}

static char *tip_of(const struct svg_sink *svg, const struct box *box, const char *name,
                    double share)
{
    if (svg->change_column < 0)
        return string_format("%s (%s %s, %s)", name, count_text(box->weight).text, svg->unit,
                             percent_text(share).text);
    uint64_t old = (uint64_t)fmax(((double)box->weight - box->change) / 2, 0);
    struct short_text change = cell_readable(&(struct column){"", COLUMN_RATIO, COLUMN_SIGNED},
                                             cell_real(old ? box->change / (double)old : 0));
    return string_format("%s (from %s to %s %s, %s)", name, count_text(old).text,
                         count_text(box->weight - old).text, svg->unit, old ? change.text : "new");
}

static void write_box(const struct svg_sink *svg, uint32_t id, uint32_t rows)
{
    const struct box *box = &svg->boxes.items[id];
    const char *name = name_of(svg, id);
    double total = (double)svg->boxes.items[0].weight;
    double start = (double)box->start / total;
    double share = (double)box->weight / total;
    double x = MARGIN + start * (WIDTH - 2 * MARGIN);
    double width = share * (WIDTH - 2 * MARGIN);
    unsigned y = TOP + (rows - 1 - box->depth) * ROW_HEIGHT;

    fprintf(svg->out, "<g data-x=\"%.10f\" data-w=\"%.10f\"><title>", start, share);
    SCOPED(memory)
    char *tip = tip_of(svg, box, name, share);
    write_text(svg->out, tip, SIZE_MAX);
    fprintf(svg->out,
            "</title><rect x=\"%.1f\" y=\"%u\" width=\"%.1f\" height=\"%d\" "
            "fill=\"#%06x\"/><text x=\"%.1f\" y=\"%u\">",
            x, y, width, ROW_HEIGHT - 1, colour_of(svg, box, name), x + 3, y + 12);
    write_text(svg->out, name, width > 6 ? (size_t)((width - 6) / CHARACTER_WIDTH) : 0);
    fputs("</text></g>\n", svg->out);
}

static void write_head(const struct svg_sink *svg, uint32_t rows)
{
    unsigned height = TOP + rows * ROW_HEIGHT + MARGIN;
    fprintf(svg->out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\" viewBox=\"0 0 %d "
            "%u\" "
            "font-family=\"monospace\" font-size=\"12\">\n"
            "<style>g, #search { cursor: pointer } g text { pointer-events: none } "
            "g rect { stroke: #fff; stroke-width: 0.3 } g:hover rect { stroke: #000; stroke-width: "
            "1 }</style>\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
            "<text id=\"search\" x=\"%d\" y=\"44\" text-anchor=\"end\" fill=\"#06c\" "
            "style=\"display: none\">Search</text>\n"
            "<text x=\"%d\" y=\"24\" font-size=\"16\" font-weight=\"bold\">",
            WIDTH, height, WIDTH, height, WIDTH - MARGIN, MARGIN);
    write_text(svg->out, svg->title, 120);
    fprintf(svg->out, "</text>\n<text x=\"%d\" y=\"44\" fill=\"#555\">", MARGIN);
    write_text(svg->out, svg->subtitle, 145);
    fputs("</text>\n", svg->out);
}

static struct error *svg_close(struct table_sink *sink)
{
    struct svg_sink *svg = (struct svg_sink *)sink;
    struct box *boxes = svg->boxes.items;
    double least = (double)boxes[0].weight * MIN_BOX_WIDTH / (WIDTH - 2 * MARGIN);
    SCOPED(vector) u32_vector drawn = {0};
    vector_reserve(&drawn, 1);
    for (uint32_t id = (uint32_t)svg->boxes.count; --id;)
        boxes[parent_of(svg, id)].change += boxes[id].change;
    uint32_t rows = 1;
    for (uint32_t id = 1; id < svg->boxes.count; id++) {
        if (boxes[id].weight && (double)boxes[id].weight >= least) {
            vector_push(&drawn, id);
            rows = (uint32_t)max_u64(rows, boxes[id].depth + 1);
        }
    }
    qsort_r(drawn.items, drawn.count, sizeof *drawn.items, compare_boxes, svg);

    write_head(svg, rows);
    if (boxes[0].weight)
        write_box(svg, 0, rows);
    VECTOR_EACH(id, &drawn) {
        struct box *parent = &boxes[parent_of(svg, *id)];
        boxes[*id].start = parent->start + parent->filled;
        parent->filled += boxes[*id].weight;
        write_box(svg, *id, rows);
    }
    fprintf(svg->out, "<script><![CDATA[\n%s]]></script>\n</svg>\n", script);
    return stream_flush(svg->out);
}

static void svg_cleanup(struct table_sink *sink)
{
    struct svg_sink *svg = (struct svg_sink *)sink;
    free(svg->title);
    free(svg->subtitle);
    vector_free(&svg->steps);
    string_pool_cleanup(&svg->names);
    pool_cleanup(&svg->keys);
    vector_free(&svg->boxes);
}

static struct table_sink *svg_create(FILE *out)
{
    struct svg_sink *svg = NEW(struct svg_sink);
    svg->sink = (struct table_sink){svg_open, svg_begin, svg_row, NULL, svg_close, svg_cleanup};
    svg->out = out;
    pool_init(&svg->keys, sizeof(struct box_key));
    vector_push(&svg->boxes, (struct box){.kind = STEP_MARKER});
    return &svg->sink;
}

const struct exporter exporter_svg = {"svg", "a flame graph", "stacks", svg_create};
