// Bundles src/ into the folder given, as page.js, page.css and the script's hash.
import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const folder = process.argv[2];
const licence = readFileSync(here("node_modules/uplot/LICENSE"), "utf8");
buildSync({
    entryPoints: { page: here("src/main.ts") },
    outdir: folder,
    bundle: true,
    minify: true,
    target: ["chrome111", "firefox115", "safari16.4"],
    banner: { js: `/* Includes uPlot.\n${licence}*/` },
    logLevel: "warning",
});

const script = readFileSync(join(folder, "page.js"), "utf8");
if (/<\/script|<!--/i.test(script)) throw new Error("the script would end its own element");
writeFileSync(join(folder, "page.sha256"), createHash("sha256").update(script).digest("base64"));
