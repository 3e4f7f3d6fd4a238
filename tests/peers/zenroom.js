// Runs Zencode for the Rust tests. Each line of input is {"script", "data"}, with the data as JSON text.
// Each line of output is {"result"} or, where Zenroom refuses, {"error"}.
import process from "node:process";
import { createInterface } from "node:readline";

import { zencode_exec } from "zenroom";

for await (const line of createInterface({ input: process.stdin })) {
  /** @type {{script: string, data: string}} */
  const { script, data } = JSON.parse(line);
  const answer = await zencode_exec(script, { data }).then(
    ({ result }) => ({ result }),
    (/** @type {{logs?: string}} */ failure) => ({ error: failure.logs?.match(/\[!\].*/g) ?? String(failure) }),
  );
  process.stdout.write(`${JSON.stringify(answer)}\n`);
}
