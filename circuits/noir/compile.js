// Compiles the circuits into compiled/, or into the folder given as the argument.

import { writeFile } from "node:fs/promises";
import { Buffer } from "node:buffer";
import path from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";

import { compile, createFileManager } from "@noir-lang/noir_wasm";

const root = path.dirname(fileURLToPath(import.meta.url));
const out = process.argv[2] ?? path.join(root, "compiled");

/**
 * @param {string} name
 * @returns {Promise<Buffer>} the circuit's ACIR, gzipped
 */
async function bytecodeOf(name) {
  const quiet = () => {};
  const { program, warnings } = await compile(createFileManager(path.join(root, name)), undefined, quiet, quiet);
  // The compiler only warns of a hint that nothing constrains.
  if (warnings.length > 0) {
    throw new Error(`${name}: ${JSON.stringify(warnings)}`);
  }
  return Buffer.from(program.bytecode, "base64");
}

for (const name of ["attestation", "merge"]) {
  await writeFile(path.join(out, `${name}.acir.gz`), await bytecodeOf(name));
}
