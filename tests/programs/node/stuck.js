// Gets stuck in the way that its argument names.
"use strict";
const fs = require("node:fs");

function spinForever() {
  for (let x = 1; ; ) x = (x * 31 + 7) % 1000003; // spins
}

function matchForever() {
  return /^(a+)+$/.test("a".repeat(60) + "b"); // matches
}

function waitForever() {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0); // waits
}

function handleRequest(way) {
  fs.writeSync(1, "ready\n");
  ({ spin: spinForever, match: matchForever, wait: waitForever })[way](); // gets stuck
}

// This starts libuv's pool of threads, which are then idle.
fs.stat(".", () => handleRequest(process.argv[2]));
