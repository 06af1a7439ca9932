// Makes short calls in many ways, for that many seconds of CPU time, so that samples fall in
// prologues, epilogues and stubs. A comment names what each line calls.
"use strict";

function leaf(x) {
  return x + 1;
}

function tooFew(x, y) {
  return leaf(y ?? x); // calls leaf
}

function tooMany() {
  return tooFew(1); // calls tooFew
}

class Box {
  constructor(x) {
    this.held = leaf(x); // calls leaf
  }

  get value() {
    return tooFew(this.held); // calls tooFew
  }
}

function* counting(n) {
  yield leaf(n); // calls leaf
  yield tooMany(n, n, n); // calls tooMany
}

function compare(a, b) {
  return a - b;
}

function adder(n) {
  return function add(x) {
    return leaf(x + n); // calls leaf
  };
}

const bound = tooFew.bind(null, 1);
const shapes = [{ a: 1 }, { b: 1, a: 1 }, { c: 1, a: 1 }, { d: 1, a: 1 }, { e: 1, a: 1 }];

function indirect(n) {
  let sum = tooMany.apply(null, [n, n]); // calls tooMany
  sum += bound(n); // calls tooFew
  sum += [1, 2, 3].map(adder(n))[0]; // calls adder add
  sum += [3, n, 2].sort(compare)[0]; // calls compare
  return sum + shapes[n % 5].a;
}

function round(n) {
  let sum = tooMany(n, n, n); // calls tooMany
  const box = new Box(n); // calls Box
  sum += box.value; // calls value
  for (const x of counting(n)) sum += x; // calls counting
  sum += indirect(n); // calls indirect
  return sum + /(\d+)x/.test(`${n}x`);
}

function main(seconds) {
  const start = process.cpuUsage();
  let sum = 0;
  while (process.cpuUsage(start).user < seconds * 1e6) {
    for (let n = 0; n < 5000; n++) {
      sum += round(n); // calls round
    }
  }
  return sum;
}

main(Number(process.argv[2])); // calls main
// On a busy machine, the last samples are read some time after they were taken.
setTimeout(() => {}, 150);
