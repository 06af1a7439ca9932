// Runs speedscope's own importer on a file, without a browser, and prints each profile's stacks:
//     node speedscope.js PACKAGE_FOLDER FILE
const fs = require("fs");
const vm = require("vm");

const release = `${process.argv[2]}/dist/release`;
const bundle = fs.readdirSync(release).find((name) => /^speedscope-.*\.js$/.test(name));
const source = fs.readFileSync(`${release}/${bundle}`, "utf8");
// The bundle exports nothing, and ends by drawing its page.
const entry = /async function (\w+)\(\w,\w\)\{return\(await \w+\)\.importProfileGroupFromText/;
const start = source.slice(0, source.lastIndexOf("console.log(`speedscope v"));
const anything = new Proxy(function () {}, {
  get: (_, key) => (key === Symbol.toPrimitive ? () => "" : key === "then" ? undefined : anything),
  apply: () => anything,
  construct: () => anything,
});
const page = { TextDecoder, TextEncoder, URL, atob, setTimeout, clearTimeout };
for (const name of ["window", "self", "document", "navigator", "matchMedia", "localStorage", "console"])
  page[name] = anything;
vm.runInNewContext(`${start}globalThis.importText=${entry.exec(source)[1]}})()`, page);

page.importText("input", fs.readFileSync(process.argv[3], "utf8")).then((group) => {
  const profiles = group.profiles.map((profile) => {
    const stacks = {};
    profile.samples.forEach((node, index) => {
      const names = [];
      for (; !node.isRoot(); node = node.parent) names.unshift(node.frame.name);
      stacks[names.join(";")] = (stacks[names.join(";")] ?? 0) + profile.weights[index];
    });
    return { name: profile.getName(), unit: profile.getWeightUnit(), stacks };
  });
  console.log(JSON.stringify(profiles));
});
