// Makes functions, runs them and has them collected, so that their addresses are used again.
// via_K only calls outer_N, where N % 3 is K, and that only calls inner_N. Needs --expose-gc.
"use strict";
const vm = require("node:vm");

function make(n) {
  const source = `(function outer_${n}(count) {
    function inner_${n}(x) {
      for (let i = 0; i < 200; i++) x = (x * 31 + [i, x].length) % 1000003;
      return x;
    }
    let x = 1;
    for (let i = 0; i < count; i++) x = inner_${n}(x);
    return x;
  })`;
  return vm.runInThisContext(source, { filename: `made_${n}.js` });
}

function via_0(f, count) {
  return f(count) + 1;
}

function via_1(f, count) {
  return f(count) + 1;
}

function via_2(f, count) {
  return f(count) + 1;
}

function main(seconds) {
  require("node:fs").writeSync(1, "ready\n");
  const start = process.cpuUsage();
  for (let n = 1000; process.cpuUsage(start).user < seconds * 1e6; n++) {
    [via_0, via_1, via_2][n % 3](make(n), n % 4 ? 100 : 3000);
    global.gc();
  }
}

main(Number(process.argv[2]));
