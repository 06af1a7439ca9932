// Spends its time 3:1 in heavy() and light(), which both inline step(), for that many seconds of
// CPU time. With "worker" after the number, it does so in a worker thread.
"use strict";
const { Worker, isMainThread, workerData } = require("node:worker_threads");

function step(x) {
  return (Math.imul(x, 1103515245) + 12345) % 1000003; // inside step
}

function heavy(x) {
  for (let i = 0; i < 300000; i++) x = step(x); // inside heavy
  return x;
}

function light(x) {
  for (let i = 0; i < 100000; i++) x = step(x); // inside light
  return x;
}

const parts = {};
parts.inferred = function (x) {
  return light(x); // calls light
};

function work(seconds) {
  require("node:fs").writeSync(1, "ready\n");
  const start = process.cpuUsage();
  let x = 1;
  while (process.cpuUsage(start).user < seconds * 1e6) {
    x = heavy(x); // calls heavy
    [x] = [x].map((größe) => parts.inferred(größe)); // the arrow
  }
}

if (isMainThread && process.argv[3] === "worker") {
  new Worker(__filename, { workerData: process.argv[2] });
} else {
  work(Number(workerData ?? process.argv[2]));
}
